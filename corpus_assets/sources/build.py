"""The source stage: scans files into a row table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from corpus_assets.core import markdown
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.sources.files.expected import require_expected
from corpus_assets.sources.files.handles import hashed_handles, identities
from corpus_assets.sources.files.listing import ListedFile, Listing, find_files
from corpus_assets.sources.files.split_names import splits_by_name
from corpus_assets.sources.format import SPLITS, SourceFile, read_files
from corpus_assets.sources.formats import format_of
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.reading import READER_VERSION
from corpus_assets.sources.row_set import ORIGIN, RowSet
from corpus_assets.sources.scan import BAD, EMPTY, KEPT, MAX_UNREAD, MORE_UNREAD, Summary
from corpus_assets.sources.scanned import ScannedFile, scan_files
from corpus_assets.sources.settings import Source
from corpus_assets.sources.survey import survey_all


def file_identities(job: Job[Source]) -> dict[str, str]:
    files = find_files(job.recipe, job.settings).files
    if manifest := job.settings.manifest:
        if not job.recipe.resolve(manifest).is_file():
            raise CorpusError(f"`manifest: {manifest}` is not a file. Give its path from the recipe's folder.")
        files.append(ListedFile(manifest, ""))
    return identities(job, files)


def build(job: Job[Source], folder: Path) -> Stats:
    listing = find_files(job.recipe, job.settings)
    found = _data_files(job, listing)
    declared = _declared_splits(job, found)
    hashed = hashed_handles(job, found)
    if job.settings.manifest:
        hashes = {handle.name: sha256 for handle, sha256 in hashed}
        require_expected(job.recipe, job.settings.manifest, hashes, listing.skipped)
    scanned = scan_files(job, survey_all(job, hashed))
    table = scanned.table(job, declared)
    verdicts = table.totals(lambda frame: frame["verdict"])
    if verdicts[BAD] > job.settings.max_bad_rows:
        raise CorpusError(_bad_rows_message(job, scanned.files, verdicts[BAD], any_kept=KEPT in verdicts))
    summaries = [summary for file in scanned.files for _, summary in file]
    files = [_describe(job, file, job.settings.max_bad_rows - verdicts[BAD]) for file in scanned.files]
    if hollow := [file.name for file in files if not file.rows]:
        job.observer.note(f"No rows in {format_list(hollow)}.")
    kinds = {code: label for summary in summaries for code, label in summary.kinds.items()}
    ledger = DropLedger(RowSet.of(files, table, kinds=kinds))
    if verdicts[EMPTY]:
        ledger.drop(ledger.rows.table.filter(lambda frame: frame["verdict"] == EMPTY).select(*ORIGIN), "empty")
    if verdicts[BAD]:
        ledger.drop_where(lambda frame: frame["verdict"] == BAD, "bad_row")
    return ledger.write_with_rows(folder, withholds=False) | {
        "rows_repaired": sum(summary.repaired for summary in summaries),
        "unread_columns": unread_in(summaries),
        "files": len(files),
        "file_bytes": sum(file.bytes for file in files),
    }


def unread_in(summaries: Iterable[Summary]) -> dict[str, int]:
    """The most frequent first."""
    counts: Counter[str] = Counter()
    for summary in summaries:
        counts.update(summary.unread)
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    rest = sum(count for _, count in ranked[MAX_UNREAD:])
    return dict(Counter(dict(ranked[:MAX_UNREAD])) + Counter({MORE_UNREAD: rest}))


def _data_files(job: Job[Source], listing: Listing) -> list[ListedFile]:
    if listing.skipped:
        job.observer.note(f"Not read, as their names are not those of data files: {format_list(listing.skipped, 5)}.")
    # Files that have appeared since the build began wait for the next one.
    files = [file for file in listing.files if file.name in job.external_inputs]
    documents = [file.name for file in files if not job.settings.format and format_of(file.name)[0] == "text"]
    if job.settings.separator and not documents and job.settings.format != "text":
        raise CorpusError(f"`separator` cuts text files, and {job.name} has none. Remove it, or set `format: text`.")
    if 0 < len(documents) < len(files) and not job.settings.separator:
        job.observer.note(f"Read as one document each: {format_list(documents)}. Use `exclude` if they are not data.")
    return files


def _declared_splits(job: Job[Source], found: list[ListedFile]) -> dict[str, int]:
    if job.settings.split:
        return {}
    named = splits_by_name(found, separated=bool(job.settings.separator))
    if named.doubtful:
        guess = SPLITS[next(iter(named.doubtful.values()))]
        raise CorpusError(
            f"{format_list(list(named.doubtful))} may be {guess} data, going by the name, but {job.name} has "
            f"no training file beside it to confirm that. Set `split: {guess}` to hold it out, or `split: train` "
            "to train on it. `split` applies to all of a source's files, so give it a source of its own if there "
            "are others."
        )
    declared = named.held_out
    for split in sorted(set(declared.values())):
        names = [name for name in declared if declared[name] == split]
        job.observer.note(f"Held out as {SPLITS[split]}, going by the name: {format_list(names)}.")
    return declared


def _describe(job: Job[Source], file: ScannedFile, allowance: int) -> SourceFile:
    first = file[0][0]
    pieces = [(piece.start, piece.stop, summary.rows) for piece, summary in file]
    allow_special = job.settings.allow_special_tokens
    return SourceFile(job.name, first.handle.name, first.handle.bytes, first.content, pieces, allow_special, allowance)


def _bad_rows_message(job: Job[Source], scanned: list[ScannedFile], count: int, *, any_kept: bool) -> str:
    problems = []
    for file in scanned:
        rows_before = lines_before = 0
        for piece, summary in file:
            for row, line, reason in summary.problems:
                place = f"row {rows_before + row}" if line is None else f"line {lines_before + line + 1}"
                if piece.content.format == "json":  # A whole array may be on one line.
                    place += f" (row {rows_before + row})"
                problems.append(f"{piece.handle.name} {place}: {reason}.")
            rows_before += summary.rows
            lines_before += summary.lines
    fix = f"Mend the file, or set `max_bad_rows: {count}` on {job.name} to drop and list such rows."
    if not any_kept:
        fix = f"No row can be read, so mend the cause above: in the files, or in how {job.name} names their columns."
    return "\n".join([*problems[:5], f"Bad rows: {count:,}; allowed: {job.settings.max_bad_rows:,}. {fix}"])


def preview(_job: Job[Source], asset: Asset) -> dict[str, str]:
    files = read_files(asset.folder)
    rows = [(file.name, file.bytes, file.rows, file.content.sha256) for file in files[:20]]
    more = f"\n\nAll {len(files):,} are in files.json." if len(files) > len(rows) else ""
    return {"input_files": markdown.table(("file", "bytes", "rows", "sha256"), rows) + more}


def unread_summary(unread: dict[str, int], limit: int = 12) -> str:
    return format_list([f"{name[:80]} ({count:,} row{'s' * (count != 1)})" for name, count in unread.items()], limit)


def advice(_job: Job[Source], asset: Asset) -> str:
    if unread := asset.manifest.stats.get("unread_columns"):
        return f"not read: {unread_summary(unread)}. Name a column in the source to read it, or list it under `ignore`."
    return ""


STAGE = Stage(version=READER_VERSION, build=build, external_inputs=file_identities, preview=preview, advice=advice)
