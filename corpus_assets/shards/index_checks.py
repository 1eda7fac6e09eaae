"""Checks for any asset that has `sources` and a `<split>.documents.parquet` for each split."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, positions_in
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, check
from corpus_assets.shards.format import documents_path, origin_batches
from corpus_assets.sources.checks import require_balance, rows_offered
from corpus_assets.sources.format import SPLITS, TRAIN, RowFinder, Rows, read_rows
from corpus_assets.sources.selection import input_rows


def indexed_rows(job: Job[Any], asset: Asset) -> tuple[Rows, list[Array]]:
    """The sources' rows, and for each split the position among them of each document."""
    if indexed_rows not in job.memo:  # three checks share them
        rows, _ = input_rows(job, job.settings.sources)
        job.memo[indexed_rows] = rows, indexed_positions(rows, asset)
    return job.memo[indexed_rows]


def indexed_positions(rows: Rows, asset: Asset) -> list[Array]:
    finder = RowFinder(rows)
    by_split = []
    for split in SPLITS:
        found = [finder.positions(batch) for batch in origin_batches(documents_path(asset.folder, split))]
        positions = np.concatenate([np.empty(0, np.int32), *found])
        if len(unknown := np.flatnonzero(positions < 0)):
            raise CheckFailed(f"{split} document {unknown[0]} names a row that no source holds.")
        by_split.append(positions)
    return by_split


def membership(rows: Rows, by_split: list[Array]) -> Array:
    """For each row, a bit for each split that holds it."""
    bits = np.zeros(len(rows), np.uint8)
    for split, positions in enumerate(by_split):
        bits[positions] |= 1 << split
    return bits


def _document_counts(asset: Asset) -> dict[str, int]:
    return {split: pq.read_metadata(documents_path(asset.folder, split)).num_rows for split in SPLITS}


@check()
def splits_are_disjoint(job: Job[Any], asset: Asset) -> str:
    """No text or split key is in two splits, and none that one of its sources holds out is trained on."""
    return require_disjoint(*indexed_rows(job, asset))


@check()
def holdouts_are_barred(job: Job[Any], asset: Asset) -> str:
    """No training row has the text or split key of a source that the recipe holds out whole."""
    return require_barred(job, lambda: indexed_rows(job, asset))


def require_barred(job: Job[Any], indexed: Callable[[], tuple[Rows, list[Array]]]) -> str:
    """It goes by the holdouts as they are published now, which the asset may know nothing of."""
    if not (holdouts := list(dict.fromkeys([*job.recipe.holdouts, *job.recipe.holdouts_of(job.name)]))):
        return "The recipe holds no source out whole."
    rows, by_split = indexed()
    training, count = rows.table[by_split[TRAIN]], 0
    for name in holdouts:
        if (holdout := job.store.published(name)) is None:
            raise CheckFailed(f"{name} has not been built, so its rows may be trained on. Build again.")
        held = read_rows(holdout.folder).table
        held = held[held["split"] != TRAIN]
        shared = np.isin(training["text_hash"], held["text_hash"]) | np.isin(training["key_hash"], held["key_hash"])
        if shared.any():
            raise CheckFailed(
                f"{np.count_nonzero(shared):,} training rows are held out in {name}, the first being "
                f"{rows.place(by_split[TRAIN][shared][0])}. Build again to drop them."
            )
        count += len(held)
    return f"None of the {count:,} rows of {format_list(holdouts)} is trained on."


def require_disjoint(rows: Rows, by_split: list[Array]) -> str:
    table, member = rows.table, membership(rows, by_split)
    held_out = np.concatenate([table[table["split"] != TRAIN], rows.withheld])
    pairs = [(first, table[by_split[second]], f"in {SPLITS[second]}") for first, second in combinations(range(3), 2)]
    for split, others, where in [*pairs, (TRAIN, held_out, "held out")]:
        for field, what in (("text_hash", "text"), ("key_hash", "split key")):
            found = positions_in(others[field], table[field])
            if len(shared := np.flatnonzero((found >= 0) & (member & (1 << split) != 0))):
                place, other = rows.place(shared[0]), others[found[shared[0]]]
                raise CheckFailed(
                    f"{place} is in {SPLITS[split]}, but its {what} is {where}: "
                    f"{rows.files[other['file']].name} row {other['row']}. {len(shared):,} rows are like that."
                )
    return ", ".join(f"{len(positions):,} {split}" for split, positions in zip(SPLITS, by_split, strict=True)) + "."


def require_unflagged(rows: Rows, by_split: list[Array], flags: int) -> str:
    for split, positions in zip(SPLITS, by_split, strict=True):
        if len(wrong := positions[rows.table["flags"][positions] & flags != 0]):
            raise CheckFailed(f"{rows.place(wrong[0])} is in {split}, though its data says not to train on it.")
    return f"{np.count_nonzero(rows.table['flags'] & flags):,} such rows were offered, and none was taken."


def require_few_unknown(job: Job[Any], unknown: int, total: int) -> str:
    seen = f"{unknown:,} of {total:,} ids ({unknown / max(1, total):.1%}) are the unknown token"
    if unknown > job.settings.max_unknown * total:
        raise CheckFailed(
            f"{seen}, over `max_unknown` ({job.settings.max_unknown:g}): {job.settings.tokenizer} cannot spell this "
            "text. Use a tokenizer that covers its script, such as a byte-level one, or raise `max_unknown`."
        )
    return f"{seen}."


@check()
def rows_balance(job: Job[Any], asset: Asset) -> str:
    """Every row of the sources is a document, or is listed in dropped.parquet."""
    extra = sum(asset.manifest.stats.get(name, 0) for name in ("rows_repeated", "further_examples"))
    kept = sum(_document_counts(asset).values()) - extra
    return require_balance(asset, rows_read=rows_offered(job, job.settings.sources), rows_kept=kept)


@check(blocking=False)
def held_out_splits_have_rows(_job: Job[Any], asset: Asset) -> str:
    """There is something to evaluate on."""
    counts = _document_counts(asset)
    if empty := [split for split, count in counts.items() if not count]:
        raise CheckFailed(
            f"No rows in {' or '.join(empty)}. Raise that share in a source, or give it a file of that name."
        )
    return f"{counts['validation']:,} validation and {counts['test']:,} test records."


@check(blocking=False)
def no_bytes_lost(_job: Job[Any], asset: Asset) -> str:
    """The tokenizer has an id for every byte of the text."""
    if count := asset.manifest.stats["rows_with_lost_bytes"]:
        raise CheckFailed(f"{count:,} rows hold a byte that the vocabulary lacks; the tokenizer leaves it out.")
    return "No byte was left out."
