"""The source stage: scans files into a row table."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array
from corpus_assets.core.cache import Cache
from corpus_assets.core.checks import some
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.sources.account import Account
from corpus_assets.sources.expected import require_expected
from corpus_assets.sources.files import find_files, handles_for, hash_files
from corpus_assets.sources.format import ROW, SPLITS, Rows, SourceFile, read_files, write_rows
from corpus_assets.sources.reading import READER_VERSION, Piece
from corpus_assets.sources.scan import BAD, EMPTY, Summary, cached_scan, scan, survey
from corpus_assets.sources.settings import Source
from corpus_assets.sources.splits import assign_splits, split_from_name

Scanned = list[tuple[Piece, Summary]]  # one file


def file_hashes(job: Job[Source]) -> dict[str, str]:
    names = [file.name for file in find_files(job.recipe, job.settings.files)]
    hashes = dict(zip(names, hash_files(job, names), strict=True))
    if job.settings.manifest:
        require_expected(job.recipe, job.settings.manifest, hashes)
    return hashes


def build(job: Job[Source], folder: Path) -> Stats:
    cache, scanned = _scan_files(job)
    declared = _declared_splits(job)
    table = np.empty(sum(summary.rows for file in scanned for _, summary in file), ROW)
    verdicts = np.empty(len(table), np.uint8)
    start = 0
    for number, file in enumerate(scanned):
        file_start = start
        for piece, summary in file:
            stop = start + summary.rows
            part = table[start:stop]
            part["file"], part["row"] = number, np.arange(start - file_start, stop - file_start)
            verdicts[start:stop] = _fill(part, cache, piece, job.settings, declared.get(piece.handle.name))
            start = stop
    bad = np.flatnonzero(verdicts == BAD)
    if len(bad) > job.settings.max_bad_rows:
        raise CorpusError(_bad_rows_message(job, scanned, len(bad)))
    summaries = [summary for file in scanned for _, summary in file]
    files = [_describe(job, file, job.settings.max_bad_rows - len(bad)) for file in scanned]
    kinds = {code: label for summary in summaries for code, label in summary.kinds.items()}
    account = Account(Rows(files, table, table[:0], kinds))
    account.drop(np.flatnonzero(verdicts == EMPTY), "empty")
    account.drop(bad, "bad_row")
    stats = account.write(folder)
    kept = table if account.kept.all() else table[account.kept]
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


def _scan_files(job: Job[Source]) -> tuple[Cache, list[Scanned]]:
    handles = handles_for(job, job.outside)
    tasks = [(handles[name], sha256) for name, sha256 in job.outside.items()]
    surveyed = job.workers.map(partial(survey, job.settings), tasks, label="surveying", costs=[0] * len(tasks))
    pieces = [piece for file in surveyed for piece in file]
    keys = [piece.key for piece in pieces]
    cache = job.cache("rows", keys)
    sizes = [piece.handle.bytes // len(file) for file in surveyed for piece in file]
    unseen = [0 if cache.path(key).exists() else size for key, size in zip(keys, sizes, strict=True)]
    job.work["bytes_scanned"] += sum(unseen)
    costs = [size * (4 if piece.content.compression else 1) for piece, size in zip(pieces, unseen, strict=True)]
    summaries = iter(job.workers.map(partial(scan, cache), pieces, label="scanning", costs=costs))
    return cache, [[(piece, next(summaries)) for piece in file] for file in surveyed]


def _declared_splits(job: Job[Source]) -> dict[str, int]:
    if job.settings.split:
        return dict.fromkeys(job.outside, SPLITS.index(job.settings.split))
    found = find_files(job.recipe, job.settings.files)
    declared = {file.name: split for file in found if (split := split_from_name(file.below_root))}
    for split in sorted(set(declared.values())):
        names = [name for name in declared if declared[name] == split]
        job.observer.note(f"Held out as {SPLITS[split]}, going by the name: {some(names)}.")
    return declared


def _fill(part: Array, cache: Cache, piece: Piece, settings: Source, split: int | None) -> Array:
    """Copy a piece's scan into the table, and return its rows' verdicts."""
    found = cached_scan(cache, piece)
    if found is None:
        raise CorpusError(f"{cache.folder} was emptied during the build. Build again.")
    for field in ("text_hash", "text_hash_low", "key_hash", "bytes", "kind"):
        part[field] = found.rows[field]
    if split is None:
        part["split"] = assign_splits(found.rows["key_hash"], found.rows["bucket"], settings.validation, settings.test)
    else:
        part["split"] = split
    return found.rows["verdict"]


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
                problems.append(f"{piece.handle.name} {place}: {reason}.")
            rows_before += summary.rows
            lines_before += summary.lines
    fix = f"Mend the file, or set `max_bad_rows: {count}` on {job.name} to drop and list such rows."
    return "\n".join([*problems[:5], f"Bad rows: {count:,}; allowed: {job.settings.max_bad_rows:,}. {fix}"])


def preview(_job: Job[Source], asset: Asset) -> dict[str, str]:
    files = read_files(asset.folder)
    rows = [
        (file.name, file.bytes, sum(count for _, _, count in file.pieces), file.content.sha256) for file in files[:20]
    ]
    more = f"\n\nAll {len(files):,} are in files.json." if len(files) > len(rows) else ""
    return {"input_files": markdown.table(("file", "bytes", "rows", "sha256"), rows) + more}


STAGE = Stage(version=READER_VERSION, build=build, outside=file_hashes, preview=preview)
