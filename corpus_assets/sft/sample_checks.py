"""Checks that read a sample of the conversations again, from their own files."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array, scrambled, strings
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import Frame
from corpus_assets.rollouts.selection import reread_rollouts
from corpus_assets.rows.sampling import read_texts, spot_sample
from corpus_assets.sft.encoding import tools_of
from corpus_assets.sft.format import Pair
from corpus_assets.sft.inputs import conversations_and_rollouts, packed_rows, tokenizer_of
from corpus_assets.sft.settings import SftPack
from corpus_assets.sft.tokens import SegmentEncoder, ids_and_mask
from corpus_assets.shards.index_checks import Indexed, document_name, documents_of, spans_of
from corpus_assets.sources.conversations import BadRow, Conversation, Message
from corpus_assets.sources.conversations.messages import as_prompt
from corpus_assets.sources.format import SPLITS
from corpus_assets.tokenizer.chat import ChatEncoder, StandIns
from corpus_assets.tokenizer.engines.reference import reference_ids
from corpus_assets.tokenizer.loading.auto import apply_chat_template
from corpus_assets.tokenizer.template import ChatTemplate

ROLLOUT_SAMPLES = 64
_SLOTS = StandIns()


@dataclass(frozen=True)
class _Stored:
    place: str
    ids: Array
    mask: Array


@dataclass(frozen=True)
class _Sample:
    stored: _Stored
    conversation: Conversation
    guarded: bool


def transformers_ids(job: Job[Any], chat: ChatEncoder, rows: list[tuple[Conversation, bool, bool]]) -> list[list[int]]:
    """A row is a conversation, whether it is guarded, and whether it ends in the generation prompt."""
    calls = [
        chat.template.arguments_for_transformers(conversation)
        | {"tokenize": not guarded, "add_generation_prompt": asks}
        for conversation, guarded, asks in rows
    ]
    found = job.workers.sidecar.run(partial(apply_chat_template, chat.info.folder), calls)
    for number, (_, guarded, _) in enumerate(rows):
        if guarded:  # transformers would take the spellings in users' text for special tokens.
            texts = [chat.aliased(str(found[number]))]
            found[number] = chat.unaliased(texts, reference_ids(chat.alias_tokenizer, texts))[0].ids.tolist()
    return found


@check()
def samples_match_transformers(job: Job[SftPack], asset: Asset) -> str:
    """Sampled conversations, reread from their files, are byte-equal to transformers' `apply_chat_template`."""
    chat = tools_of(tokenizer_of(job), fast=False).chat
    job.workers.sidecar.warm()  # Importing transformers takes as long as the workers take to reread the sample.
    samples = _samples(job, asset, chat)
    found = transformers_ids(job, chat, [(each.conversation, each.guarded, False) for each in samples])
    for sample, expected in zip(samples, found, strict=True):
        if sample.stored.ids.tolist() != expected[: job.settings.sequence_length]:
            raise CheckFailed(f"{sample.stored.place} is not what transformers renders and encodes.")
    return f"{len(samples):,} conversations are byte-equal."


