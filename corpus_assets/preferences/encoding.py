"""Preference rows to records. A record is a header, then the ids of the prompt and of each answer."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from corpus_assets.core.arrays import Array, offsets_of, slices, string_buffers, strings
from corpus_assets.sft.encoding import MASKING_VERSION, MAX_BYTES, MaskEncoder, lost_flag, tools_of
from corpus_assets.sft.tokens import ITEM
from corpus_assets.sources.conversations import BadRow, Conversation, Message
from corpus_assets.tokenizer.records import BAD_ROW, LOST_BYTES, SPECIAL_TOKEN, EncodedRows

ENCODING_VERSION = 1  # raise it when the same row would give another record
USABLE = ("pair", "desirable", "undesirable_answer")
# What a row turned out to be. Those after the usable ones are reasons for dropping it.
VERDICTS = (
    *USABLE,
    *("no_preference", "undesirable", "equal_sides", "different_prompts"),
    *("several_turns", "flagged_reply", "no_target", "overlong"),
)
HEADER = np.dtype([("verdict", ITEM), ("prompt", ITEM), ("first_answer", ITEM), ("hash", "V16")])
HEADER_ITEMS = HEADER.itemsize // ITEM.itemsize


def record_of(verdict: str, prompt: Array | None = None, *wholes: Array) -> Array:
    """`wholes` are the ids of the prompt with each answer. An answer starts where any of them leaves the prompt."""
    header = np.zeros(HEADER_ITEMS, ITEM)
    if prompt is None:
        header[0] = VERDICTS.index(verdict)
        return header
    start = min(_shared_length(prompt, whole) for whole in wholes)
    if not start or any(len(whole) == start for whole in wholes):
        return record_of("no_target")
    if len(wholes) == 2 and np.array_equal(*wholes):
        return record_of("equal_sides")
    header[:3] = VERDICTS.index(verdict), start, len(wholes[0]) - start
    record = np.concatenate([header, wholes[0], *(whole[start:] for whole in wholes[1:])])
    record[3:HEADER_ITEMS] = np.frombuffer(xxhash.xxh3_128_digest(record.data), ITEM)
    return record


def _shared_length(first: Array, second: Array) -> int:
    length = min(len(first), len(second))
    differences = (first[:length] != second[:length]).nonzero()[0]
    return int(differences[0]) if len(differences) else length


@dataclass(frozen=True)
class _Example:
    verdict: str
    prompt: list[Message]
    answers: list[list[Message]]


def _example_of(row: Conversation) -> _Example:
    """The prompt of a pair is the turns that its two conversations share."""
    sides = [row["messages"], *([row["rejected"]] if row.get("rejected") else [])]
    if "problem" in row or (len(sides) == 1 and ("label" not in row or "rejected" in row)):
        return _Example("no_preference", [], [])
    if len(sides) == 2 and row.get("label") is False:
        return _Example("undesirable", [], [])
    plain = [list(map(_without_flags, side)) for side in sides]
    start, last = 0, min(map(len, sides)) - 1
    if len(sides) == 1:
        start = 1 + max((number for number, turn in enumerate(sides[0]) if turn["role"] != "assistant"), default=-1)
    while len(sides) == 2 and start < last and plain[0][start] == plain[1][start]:
        start += 1
    if any(side[-1]["role"] != "assistant" for side in sides):
        return _Example("no_target", [], [])
    if not start or any(side[start]["role"] != "assistant" for side in sides):
        return _Example("different_prompts", [], [])
    if any(turn["role"] != "assistant" for side in sides for turn in side[start:]):
        return _Example("several_turns", [], [])
    if any(side[start:] != unflagged[start:] for side, unflagged in zip(sides, plain, strict=True)):
        return _Example("flagged_reply", [], [])
    verdict = "pair" if len(sides) == 2 else "desirable" if row["label"] else "undesirable_answer"
    return _Example(verdict, plain[0][:start], [side[start:] for side in plain])


def _without_flags(turn: Message) -> Message:
    return turn if len(turn) == 2 else {key: turn[key] for key in turn if key not in ("weight", "untrained")}


@dataclass(frozen=True)
class PreferenceEncoder(MaskEncoder):
    def key(self, *, conversation: bool) -> object:
        info = self.tokenizer
        return "preferences", ENCODING_VERSION, MASKING_VERSION, info.sha256, info.unknown_id, info.template_sha256

    def encode(
        self, texts: pa.LargeStringArray, work: Counter[str], *, conversation: bool, allow_special_tokens: bool
    ) -> EncodedRows:
        chat, masker, encoder = tools_of(self.tokenizer, fast=True)
        examples, joined, problems, flags = [], [], {}, np.zeros(len(texts), np.uint16)
        for number, text in enumerate(slices(*string_buffers(texts))):
            if "problem" in (row := msgspec.json.decode(text)):
                flags[number], problems[number] = BAD_ROW, row["problem"]
            example = _example_of(row) if len(text) <= 2 * MAX_BYTES else _Example("overlong", [], [])
            examples.append(example)
            # As one conversation, all of its turns have their spellings of special tokens hidden at once.
            turns = [*example.prompt, *(turn for answer in example.answers for turn in answer)]
            joined.append(
                msgspec.json.encode({"messages": turns} | ({"tools": row["tools"]} if "tools" in row else {}))
            )

        renders: list[list[str]] = []
        owners, guarded = [], []
        for number, (safe, hides) in enumerate(chat.conversations(strings(joined), allow_special_tokens)):
            if not (example := examples[number]).answers:
                continue
            turns, start = safe["messages"], len(example.prompt)
            end = start + len(example.answers[0])
            wholes = [turns[:end], turns[:start] + turns[end:]][: len(example.answers)]
            try:
                prompt = chat.template.render(safe | {"messages": turns[:start]}, add_generation_prompt=True)
                masked = [masker.mask(safe | {"messages": whole}) for whole in wholes]
            except BadRow as error:
                flags[number], problems[number] = BAD_ROW, str(error)
                continue
            if lost := masked[0].lost | masked[-1].lost:
                flags[number] = lost_flag(lost)
            renders += [[prompt], *(["".join(each.segments)] for each in masked)]
            owners += [number] * (1 + len(masked))
            guarded += [hides] * (1 + len(masked))

        records = [record_of(example.verdict) for example in examples]
        if renders:
            tokens = encoder.encode(renders, np.array(guarded), work, allow_special_tokens=allow_special_tokens)
            flags[np.array(owners)[tokens.lossy]] |= LOST_BYTES
            flags[np.array(owners)[tokens.forged]] |= SPECIAL_TOKEN
            ids: dict[int, list[Array]] = {}
            for place, owner in enumerate(owners):
                ids.setdefault(owner, []).append(tokens.items[place])
            for owner, sequences in ids.items():
                records[owner] = record_of(examples[owner].verdict, *sequences)
        offsets = offsets_of(list(map(len, records)))
        return EncodedRows(np.concatenate(records), offsets[:-1], np.diff(offsets), flags, problems)
