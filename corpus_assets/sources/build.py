"""The source stage: scans files into a row table."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array, groups, offsets_of
from corpus_assets.core.checks import some
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.sources.account import Account
from corpus_assets.sources.bunches import Member, bunch_up
from corpus_assets.sources.expected import require_expected
from corpus_assets.sources.files import hashed_handles, identities
from corpus_assets.sources.format import ROW, SPLITS, Rows, SourceFile, compacted, read_files, write_rows
from corpus_assets.sources.formats import format_of
from corpus_assets.sources.listing import Found, Listing, find_files
from corpus_assets.sources.reading import READER_VERSION, Piece
from corpus_assets.sources.scan import BAD, EMPTY, SCANNED, Summary, scan
from corpus_assets.sources.settings import Source
from corpus_assets.sources.splits import assign_splits, declared_splits, split_from_name
from corpus_assets.sources.survey import survey_all

Scanned = list[tuple[Piece, Summary]]  # one file


def file_identities(job: Job[Source]) -> dict[str, str]:
    files = find_files(job.recipe, job.settings).files
    if manifest := job.settings.manifest:
        if not job.recipe.resolve(manifest).is_file():
            raise CorpusError(f"`manifest: {manifest}` is not a file. Give its path from the recipe's folder.")
        files.append(Found(manifest, ""))
    return identities(job, files)


def build(job: Job[Source], folder: Path) -> Stats:
    listing = find_files(job.recipe, job.settings)
    found = _data_files(job, listing)
    hashed = hashed_handles(job, found)
    if job.settings.manifest:
        hashes = {handle.name: sha256 for handle, sha256 in hashed}
        require_expected(job.recipe, job.settings.manifest, hashes, listing.skipped)
    scanned, scanned_rows = _scan_files(job, survey_all(job, hashed))
    table, verdicts = _row_table(scanned, scanned_rows, _declared_splits(job, found), job.settings)
    bad = np.flatnonzero(verdicts == BAD)
    if len(bad) > job.settings.max_bad_rows:
        raise CorpusError(_bad_rows_message(job, scanned, len(bad)))
    summaries = [summary for file in scanned for _, summary in file]
    files = [_describe(job, file, job.settings.max_bad_rows - len(bad)) for file in scanned]
    if hollow := [file.name for file in files if not file.rows]:
        job.observer.note(f"No rows in {some(hollow)}.")
    kinds = {code: label for summary in summaries for code, label in summary.kinds.items()}
    account = Account(Rows(files, table, table[:0], kinds))
    account.drop(np.flatnonzero(verdicts == EMPTY), "empty")
    account.drop(bad, "bad_row")
    stats = account.write(folder)
    kept = compacted(table, account.kept)
    write_rows(folder, Rows(files, kept, table[:0], kinds))
    return (
        stats
        | row_stats(kept)
        | {
            "rows_repaired": sum(summary.repaired for summary in summaries),
            "files": len(files),
            "file_bytes": sum(file.bytes for file in files),
        }
    )


def row_stats(table: Array) -> Stats:
    counts = np.bincount(table["split"], minlength=len(SPLITS)).tolist()
    return {"splits": dict(zip(SPLITS, counts, strict=True)), "text_bytes": int(table["bytes"].sum())}


def _data_files(job: Job[Source], listing: Listing) -> list[Found]:
    if listing.skipped:
        job.observer.note(f"Not read, as their names are not those of data files: {some(listing.skipped, 5)}.")
    files = [file for file in listing.files if file.name in job.outside]  # newer ones wait for the next build
    documents = [file.name for file in files if not job.settings.format and format_of(file.name)[0] == "text"]
    if 0 < len(documents) < len(files):
        job.observer.note(f"Read as one document each: {some(documents)}. Use `exclude` if they are not data.")
    return files


def _scan_files(job: Job[Source], surveyed: list[list[Piece]]) -> tuple[list[Scanned], Iterator[tuple[int, Array]]]:
    """The summaries, and the rows of each piece with the place in the table where they start."""
    pieces = [piece for file in surveyed for piece in file]
    bunched, cache = bunch_up(job, [Member(piece, 1, "") for piece in pieces], "rows"), job.cache("rows", [])
    counts = {file[0].handle.name: len(file) for file in surveyed}
    costs = []
    for bunch in bunched.bunches:
        size = sum(piece.handle.bytes // counts[piece.handle.name] for piece in bunch.pieces)
        slowness = 4 if bunch.pieces[0].content.compression else 1
        unseen = not cache.path(bunch.key).exists()
        job.work["bytes_scanned"] += unseen * size
        costs.append(unseen * (size * slowness + bunch.opening_cost))
    summaries = job.workers.map(partial(scan, cache), bunched.bunches, label="scanning", costs=costs)
    own = [summaries[number][slot] for number, slot in bunched.places]
    starts = offsets_of([summary.rows for summary in own]).tolist()

    def rows() -> Iterator[tuple[int, Array]]:
        for number, users in groups(np.array([number for number, _ in bunched.places])):
            if (entry := cache.get(bunched.bunches[number].key)) is None:
                raise CorpusError(f"{cache.folder} was emptied during the build. Build again.")
            found = np.frombuffer(entry.payload, SCANNED)
            bounds = offsets_of([summary.rows for summary in summaries[number]]).tolist()
            for user in users.tolist():
                slot = bunched.places[user][1]
                yield starts[user], found[bounds[slot] : bounds[slot + 1]]

    pending = iter(own)
    return [[(piece, next(pending)) for piece in file] for file in surveyed], rows()


def _declared_splits(job: Job[Source], found: list[Found]) -> dict[str, int]:
    if job.settings.split:
        return dict.fromkeys(job.outside, SPLITS.index(job.settings.split))
    declared = declared_splits(found)
    for root in sorted({file.root for file in found if file.name not in declared}):
        if split := split_from_name([Path(root).name]):
            job.observer.note(
                f"{root} is trained on, as only names below it count. `split: {SPLITS[split]}` holds it out."
            )
    for split in sorted(set(declared.values())):
        names = [name for name in declared if declared[name] == split]
        job.observer.note(f"Held out as {SPLITS[split]}, going by the name: {some(names)}.")
    return declared


def _row_table(
    scanned: list[Scanned], found: Iterator[tuple[int, Array]], declared: dict[str, int], settings: Source
) -> tuple[Array, Array]:
    """Every row, and its verdict."""
    counts = [sum(summary.rows for _, summary in file) for file in scanned]
    table = np.empty(sum(counts), ROW)
    files, rows_in_file = table["file"], table["row"]
    for number, (start, stop) in enumerate(pairwise(offsets_of(counts).tolist())):
        files[start:stop], rows_in_file[start:stop] = number, np.arange(stop - start)
    verdicts, buckets = np.empty(len(table), np.uint8), np.empty(len(table), np.uint16)
    columns = {field: table[field] for field in ("text_hash", "text_hash_low", "key_hash", "bytes", "kind")}
    columns |= {"verdict": verdicts, "bucket": buckets}
    for start, rows in found:
        for field, column in columns.items():
            column[start : start + len(rows)] = rows[field]
    table["split"] = assign_splits(table["key_hash"], buckets, settings.validation, settings.test)
    if declared:
        by_name = np.array([declared.get(file[0][0].handle.name, -1) for file in scanned], np.int8)[table["file"]]
        table["split"][by_name >= 0] = by_name[by_name >= 0]
    return table, verdicts


def _describe(job: Job[Source], file: Scanned, allowance: int) -> SourceFile:
    first = file[0][0]
    pieces = [(piece.start, piece.stop, summary.rows) for piece, summary in file]
    allow_special = job.settings.allow_special_tokens
    return SourceFile(job.name, first.handle.name, first.handle.bytes, first.content, pieces, allow_special, allowance)


def _bad_rows_message(job: Job[Source], scanned: list[Scanned], count: int) -> str:
    problems = []
    for file in scanned:
        rows_before = lines_before = 0
        for piece, summary in file:
            for row, line, reason in summary.problems:
                place = f"row {rows_before + row}" if line is None else f"line {lines_before + line + 1}"
                place += f" (row {rows_before + row})" * (piece.content.format == "json")  # an array may be one line
                problems.append(f"{piece.handle.name} {place}: {reason}.")
            rows_before += summary.rows
            lines_before += summary.lines
    fix = f"Mend the file, or set `max_bad_rows: {count}` on {job.name} to drop and list such rows."
    return "\n".join([*problems[:5], f"Bad rows: {count:,}; allowed: {job.settings.max_bad_rows:,}. {fix}"])


def preview(_job: Job[Source], asset: Asset) -> dict[str, str]:
    files = read_files(asset.folder)
    rows = [(file.name, file.bytes, file.rows, file.content.sha256) for file in files[:20]]
    more = f"\n\nAll {len(files):,} are in files.json." if len(files) > len(rows) else ""
    return {"input_files": markdown.table(("file", "bytes", "rows", "sha256"), rows) + more}


STAGE = Stage(version=READER_VERSION, build=build, outside=file_identities, preview=preview)
