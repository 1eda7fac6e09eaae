"""`turns: each` and `last`: an example for a reply, in which the conversation is as the model saw it then.

A row's record holds the number of its examples, their lengths, and then their items.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, offsets_of, ranges, slices, string_buffers, strings
from corpus_assets.core.tables import Frame
from corpus_assets.rows.results import ItemFiles
from corpus_assets.sft.encoding import MAX_BYTES, NO_TARGET, TOO_LONG, MaskEncoder
from corpus_assets.sft.tokens import ITEM
from corpus_assets.sources.conversations import Conversation
from corpus_assets.sources.conversations.messages import as_prompt
from corpus_assets.tokenizer.records import EncodedRows

MAX_EXAMPLE_BYTES = 16 * MAX_BYTES  # of one conversation times its replies, as each example repeats what came before


def _replies(conversation: Conversation, turns: str) -> list[tuple[int, int]]:
    """Where each wanted reply starts and ends. Assistant messages that follow one another are one reply."""
    messages = conversation["messages"]
    is_reply = [message["role"] == "assistant" for message in messages]
    found = np.flatnonzero(np.diff(is_reply, prepend=False, append=False)).reshape(-1, 2).tolist()
    wanted = found if turns == "each" else found[-1:]
    return [(start, end) for start, end in wanted if any("weight" not in each for each in messages[start:end])]


@dataclass(frozen=True)
class TurnEncoder(MaskEncoder):
    turns: str

    def key(self, *, conversation: bool) -> object:
        return super().key(conversation=conversation), self.turns

    def encode(
        self, texts: pa.LargeStringArray, work: Counter[str], *, conversation: bool, allow_special_tokens: bool
    ) -> EncodedRows:
        records, flags = [np.zeros(1, ITEM)] * len(texts), np.zeros(len(texts), np.uint16)
        problems: dict[int, str] = {}
        waiting: dict[int, list[bytes]] = {}
        size = 0
        for row, text in enumerate(slices(*string_buffers(texts))):
            whole = msgspec.json.decode(text)
            messages, replies = whole["messages"], _replies(whole, self.turns)
            if not replies or len(text) * len(replies) > MAX_EXAMPLE_BYTES:
                flags[row] = TOO_LONG if replies else NO_TARGET
            else:
                cut = (as_prompt(messages[:start]) + messages[start:end] for start, end in replies)
                waiting[row] = [msgspec.json.encode(whole | {"messages": each}) for each in cut]
                size += sum(map(len, waiting[row]))
            if waiting and (size > MAX_BYTES or row == len(texts) - 1):
                examples = strings([example for own in waiting.values() for example in own])
                found = super().encode(examples, work, conversation=True, allow_special_tokens=allow_special_tokens)
                for owner, first in zip(waiting, offsets_of(list(map(len, waiting.values()))).tolist(), strict=False):
                    own = np.arange(first, first + len(waiting[owner]))
                    records[owner], flags[owner] = _record(found, own)
                    for number in found.problems.keys() & own.tolist():
                        problems[owner] = found.problems[number]
                waiting, size = {}, 0
        offsets = offsets_of(list(map(len, records)))
        return EncodedRows(np.concatenate(records), offsets[:-1], np.diff(offsets), flags, problems)


def _record(found: EncodedRows, examples: Array) -> tuple[Array, int]:
    """One row's record and flags. An example with nothing to train on is left out, unless all are like that."""
    flags = int(np.bitwise_or.reduce(found.flags[examples]))
    examples = examples[found.flags[examples] & NO_TARGET == 0]
    header = np.array([len(examples), *found.lengths[examples]], ITEM)
    items = found.items[ranges(found.starts[examples], found.lengths[examples])]
    return np.concatenate([header, items]), flags & ~NO_TARGET if len(examples) else flags


def split_into_examples(files: ItemFiles, records: Frame, has_header: Array) -> Frame:
    """Each row once for each example, with its `start` and `length`. A row with none gets an empty one."""
    headed, counts = records[has_header], np.ones(len(records), np.int64)
    counts[has_header] = own_counts = _first_items(files, headed, np.ones(len(headed), np.int64)).astype(np.int64)
    lengths = np.delete(_first_items(files, headed, own_counts + 1), offsets_of(own_counts + 1)[:-1])
    owners = np.repeat(np.arange(len(counts)), np.maximum(counts, 1))
    examples, own = records[owners], (has_header & (counts > 0))[owners]
    offsets = offsets_of(lengths)
    before = offsets[:-1] - np.repeat(offsets[offsets_of(own_counts)[:-1]], own_counts)
    starts, sizes = examples["start"].copy(), np.where(counts[owners] == 0, 0, examples["length"]).astype(np.uint32)
    starts[own] += 1 + counts[owners[own]] + before
    sizes[own] = lengths
    return examples | {"start": starts, "length": sizes}


def _first_items(files: ItemFiles, records: Frame, counts: Array) -> Array:
    return files.read(records | {"length": counts})[0]
