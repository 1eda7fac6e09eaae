"""Checks of row tables, and of the row account that every asset with rows keeps."""

from __future__ import annotations

from typing import Any

import pyarrow.parquet as pq

from corpus_assets.core.checks import some
from corpus_assets.core.errors import CheckFailed, CorpusError
from corpus_assets.core.freshness import outside_changes
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.sources.account import DROPPED
from corpus_assets.sources.build import file_identities
from corpus_assets.sources.format import count_rows, read_files
from corpus_assets.sources.settings import Source


def require_balance(asset: Asset, *, rows_read: int, rows_kept: int) -> str:
    """Compare the stats with dropped.parquet and with counts that the caller took from the files."""
    stats = asset.manifest.stats
    with pq.ParquetFile(asset.folder / DROPPED, read_dictionary=["reason"]) as file:
        counts = file.read(["reason"])["reason"].value_counts().to_pylist()
    listed = {entry["values"]: entry["counts"] for entry in counts}
    found = {"rows_read": rows_read, "rows_kept": rows_kept, "dropped": listed}
    summary = f"{rows_read:,} rows read, {rows_kept:,} kept, {sum(listed.values()):,} listed as dropped"
    if rows_read != rows_kept + sum(listed.values()):
        raise CheckFailed(f"Rows are unaccounted for: {summary}.")
    for key, value in found.items():
        if stats[key] != value:
            raise CheckFailed(f"asset.json says that {key} is {stats[key]}, but the files give {value}.")
    return f"{summary}."


def rows_offered(job: Job[Any], names: list[str]) -> int:
    """How many rows these inputs hold."""
    return sum(job.input(name).manifest.stats["rows_kept"] for name in names)


@check()
def rows_balance(_job: Job[Source], asset: Asset) -> str:
    """Every row of every file is in the row table or in dropped.parquet."""
    in_files = sum(file.rows for file in read_files(asset.folder))
    return require_balance(asset, rows_read=in_files, rows_kept=count_rows(asset.folder))


@check(blocking=False)
def most_rows_are_usable(_job: Job[Source], asset: Asset) -> str:
    """There are rows, and at most a tenth of them are empty or unreadable."""
    read, kept = asset.manifest.stats["rows_read"], asset.manifest.stats["rows_kept"]
    if not read:
        raise CheckFailed("The files hold no rows.")
    if kept < 0.9 * read:
        raise CheckFailed(f"Only {kept:,} of {read:,} rows have text. See dropped.parquet: is the column right?")
    return f"{kept:,} of {read:,} rows have text."


@check(blocking=False)
def inputs_unchanged(job: Job[Source], asset: Asset) -> str:
    """The input files are still the ones that were scanned."""
    try:
        now = file_identities(job)
    except CorpusError as error:
        raise CheckFailed(str(error)) from error
    if changes := list(outside_changes(asset.manifest.fingerprint.outside, now)):
        raise CheckFailed(f"Since the scan, {some(changes)}. Build again to take that up.")
    return f"{len(now):,} files are as recorded."


CHECKS = [rows_balance, most_rows_are_usable, inputs_unchanged]
