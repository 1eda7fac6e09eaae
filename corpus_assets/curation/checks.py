"""Checks of curation assets. Those that read text recompute in plain Python what the build did on hashes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import EMPTY, Frame, Table
from corpus_assets.curation.examples import READABLE_BYTES
from corpus_assets.curation.settings import Decontaminate, NearDedup
from corpus_assets.curation.text.reference import Said, first_shared, jaccard, read_said, reply_jaccard
from corpus_assets.rows.checks import first_equal, held_out_rows_stay_barred, rows_balance
from corpus_assets.sources.format import ROW
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.row_set import ORIGIN, RowSet, input_rows, is_training, open_rows

SPOT_PAIRS = 16
SPOT_ROWS = 128
_HASH = ("text_hash", "text_hash_low")
ESTIMATE_ERROR = 0.2  # over six standard deviations of a sketch's estimate


@check()
def no_copies_remain(job: Job[NearDedup], asset: Asset) -> str:
    """No two kept rows have the same text, and no training row has that of a withheld one."""
    rows = open_rows(job.workers, asset.folder)
    for pair in rows.table.select(*ORIGIN, *_HASH).ranged("text_hash").results(_equal_pair):
        if pair:
            raise CheckFailed(f"{rows.place(pair, 0)} and {rows.place(pair, 1)} are both kept, with the same text.")
    _require_none_equal(rows, rows.table.filter(is_training), rows.withheld, "a withheld row")
    return f"{len(rows):,} distinct texts."


@check()
def sampled_rows_are_distinct(job: Job[NearDedup], asset: Asset) -> str:
    """Of sampled kept documents, read again, no two have the same words."""
    seen: dict[str, str] = {}
    for place, row in _sample(job, asset, open_rows(job.workers, asset.folder)):
        if not row.conversation and len(row.wording.split()) > 5:
            if row.wording in seen:
                raise CheckFailed(f"{seen[row.wording]} and {place} are both kept, with the same words.")
            seen[row.wording] = place
    return f"{len(seen):,} documents."


@check()
def dropped_rows_are_similar(job: Job[NearDedup], asset: Asset) -> str:
    """Sampled dropped rows, read again, are about as like their match as `threshold` demands, in their replies too."""
    rows = input_rows(job, job.settings.sources)
    found = []
    for place, row, matches in _sampled_pairs(job, asset, rows, rows):
        # Release 0.1.0 did not compare replies, and what it built is judged by its own rule.
        measures = (jaccard, reply_jaccard) if asset.manifest.fingerprint.version > 1 else (jaccard,)
        found.append(max(min(measure(row, match) for measure in measures) for match in matches))
        if found[-1] < job.settings.threshold - ESTIMATE_ERROR:
            raise CheckFailed(f"{place}, but their similarity is {found[-1]:.2f}.")
    return f"{len(found):,} pairs; the least similarity is {min(found):.2f}." if found else "No pair to read."


@check()
def dropped_rows_overlap(job: Job[Decontaminate], asset: Asset) -> str:
    """Sampled dropped rows, read again, share an n-gram or a short prompt with the benchmark row that they name."""
    rows, benchmarks = input_rows(job, job.settings.sources), input_rows(job, job.settings.against)
    count = 0
    for place, row, matches in _sampled_pairs(job, asset, rows, benchmarks):
        if all(first_shared(row, match, job.settings.ngram) is None for match in matches):
            raise CheckFailed(f"{place}, but they share no {job.settings.ngram} words in a row.")
        count += 1
    return f"{count:,} pairs overlap." if count else "No pair to read."


@check()
def kept_rows_are_clean(job: Job[Decontaminate], asset: Asset) -> str:
    """No kept row has a benchmark row's text, and sampled kept rows share no n-gram with sampled benchmark rows."""
    rows, benchmarks = open_rows(job.workers, asset.folder), input_rows(job, job.settings.against)
    _require_none_equal(rows, rows.table, benchmarks.with_withheld, "a benchmark row")
    n, ours = job.settings.ngram, _sample(job, asset, rows)
    theirs = _sample(job, asset, replace(benchmarks, table=benchmarks.with_withheld))
    known = {gram: place for place, row in theirs for gram in row.ngrams(n, benchmark=True)}
    openings = {opening: place for place, row in theirs for opening in row.short_openings(n)}
    for place, row in ours:
        if gram := next((gram for gram in row.ngrams(n, benchmark=False) if gram in known), None):
            raise CheckFailed(f"{place} is kept, but overlaps {known[gram]}.")
        if quoted := next((opening for opening in openings if f" {opening} " in row.wording), None):
            raise CheckFailed(f"{place} is kept, but quotes {openings[quoted]}.")
    return f"{len(rows):,} rows compared by hash; {len(ours):,} with {len(theirs):,} benchmark rows word by word."


