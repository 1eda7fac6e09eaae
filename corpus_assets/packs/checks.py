"""Checks of a pack on its own, and each kind's list."""

from __future__ import annotations

from typing import Any

import numpy as np

from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.freshness import external_changes
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, check
from corpus_assets.packs.format import METADATA, TOKENS, read_import_record
from corpus_assets.packs.input_checks import (
    holdout_is_unseen,
    pieces_follow_documents,
    pieces_match_sources,
    ranges_match_sources,
    tokens_match_shards,
    withheld_pieces_are_listed,
    withheld_pieces_are_unseen,
)
from corpus_assets.packs.opening import hashes_at, is_imported, pack_of, stats_of
from corpus_assets.packs.settings import ImportedPack
from corpus_assets.packs.streams import blocks
from corpus_assets.tokenizer.checks import tokenizer_is_published

SCAN_TOKENS = 1 << 24
ORDER_SAMPLE = 32  # Two shuffles of this many pieces or more never begin alike by chance.


@check()
def pieces_in_range(job: Job[Any], asset: Asset) -> str:
    """Each epoch has as many starts as lengths, and every piece has an allowed length and lies inside the tokens."""
    pack = pack_of(job, asset)
    counts = [len(pack.checked_epoch(number)) for number in pack.epochs]
    if not counts[0]:
        raise CheckFailed(f"{pack.folder / 'epoch_0'} has no pieces, so there is nothing to train on.")
    return f"{sum(counts):,} pieces in {len(counts):,} folders."


@check()
def epochs_are_permutations(job: Job[Any], asset: Asset) -> str:
    """Every training epoch holds the pieces of epoch_0; in a pack that was built here, each in another order."""
    pack = pack_of(job, asset)
    numbers = [number for number in pack.epochs if number != pack.holdout_epoch]
    expected = pack.training.sorted_keys()
    for number in numbers[1:]:
        if np.array_equal(pack.epoch(number).sorted_keys(), expected):
            continue
        if pack.holdout_epoch or number != numbers[-1]:
            raise CheckFailed(f"epoch_{number} does not hold the same pieces as epoch_0. Restore the pack.")
        numbers.pop()  # A last folder that overlaps training is not used, and `holdout_has_pieces` warns of it.
    if not is_imported(asset) and len(expected) >= ORDER_SAMPLE:
        orders = {pack.epoch(number).starts[:ORDER_SAMPLE].tobytes() for number in numbers}
        if len(orders) < len(numbers):
            raise CheckFailed(f"The {len(numbers):,} epochs have only {len(orders):,} different orders.")
    return f"{len(numbers):,} orders of {len(expected):,} pieces."


@check()
def holdout_is_disjoint(job: Job[Any], asset: Asset) -> str:
    """No holdout piece shares a position in the token array with a training piece."""
    pack = pack_of(job, asset)
    if len(shared := np.flatnonzero(pack.holdout.overlaps(pack.training))):
        raise CheckFailed(
            f"epoch_{pack.holdout_epoch} is no holdout: {len(shared):,} of its pieces overlap epoch_0's, "
            f"from piece {shared[0]:,}. Check `holdout_epoch`, or restore the pack."
        )
    return f"{len(pack.holdout):,} holdout and {len(pack.training):,} training pieces."


@check()
def totals_match(job: Job[Any], asset: Asset) -> str:
    """metadata.json, asset.json and the arrays agree on the numbers of tokens, pieces and epochs."""
    pack = pack_of(job, asset)
    if (stated := pack.metadata.total_length) != len(pack.tokens):
        raise CheckFailed(f"{METADATA} has total_length {stated:,}, but {TOKENS} holds {len(pack.tokens):,} tokens.")
    for key, found in stats_of(pack).items():
        if found != asset.manifest.stats[key]:
            raise CheckFailed(f"{key} is {found} in the files and {asset.manifest.stats[key]} in asset.json.")
    if not is_imported(asset) and pack.epochs != list(range(job.settings.epochs + 1)):
        raise CheckFailed(f"The epoch folders are {format_list(pack.epochs, 12)}, not 0 to {job.settings.epochs}.")
    return f"{len(pack.tokens):,} tokens, of which {pack.training.tokens:,} train."


@check(blocking=False)
def holdout_has_pieces(job: Job[Any], asset: Asset) -> str:
    """There is something to evaluate on."""
    pack = pack_of(job, asset)
    if len(pack.holdout):
        return f"{len(pack.holdout):,} pieces in epoch_{pack.holdout_epoch}."
    if pack.holdout_epoch:
        raise CheckFailed(f"The holdout, epoch_{pack.holdout_epoch}, is empty: no input has validation data to give.")
    last = pack.epochs[-1]
    why = f"its last folder, epoch_{last}, overlaps epoch_0" if last else "epoch_0 is its only folder"
    raise CheckFailed(f"The pack has no holdout: {why}. If another folder is one, set `holdout_epoch`.")


@check()
def pack_is_unchanged(job: Job[ImportedPack], asset: Asset) -> str:
    """The pack's files have the sha256 that they had when it was imported."""
    record = read_import_record(asset.folder)
    if changes := list(external_changes(record.files, hashes_at(job, record.path))):
        raise CheckFailed(f"In {record.path}, {'; '.join(changes)}. Restore it, or build to import it as it is now.")
    return f"{len(record.files):,} files in {record.path}."


@check()
def ids_in_range(job: Job[ImportedPack], asset: Asset) -> str:
    """No id is negative or beyond the vocabulary."""
    pack = pack_of(job, asset)
    tokenizer = pack.metadata.tokenizer_info
    # The `vocab_size` of transformers leaves out added tokens, and EOS is often one.
    size = max(tokenizer.vocab_size, (tokenizer.eos_token_id or 0) + 1)
    for number, block in enumerate(blocks([pack.tokens], SCAN_TOKENS)):
        if int(block.max()) >= size or (block.dtype.kind == "i" and block.min() < 0):
            at = int(((block < 0) | (block >= size)).argmax())
            raise CheckFailed(
                f"{TOKENS} has the id {block[at]} at token {number * SCAN_TOKENS + at:,}; the vocabulary has {size:,}. "
                f"If it is an added token, count those in `tokenizer_info.vocab_size` in {METADATA}."
            )
    return f"{len(pack.tokens):,} ids, all under {size:,}."


_EVERY_PACK = [pieces_in_range, epochs_are_permutations, holdout_is_disjoint, totals_match, holdout_has_pieces]
BUILT = [*_EVERY_PACK, tokens_match_shards, pieces_follow_documents, withheld_pieces_are_listed, tokenizer_is_published]
IMPORTED = [pack_is_unchanged, *_EVERY_PACK, ids_in_range]
MERGED = [
    *_EVERY_PACK,
    ranges_match_sources,
    pieces_match_sources,
    holdout_is_unseen,
    withheld_pieces_are_unseen,
    tokenizer_is_published,
]
