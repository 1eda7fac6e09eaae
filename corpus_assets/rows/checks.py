"""The checks that every row kind has."""

from __future__ import annotations

from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array, scrambled
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, check
from corpus_assets.sources.checks import require_balance, rows_offered
from corpus_assets.sources.format import TRAIN, Rows, count_rows, read_rows
from corpus_assets.sources.parts import read_texts
from corpus_assets.sources.selection import input_rows, spot_sample

LEAST_SHARE = 0.1


@check()
def rows_balance(job: Job[Any], asset: Asset) -> str:
    """Every row of the sources is in the row table or in dropped.parquet."""
    kept = count_rows(asset.folder)
    return require_balance(asset, rows_read=rows_offered(job, job.settings.sources), rows_kept=kept)


@check()
def held_out_rows_stay_barred(job: Job[Any], asset: Asset) -> str:
    """Every row that a source holds out is still held out or is withheld, so that later assets never train on it."""
    before = _held_out(input_rows(job, job.settings.sources)[0])
    after = _held_out(read_rows(asset.folder))
    if not np.array_equal(before, after):
        raise CheckFailed(f"The sources bar {len(before):,} rows from training; this asset bars {len(after):,} others.")
    return f"{len(after):,} held-out rows, with their texts and split keys unchanged."


def _held_out(rows: Rows) -> Array:
    table = np.concatenate([rows.table[rows.table["split"] != TRAIN], rows.withheld])
    return np.sort(scrambled(table["text_hash"], 0) + scrambled(table["key_hash"] + table["split"], 1))


def rows_by_source(rows: Rows, mask: Array | None = None) -> dict[str, int]:
    """For each original source."""
    counts = dict.fromkeys((file.source for file in rows.files), 0)
    per_file = np.bincount(rows.table["file"], mask, len(rows.files))
    for file, count in zip(rows.files, per_file.tolist(), strict=True):
        counts[file.source] += int(count)
    return counts


@check(blocking=False)
def sources_keep_rows(job: Job[Any], asset: Asset) -> str:
    """At least a tenth of each original source's rows are kept."""
    before, after = rows_by_source(input_rows(job, job.settings.sources)[0]), rows_by_source(read_rows(asset.folder))
    if few := [name for name in before if after[name] < LEAST_SHARE * before[name]]:
        counts = format_list([f"{after[name]:,} of {before[name]:,} rows of {name}" for name in few])
        raise CheckFailed(f"Only {counts} are kept. dropped.parquet has the reasons.")
    return ", ".join(f"{name} keeps {after[name]:,} of {before[name]:,}" for name in list(before)[:5]) + "."


@check()
def rows_keep_their_place(job: Job[Any], asset: Asset) -> str:
    """Every kept or withheld row has the file, the row number, the split and the split key that it came with."""
    before, after = input_rows(job, job.settings.sources)[0], read_rows(asset.folder)
    offered, kept = (np.concatenate([each.table, each.withheld]) for each in (before, after))
    if not np.isin(_places(kept), _places(offered)).all():
        raise CheckFailed("Some rows have another origin, split or split key than they had.")
    held_out = [np.count_nonzero(each["split"] != TRAIN) for each in (offered, kept)]
    if held_out[0] != held_out[1]:
        raise CheckFailed(f"The sources bar {held_out[0]:,} rows from training, and this asset {held_out[1]:,}.")
    return f"{len(kept):,} rows, of which {held_out[1]:,} are held out."


def _places(table: Array) -> Array:
    return scrambled(scrambled(table["row"], 0) + table["file"].astype(np.uint64), 1) + scrambled(
        table["key_hash"] + table["split"], 2
    )


def sampled_texts(job: Job[Any], asset: Asset, count: int = 32) -> tuple[Rows, Array, list[str]]:
    """Some rows of the asset, which need not be published yet, as its dependants will read them."""
    rows = read_rows(asset.folder)
    positions = spot_sample(rows, np.arange(len(rows)), job.seed, count)
    for file in rows.files:
        own = f"{job.name}/"
        file.edits = tuple(
            str(asset.folder / each[len(own) :]) if each and each.startswith(own) else each for each in file.edits
        )
    return rows, positions, read_texts(job, rows, positions)


@check()
def texts_match_their_hashes(job: Job[Any], asset: Asset) -> str:
    """Sampled rows, read with their edits laid over them, have the recorded hash and size."""
    rows, positions, texts = sampled_texts(job, asset)
    for position, text in zip(positions.tolist(), texts, strict=True):
        if len(text.encode()) != rows.table["bytes"][position]:
            raise CheckFailed(f"{rows.place(position)} does not have the recorded size.")
    return f"{len(texts):,} rows."


CHECKS = [rows_balance, held_out_rows_stay_barred, rows_keep_their_place, sources_keep_rows]
REWRITER_CHECKS = [rows_balance, rows_keep_their_place, texts_match_their_hashes, sources_keep_rows]
