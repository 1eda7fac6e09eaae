"""Checks of row tables, and of the row account that every asset with rows keeps."""

from __future__ import annotations

import re
from typing import Any

import pyarrow.parquet as pq
import xxhash

from corpus_assets.core.arrays import to_numpy
from corpus_assets.core.errors import CheckFailed, CorpusError
from corpus_assets.core.freshness import external_changes
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, check
from corpus_assets.sources.build import file_identities
from corpus_assets.sources.files.handles import handles_for
from corpus_assets.sources.files.remote import is_url
from corpus_assets.sources.format import ROWS, count_rows, read_files
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.plain_reading import read_plainly
from corpus_assets.sources.settings import Source

SAMPLED_FILES = 3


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


@check()
def every_file_is_read(job: Job[Source], asset: Asset) -> str:
    """files.json has each file that was found when the build began, and no other."""
    found = asset.manifest.fingerprint.external_inputs.keys() - {job.settings.manifest}
    if odd := sorted(found ^ {file.name for file in read_files(asset.folder)} - {job.settings.manifest}):
        raise CheckFailed(f"{format_list(odd)}: found and not read, or read and not found.")
    return f"{len(found):,} files."


@check()
def samples_match_files(job: Job[Source], asset: Asset) -> str:
    """A few local Parquet and JSON Lines files, read by Arrow or `json` alone, have the recorded rows and texts."""
    files = read_files(asset.folder)
    local = [number for number, file in enumerate(files) if not is_url(file.name)]
    chosen = local[:: 1 + len(local) // SAMPLED_FILES]
    handles_for(job, {files[number].name: files[number].content.sha256 for number in chosen})
    counted = compared = 0
    for number in chosen:
        file = files[number]
        if (plain := read_plainly(job.recipe.resolve(file.name), file)) is None:
            continue
        if plain.total not in (None, file.rows):
            raise CheckFailed(f"{file.name} has {plain.total:,} rows, and {file.rows:,} were read.")
        counted += plain.total is not None
        recorded = _first_text_hashes(asset, number, len(plain.first))
        for row, values in enumerate(plain.first):
            text = values.get(file.content.columns.text) if isinstance(values, dict) else None
            if isinstance(text, str) and row in recorded and not re.search("[\ud800-\udfff]", text):
                if xxhash.xxh3_128_intdigest(text.encode()) >> 64 != recorded[row]:
                    raise CheckFailed(f"{file.name} row {row} has another text than the one that was recorded.")
                compared += 1
    return f"Counted the rows of {counted:,} files, and compared {compared:,} documents."


def _first_text_hashes(asset: Asset, number: int, count: int) -> dict[int, int]:
    with pq.ParquetFile(asset.folder / ROWS) as file:
        for group in range(file.num_row_groups):
            if file.metadata.row_group(group).column(0).statistics.max >= number:
                table = file.read_row_group(group, ["file", "row", "text_hash"])
                files, rows, hashes = map(to_numpy, table.columns)
                wanted = (files == number) & (rows < count)
                return dict(zip(rows[wanted].tolist(), hashes[wanted].tolist(), strict=True))
    return {}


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
    if changes := list(external_changes(asset.manifest.fingerprint.external_inputs, now)):
        raise CheckFailed(f"Since the scan, {format_list(changes)}. Build again to take that up.")
    return f"{len(now):,} files are as recorded."


CHECKS = [rows_balance, every_file_is_read, samples_match_files, most_rows_are_usable, inputs_unchanged]
