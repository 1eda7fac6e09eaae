"""The checks that every row kind has."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, scrambled, to_arrow, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import Frame, Table
from corpus_assets.rows.sampling import read_texts, spot_sample
from corpus_assets.sources.checks import require_balance, rows_offered
from corpus_assets.sources.format import count_rows
from corpus_assets.sources.row_set import RowSet, input_rows, is_held_out, open_rows

LEAST_SHARE = 0.1


@check()
def rows_balance(job: Job[Any], asset: Asset) -> str:
    """Every row of the sources is in the row table or in dropped.parquet."""
    kept = count_rows(asset.folder)
    return require_balance(asset, rows_read=rows_offered(job, job.settings.sources), rows_kept=kept)


@check()
def held_out_rows_stay_barred(job: Job[Any], asset: Asset) -> str:
    """Every row that a source holds out is still held out or is withheld, so that later assets never train on it."""
    before = _held_out(input_rows(job, job.settings.sources))
    after = _held_out(open_rows(job.workers, asset.folder))
    if before != after:
        raise CheckFailed(f"The sources bar {before.rows:,} rows from training; this asset bars {after.rows:,} others.")
    return f"{after.rows:,} held-out rows, with their texts and split keys unchanged."


class _HeldOut(NamedTuple):
    rows: int
    checksum: int  # a sum of hashes, which does not depend on the rows' order


def _held_out(rows: RowSet) -> _HeldOut:
    def summary(frame: Frame) -> tuple[int, int]:
        hashes = scrambled(scrambled(frame["text_hash"], 0) + scrambled(frame["key_hash"] + frame["split"], 1), 2)
        return len(frame), int(hashes.sum())

    found = list(rows.held_out.results(summary))
    return _HeldOut(sum(count for count, _ in found), sum(checksum for _, checksum in found) % 2**64)


def having(table: Table, other: Table, name: str, *, invert: bool = False, limit: float = 2**64) -> Table:
    """The rows whose value of this column is, or is not, among the other table's."""
    return table.join(other.select(name).stored(), name, partial(_among, name, invert), limit)


def _among(name: str, invert: bool, ours: Frame, theirs: Frame) -> Frame:
    is_among = first_equal(ours[name], theirs[name]) >= 0
    return ours[~is_among if invert else is_among]


def first_equal(values: Array, others: Array) -> Array:
    """For each value the number of an equal one among the others, or -1. Checks use Arrow for it; builders do not."""
    found = pc.index_in(to_arrow(values), to_arrow(others.astype(values.dtype, copy=False)))
    return to_numpy(found.fill_null(to_arrow(np.array([-1], np.int32))[0]))


@check(blocking=False)
def sources_keep_rows(job: Job[Any], asset: Asset) -> str:
    """At least a tenth of each original source's rows are kept."""
    both = input_rows(job, job.settings.sources), open_rows(job.workers, asset.folder)
    before, after = (rows.count_by_source(rows.table) for rows in both)
    if few := [name for name in before if after[name] < LEAST_SHARE * before[name]]:
        counts = format_list([f"{after[name]:,} of {before[name]:,} rows of {name}" for name in few])
        raise CheckFailed(f"Only {counts} are kept. dropped.parquet has the reasons.")
    return ", ".join(f"{name} keeps {after[name]:,} of {before[name]:,}" for name in list(before)[:5]) + "."


@check()
def rows_keep_their_place(job: Job[Any], asset: Asset) -> str:
    """Every kept or withheld row has the file, the row number, the split and the split key that it came with."""
    both = input_rows(job, job.settings.sources), open_rows(job.workers, asset.folder)
    offered, kept = (rows.with_withheld.assign(place=_places).select("place") for rows in both)
    if having(kept, offered, "place", invert=True).count():
        raise CheckFailed("Some rows have another origin, split or split key than they had.")
    before, after = (rows.with_withheld.total(is_held_out) for rows in both)
    if before != after:
        raise CheckFailed(f"The sources bar {before:,} rows from training, and this asset {after:,}.")
    return f"{kept.max_rows:,} rows, of which {after:,} are held out."


def _places(frame: Frame) -> Array:
    origins = scrambled(scrambled(frame["row"], 0) + frame["file"].astype(np.uint64), 1)
    return origins + scrambled(frame["key_hash"] + frame["split"], 2)


def sampled_texts(job: Job[Any], asset: Asset, count: int = 32) -> tuple[RowSet, Frame, list[str]]:
    """Some rows of the asset, which need not be published yet, as its dependants will read them."""
    rows, own = open_rows(job.workers, asset.folder), f"{job.name}/"
    sample = spot_sample(rows, rows.table, job.seed, count)
    for file in rows.files:
        file.edits = tuple(
            str(asset.folder / each[len(own) :]) if each and each.startswith(own) else each for each in file.edits
        )
    return rows, sample, read_texts(job, rows, sample)


@check()
def texts_match_their_hashes(job: Job[Any], asset: Asset) -> str:
    """Sampled rows, read with their edits laid over them, have the recorded hash and size."""
    rows, sample, texts = sampled_texts(job, asset)
    for number, text in enumerate(texts):
        if len(text.encode()) != sample["bytes"][number]:
            raise CheckFailed(f"{rows.place(sample, number)} does not have the recorded size.")
    return f"{len(texts):,} rows."


CHECKS = [rows_balance, held_out_rows_stay_barred, rows_keep_their_place, sources_keep_rows]
REWRITER_CHECKS = [rows_balance, rows_keep_their_place, texts_match_their_hashes, sources_keep_rows]