def _equal_pair(rows: Frame) -> Frame:
    """Two rows with the same text, or none."""
    hashes = np.sort(rows["text_hash"])
    for repeated in np.unique(hashes[1:][hashes[1:] == hashes[:-1]]):
        same = rows[rows["text_hash"] == repeated]
        if len(np.unique(same["text_hash_low"])) < len(same):
            return same[:2].loaded()
    return EMPTY


def _require_none_equal(rows: RowSet, among: Table, barred: Table, what: str) -> None:
    if barred.max_rows and (
        equal := among.select(*ORIGIN, *_HASH).join(barred.select(*_HASH), "text_hash", _equal).first()
    ):
        raise CheckFailed(f"{rows.place(equal)} is kept, but has the text of {what}.")


def _equal(rows: Frame, barred: Frame) -> Frame:
    found = first_equal(rows["text_hash"], barred["text_hash"])
    rows, barred = rows[found >= 0], barred[found[found >= 0]]
    return rows[rows["text_hash_low"] == barred["text_hash_low"]]


def _run_of(asset: Asset, count: int, length: int) -> range:
    """Neighbours are cheap to read, so a sample is a run, at a place drawn from the asset's hash."""
    start = int(asset.manifest.sha256[:12], 16) % max(1, count - length + 1)
    return range(start, min(start + length, count))


def _sample(job: Job[Any], asset: Asset, rows: RowSet) -> list[tuple[str, Said]]:
    """Each row with its place."""
    run = rows.table.take(np.array(_run_of(asset, len(rows), SPOT_ROWS), np.int64), *ROW)
    run = run[run["bytes"] <= np.int64(READABLE_BYTES)]
    run = run[np.cumsum(run["bytes"]) <= READABLE_BYTES]
    return [(rows.place(run, number), said) for number, said in enumerate(read_said(job, rows, run))]


def _sampled_pairs(job: Job[Any], asset: Asset, rows: RowSet, others: RowSet) -> Iterator[tuple[str, Said, list[Said]]]:
    """Some lines of dropped.parquet: a description, the row and its match.

    Two sources may read one file in different ways, so a match can be any of several texts.
    """
    with pq.ParquetFile(asset.folder / DROPPED) as file:
        if not file.metadata.num_rows:
            return
        group = file.read_row_group(_run_of(asset, file.num_row_groups, 1).start)
    lines = group.slice(_run_of(asset, len(group), SPOT_PAIRS).start, SPOT_PAIRS).to_pylist()
    ours, theirs = (
        _numbered(each, [line[key] for line in lines]) for each, key in ((rows, "row"), (others, "matched_row"))
    )
    places, own, matched = [], [], []
    for line in lines:
        place = f"{line['file']} row {line['row']} is dropped for {line['matched_file']} row {line['matched_row']}"
        row = _named(rows, ours, line["file"], line["row"], line["source"])[:1]
        matches = _named(others, theirs, line["matched_file"], line["matched_row"])
        if not len(row) or not len(matches):
            raise CheckFailed(f"{place}, but the inputs do not hold both.")
        if max(*row["bytes"], *matches["bytes"]) <= READABLE_BYTES:
            places.append(place)
            own.append(row)
            matched.append(matches)
    if places:
        texts = iter(read_said(job, others, Frame.concat(matched)))
        for place, said, matches in zip(places, read_said(job, rows, Frame.concat(own)), matched, strict=True):
            yield place, said, [next(texts) for _ in range(len(matches))]


def _numbered(rows: RowSet, numbers: list[int]) -> Frame:
    """The rows that have one of these numbers in their file."""
    return rows.with_withheld.filter(lambda frame: np.isin(frame["row"], numbers)).read()


def _named(rows: RowSet, among: Frame, name: str, row: int, source: str | None = None) -> Frame:
    files = [number for number, file in enumerate(rows.files) if file.name == name and source in (None, file.source)]
    return among[np.isin(among["row"], row) & np.isin(among["file"], files)]


NEAR_DEDUP = [
    rows_balance,
    held_out_rows_stay_barred,
    no_copies_remain,
    sampled_rows_are_distinct,
    dropped_rows_are_similar,
]
DECONTAMINATE = [rows_balance, held_out_rows_stay_barred, dropped_rows_overlap, kept_rows_are_clean]