@check()
def only_replies_are_trained(job: Job[SftPack], asset: Asset) -> str:
    """In sampled conversations no trained token lies in another turn or in flagged text, and the replies are trained.

    Tokens are placed by the offsets that `tokenizers` gives, and those turns are found without the masking code.
    """
    chat, masker, encoder = tools_of(tokenizer_of(job), fast=False)
    samples, size = _samples(job, asset, chat), job.settings.sequence_length
    around = [_around_other_turns(chat.template, sample.conversation) for sample in samples]
    outside = _masks(encoder, samples, around)
    replies = _masks(encoder, samples, [masker.mask(sample.conversation).segments for sample in samples])
    for sample, allowed, expected in zip(samples, outside, replies, strict=True):
        mask, place = sample.stored.mask, sample.stored.place
        if len(mask) == len(allowed[:size]) and len(wrong := np.flatnonzero(mask & ~allowed[:size])):
            raise CheckFailed(
                f"{place} trains on token {wrong[0]}, which lies in a turn that is not the assistant's, or is flagged."
            )
        if not np.array_equal(mask, expected[:size]):
            raise CheckFailed(f"{place} has a mask that is not that of its replies.")
    turns = sum(len(segments) // 2 - 1 for segments in around)
    return f"{len(samples):,} conversations, in which {turns:,} other turns are untrained."


@check()
def rollouts_match_dump(job: Job[SftPack], asset: Asset) -> str:
    """Sampled rollouts have the tokens and the loss mask that their dump has."""
    if job.settings.min_reward is None:
        return "The pack has no rollouts."
    indexed = packed_rows(job, asset)
    sample = sampled_rollouts(job, indexed, ROLLOUT_SAMPLES, files=2)
    size, found = job.settings.sequence_length, reread_rollouts(job, indexed.rows, sample)
    for [stored, *_], (ids, mask) in zip(_stored(job, asset, indexed, sample), found, strict=True):
        if not (np.array_equal(stored.ids, ids[:size]) and np.array_equal(stored.mask, mask[:size])):
            raise CheckFailed(f"{stored.place} has other tokens or another mask than the dump.")
    return f"{len(sample):,} rollouts are byte-equal."


def sampled_rollouts(job: Job[Any], indexed: Indexed, count: int, files: int) -> Frame:
    """They come from few files, as each costs a whole load."""
    rollouts = conversations_and_rollouts(*indexed)[1].read()
    rollouts = rollouts[np.argsort(scrambled(rollouts["position"], job.seed))]
    return rollouts[np.isin(rollouts["file"], rollouts["file"][:files])][:count]


def _samples(job: Job[SftPack], asset: Asset, chat: ChatEncoder) -> list[_Sample]:
    if _samples in job.memo:
        return list(job.memo[_samples])
    rows, _ = indexed = packed_rows(job, asset)
    sample, samples = spot_sample(rows, conversations_and_rollouts(*indexed)[0], job.seed), []
    found = zip(sample["file"], read_texts(job, rows, sample), _stored(job, asset, indexed, sample), strict=True)
    for file, text, stored in found:
        allow = rows.files[file].allow_special_tokens
        conversation, guarded = next(chat.conversations(strings([text]), allow))
        if job.settings.turns == "all":
            samples.append(_Sample(stored[-1], conversation, guarded))
        else:
            samples += _by_reply(job, chat, stored, conversation, guarded)
    job.memo[_samples] = samples
    return samples


def _by_reply(
    job: Job[SftPack], chat: ChatEncoder, stored: list[_Stored], conversation: Conversation, guarded: bool
) -> Iterator[_Sample]:
    """Pairs a row's examples with its replies by their ids, as the index does not say which is which."""
    messages, cuts, end = conversation["messages"], [], 0
    for role, run in groupby(messages, key=itemgetter("role")):
        reply = list(run)
        if role == "assistant":
            cuts.append(conversation | {"messages": as_prompt(messages[:end]) + reply})
        end += len(reply)
    cuts = cuts if job.settings.turns == "each" else cuts[-1:]
    masker, left = tools_of(chat.info, fast=False).masker, {tuple(each.ids.tolist()): each for each in stored}
    cuts = [cut for cut in cuts if "".join(masker.mask(cut).segments[1::2])]
    for cut, ids in zip(cuts, transformers_ids(job, chat, [(cut, guarded, False) for cut in cuts]), strict=True):
        if (example := left.pop(tuple(ids[: job.settings.sequence_length]), None)) is None:
            raise CheckFailed(f"The row of {stored[0].place} has no example that ends at turn {len(cut['messages'])}.")
        yield _Sample(example, cut, guarded)
    for example in left.values():
        raise CheckFailed(f"{example.place} ends at no reply of its conversation.")


def _stored(job: Job[SftPack], asset: Asset, indexed: Indexed, sample: Frame) -> list[list[_Stored]]:
    """For each sampled row, all conversations that were made from it."""
    found, documents = defaultdict(list), documents_of(indexed, sample).read()
    pairs = {SPLITS[split]: Pair(asset.folder / SPLITS[split]) for split in np.unique(documents["listed_in"])}
    tokens = {split: (pair.ids().reshape(-1), pair.mask().reshape(-1)) for split, pair in pairs.items()}
    for number, (split, span) in enumerate(spans_of(job, asset, documents)):
        (ids, mask), place = (
            tokens[split],
            f"{document_name(documents, number)} ({indexed.rows.place(documents, number)})",
        )
        found[documents["position"][number]].append(_Stored(place, ids[span], mask[span] != 0))
    return [found[position] for position in sample["position"]]


def _masks(encoder: SegmentEncoder, samples: list[_Sample], rows: list[list[str]]) -> list[Array]:
    guarded = np.array([sample.guarded for sample in samples], bool)
    items = encoder.encode(rows, guarded, Counter(), allow_special_tokens=True).items
    return [ids_and_mask(items[row])[1] for row in range(len(rows))]


def _around_other_turns(template: ChatTemplate, conversation: Conversation) -> list[str]:
    """Segments that train on everything but the text of other turns than the assistant's, and what a flag bars.

    A template may quote a tool's result, edit a system prompt or cut a reply, and then only users' turns can be found.
    """
    rendered, messages = template.render(conversation), conversation["messages"]
    roles = {message["role"] for message in messages}
    for barred in (roles, roles - {"assistant"}, {"user"}):
        texts: list[str] = []
        slotted = [_slotted(message, texts) if message["role"] in barred else message for message in messages]
        try:
            parts = _SLOTS.pattern.split(template.render(conversation | {"messages": slotted}))
        except BadRow:
            continue
        parts[1::2] = [texts[int(number)] for number in parts[1::2]]
        if "".join(parts) == rendered:
            return ["", *parts, ""]
    return ["", rendered, ""]


def _slotted(message: Message, texts: list[str]) -> Message:
    """With a numbered slot for each stretch of its content that must not be trained on, which is added to `texts`."""
    content = message["content"]
    is_target = message["role"] == "assistant" and "weight" not in message
    for start, stop in reversed(message.get("untrained", {}).get("content", []) if is_target else [(0, len(content))]):
        if text := content[start:stop].strip():
            content = content[:start] + content[start:stop].replace(text, _SLOTS[len(texts)], 1) + content[stop:]
            texts.append(text)
    return message | {"content": content}
