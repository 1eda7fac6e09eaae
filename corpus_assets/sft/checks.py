from __future__ import annotations

import json
import re
from collections.abc import Iterator

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.sft.encoding import MAX_BYTES
from corpus_assets.sft.format import Pair, ids_path, mask_path, read_manifest
from corpus_assets.sft.inputs import is_token, packed_rows, tokenizer_of
from corpus_assets.sft.marks import TAG
from corpus_assets.sft.masks import Masker
from corpus_assets.sft.sample_checks import only_replies_are_trained, rollouts_match_dump, samples_match_transformers
from corpus_assets.sft.settings import SftPack
from corpus_assets.shards.format import documents_path, read_spans
from corpus_assets.shards.index_checks import (
    held_out_splits_have_rows,
    no_bytes_lost,
    require_barred,
    require_disjoint,
    require_few_unknown,
    require_unflagged,
    rows_balance,
)
from corpus_assets.shards.mixture_checks import budget_is_met, require_shares
from corpus_assets.sources.format import UNDESIRABLE
from corpus_assets.tokenizer.checks import tokenizer_is_published
from corpus_assets.tokenizer.format import TokenizerInfo, read_named_tokens, read_template
from corpus_assets.tokenizer.template import ChatTemplate


def _splits(asset: Asset) -> Iterator[tuple[str, Pair, Array, Array]]:
    """Each split that has records, with the start and length of its conversations."""
    for split, counts in read_manifest(asset.folder).splits.items():
        prefix = asset.folder / split
        starts, lengths = read_spans(documents_path(asset.folder, split))
        if counts.records or len(starts) or ids_path(prefix).exists() or mask_path(prefix).exists():
            yield split, Pair(prefix), starts, lengths


def _reduced(how: np.ufunc, values: Array, starts: Array, lengths: Array) -> tuple[Array, Array]:
    """`how` over each conversation, and over each stretch of padding."""
    edges = np.column_stack([starts, starts + lengths]).ravel()
    filled = np.flatnonzero(np.diff(edges, append=values.size))
    reduced = how.reduceat(values.reshape(-1), edges[filled])
    return reduced[filled % 2 == 0], reduced[filled % 2 == 1]


@check()
def records_are_whole(_job: Job[SftPack], asset: Asset) -> str:
    """Ids and mask have equal size and whole records; each conversation lies within one, and the rest is padding."""
    manifest = read_manifest(asset.folder)
    for split, pair, starts, lengths in _splits(asset):
        size, counts, ends = pair.sequence_length, manifest.splits[split], starts + lengths
        if (pair.records, len(starts), lengths.sum()) != (counts.records, counts.documents, counts.real_tokens):
            raise CheckFailed(f"{split}: the files and the manifest disagree on the number of records or tokens.")
        previous = np.concatenate([[0], ends[:-1]])
        follows = (starts == previous) | (starts == -(-previous // size) * size)
        within = (lengths > 0) & (starts // size == (ends - 1) // size)
        if len(wrong := np.flatnonzero(~follows | ~within)):
            raise CheckFailed(f"{split} document {wrong[0]} spans two records, or does not follow the one before it.")
        if (ends[-1] - 1) // size != pair.records - 1:
            raise CheckFailed(f"{split}: the last document is not in the last record.")
        largest, padding = _reduced(np.maximum, pair.ids(), starts, lengths)
        if largest.max() >= manifest.vocab_size:
            raise CheckFailed(f"{split} document {largest.argmax()} has an id outside the vocabulary.")
        if np.any([padding, _reduced(np.minimum, pair.ids(), starts, lengths)[1]] != np.int64(manifest.pad_token_id)):
            raise CheckFailed(f"{split}: something other than padding follows the last conversation of a record.")
    stats = asset.manifest.stats
    return f"{stats['records']:,} records, {1 - stats['packing_efficiency']:.2%} padding."


@check()
def conversations_have_targets(_job: Job[SftPack], asset: Asset) -> str:
    """Every conversation has a trained token, no padding is trained, and the mask holds only 0 and 1."""
    manifest = read_manifest(asset.folder)
    for split, pair, starts, lengths in _splits(asset):
        largest, padding = _reduced(np.maximum, pair.mask(), starts, lengths)
        if len(wrong := np.flatnonzero(largest != 1)):
            problem = "a mask other than 0 or 1" if largest[wrong[0]] else "no trained token"
            raise CheckFailed(f"{split} document {wrong[0]} has {problem}.")
        if padding.any():
            raise CheckFailed(f"{split} has padding that is trained on.")
        if (trained := np.count_nonzero(pair.mask())) != manifest.splits[split].trained_tokens:
            raise CheckFailed(f"{split} has {trained:,} trained tokens, not {manifest.splits[split].trained_tokens:,}.")
    stats = asset.manifest.stats
    return f"{stats['trained_tokens']:,} of {stats['tokens']:,} tokens are trained on ({stats['trained_share']:.1%})."


@check()
def splits_are_disjoint(job: Job[SftPack], asset: Asset) -> str:
    """No conversation or first user turn is in two splits, and none that one of its sources holds out is trained on."""
    return require_disjoint(packed_rows(job, asset))


@check()
def holdouts_are_barred(job: Job[SftPack], asset: Asset) -> str:
    """No training conversation has the text or split key of a source that the recipe holds out whole."""
    return require_barred(job, lambda: packed_rows(job, asset))


@check()
def few_ids_are_unknown(job: Job[SftPack], asset: Asset) -> str:
    """At most `max_unknown` of the conversations' ids are the unknown token, which has lost its text."""
    tokenizer, count = tokenizer_of(job), 0
    # A template prints its BOS and EOS, and those were never text.
    if tokenizer.unknown_id not in (None, tokenizer.eos_id, tokenizer.bos_id):
        for _, pair, _, lengths in _splits(asset):
            ids = pair.ids().reshape(-1)
            count += sum(
                int(np.count_nonzero(block == tokenizer.unknown_id))
                for block in np.array_split(ids, 1 + (len(ids) >> 22))
            )
            count -= (len(ids) - int(lengths.sum())) * (tokenizer.pad_id == tokenizer.unknown_id)
    return require_few_unknown(job, count, asset.manifest.stats["tokens"])


@check()
def undesirable_rows_are_left_out(job: Job[SftPack], asset: Asset) -> str:
    """No conversation is one whose label is false."""
    return require_unflagged(packed_rows(job, asset), UNDESIRABLE)


@check()
def tokens_follow_weights(job: Job[SftPack], asset: Asset) -> str:
    """Each weight has its share of `train_tokens`, and less than one conversation more."""
    if not job.settings.weights:
        return "There are no weights."
    return require_shares(job.settings, asset, packed_rows(job, asset))


@check(blocking=False)
def template_keeps_content(_job: Job[SftPack], asset: Asset) -> str:
    """The chat template prints every system prompt, turn, name, reasoning, tool call, result and definition."""
    if lost := asset.manifest.stats["left_out_by_template"]:
        parts = [f"{name.replace('_', ' ')} in {at['rows']:,} rows (first {at['first']})" for name, at in lost.items()]
        raise CheckFailed(
            f"The chat template leaves out {'; '.join(parts)}. To train on that, use a template that prints it."
        )
    return "Nothing was left out."


@check(blocking=False)
def replies_have_terminators(job: Job[SftPack], asset: Asset) -> str:
    """Every trained reply ends in a trained token that closes the turn, so that the model learns to stop."""
    if count := asset.manifest.stats["rows_without_terminator"]:
        raise CheckFailed(
            f"In {count:,} rows the chat template gives a reply no end-of-turn token to train, so that reply does not "
            "teach the model to stop. Use a `chat_template` that ends the last reply with one."
        )
    tokenizer = tokenizer_of(job)
    if marks := _plain_marks(tokenizer):
        raise CheckFailed(
            f"The chat template ends a reply with {marks[0]}, which is no token of {tokenizer.name}, so generation "
            f"will not stop there. Give {job.settings.tokenizer} `special_tokens: {json.dumps(marks)}`."
        )
    return "Every reply has one."


def _plain_marks(tokenizer: TokenizerInfo) -> list[str]:
    """The marks of the template's terminator, if the vocabulary has none of it."""
    template = ChatTemplate(read_template(tokenizer.folder), read_named_tokens(tokenizer.folder))
    terminator = Masker(template).terminator
    return [] if is_token(tokenizer, terminator) else re.findall(TAG, terminator)


@check(blocking=False)
def conversations_fit(job: Job[SftPack], asset: Asset) -> str:
    """No conversation was dropped or cut for being longer than a record."""
    stats = asset.manifest.stats
    dropped, cut = stats["dropped"].get("overlong", 0), stats["rows_truncated"]
    longest, size = stats["longest_conversation"], job.settings.sequence_length
    if longest > size:
        fates = [f"{count:,} {fate}" for count, fate in ((dropped, "dropped"), (cut, "cut short")) if count]
        raise CheckFailed(
            f"Conversations of over {size:,} tokens: {' and '.join(fates) or 'none with a target'}. "
            f"The longest has {longest:,}; raise `sequence_length` to keep them whole."
        )
    if dropped:
        raise CheckFailed(f"{dropped:,} conversations are past the limit of {MAX_BYTES:,} bytes. Split them.")
    return f"The longest has {longest:,} tokens."


CHECKS = [
    records_are_whole,
    conversations_have_targets,
    samples_match_transformers,
    only_replies_are_trained,
    rollouts_match_dump,
    splits_are_disjoint,
    holdouts_are_barred,
    tokenizer_is_published,
    undesirable_rows_are_left_out,
    few_ids_are_unknown,
    rows_balance,
    tokens_follow_weights,
    budget_is_met,
    template_keeps_content,
    replies_have_terminators,
    conversations_fit,
    held_out_splits_have_rows,
    no_bytes_lost,
]
