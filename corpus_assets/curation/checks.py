"""Checks of curation assets. Those that read text recompute in plain Python what the build did on hashes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, positions_in
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.curation.examples import READABLE_BYTES
from corpus_assets.curation.settings import Decontaminate, NearDedup
from corpus_assets.curation.text.reference import Said, first_shared, jaccard, read_said, reply_jaccard
from corpus_assets.rows.checks import held_out_rows_stay_barred, rows_balance
from corpus_assets.rows.narrowing import with_withheld
from corpus_assets.sources.format import TRAIN, Rows, read_rows
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.selection import input_rows

SPOT_PAIRS = 16
SPOT_ROWS = 128
ESTIMATE_ERROR = 0.2  # over six standard deviations of a sketch's estimate


@check()
def no_copies_remain(_job: Job[NearDedup], asset: Asset) -> str:
    """No two kept rows have the same text, and no training row has that of a withheld one."""
    rows = read_rows(asset.folder)
    hashes = np.sort(rows.table["text_hash"])
    for repeated in np.unique(hashes[1:][hashes[1:] == hashes[:-1]]):
        same = np.flatnonzero(rows.table["text_hash"] == repeated)
        if len(np.unique(rows.table["text_hash_low"][same])) < len(same):
            raise CheckFailed(f"{rows.place(same[0])} and {rows.place(same[1])} are both kept, with the same text.")
    _require_none_equal(rows, rows.table["split"] == TRAIN, rows.withheld, "a withheld row")
    return f"{len(rows):,} distinct texts."


@check()
def sampled_rows_are_distinct(job: Job[NearDedup], asset: Asset) -> str:
    """Of sampled kept documents, read again, no two have the same words."""
    rows = read_rows(asset.folder)
    seen: dict[str, str] = {}
    for position, row in _sample(job, asset, rows).items():
        if not rows.files[rows.table["file"][position]].content.columns.conversation and len(row.wording.split()) > 5:
            if row.wording in seen:
                raise CheckFailed(f"{seen[row.wording]} and {rows.place(position)} are both kept, with the same words.")
            seen[row.wording] = rows.place(position)
    return f"{len(seen):,} documents."


@check()
def dropped_rows_are_similar(job: Job[NearDedup], asset: Asset) -> str:
    """Sampled dropped rows, read again, are about as like their match as `threshold` demands, in their replies too."""
    rows = with_withheld(input_rows(job, job.settings.sources)[0])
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
    rows, benchmarks = input_rows(job, job.settings.sources)[0], with_withheld(input_rows(job, job.settings.against)[0])
    count = 0
    for place, row, matches in _sampled_pairs(job, asset, rows, benchmarks):
        if all(first_shared(row, match, job.settings.ngram) is None for match in matches):
            raise CheckFailed(f"{place}, but they share no {job.settings.ngram} words in a row.")
        count += 1
    return f"{count:,} pairs overlap." if count else "No pair to read."


@check()
def kept_rows_are_clean(job: Job[Decontaminate], asset: Asset) -> str:
    """No kept row has a benchmark row's text, and sampled kept rows share no n-gram with sampled benchmark rows."""
    rows, benchmarks = read_rows(asset.folder), with_withheld(input_rows(job, job.settings.against)[0])
    _require_none_equal(rows, np.ones(len(rows), bool), benchmarks.table, "a benchmark row")
    n, ours, theirs = job.settings.ngram, _sample(job, asset, rows), _sample(job, asset, benchmarks)
    known = {gram: position for position, row in theirs.items() for gram in row.ngrams(n, benchmark=True)}
    openings = {opening: position for position, row in theirs.items() for opening in row.short_openings(n)}
    for position, row in ours.items():
        if gram := next((gram for gram in row.ngrams(n, benchmark=False) if gram in known), None):
            raise CheckFailed(f"{rows.place(position)} is kept, but overlaps {benchmarks.place(known[gram])}.")
        if quoted := next((opening for opening in openings if f" {opening} " in row.wording), None):
            raise CheckFailed(f"{rows.place(position)} is kept, but quotes {benchmarks.place(openings[quoted])}.")
    return f"{len(rows):,} rows compared by hash; {len(ours):,} with {len(theirs):,} benchmark rows word by word."


def _require_none_equal(rows: Rows, among: Array, barred: Array, what: str) -> None:
    found = positions_in(barred["text_hash"], rows.table["text_hash"])
    suspects = np.flatnonzero(among & (found >= 0))
    if len(equal := suspects[barred["text_hash_low"][found[suspects]] == rows.table["text_hash_low"][suspects]]):
        raise CheckFailed(f"{rows.place(equal[0])} is kept, but has the text of {what}.")


def _run_of(asset: Asset, count: int, length: int) -> range:
    """Neighbours are cheap to read, so a sample is a run, at a place drawn from the asset's hash."""
    start = int(asset.manifest.sha256[:12], 16) % max(1, count - length + 1)
    return range(start, min(start + length, count))


def _sample(job: Job[Any], asset: Asset, rows: Rows) -> dict[int, Said]:
    run = np.array(_run_of(asset, len(rows), SPOT_ROWS), np.int64)
    run = run[rows.table["bytes"][run] <= READABLE_BYTES]
    run = run[np.cumsum(rows.table["bytes"][run]) <= READABLE_BYTES]
    return dict(zip(run.tolist(), read_said(job, rows, run), strict=True))


def _sampled_pairs(job: Job[Any], asset: Asset, rows: Rows, others: Rows) -> Iterator[tuple[str, Said, list[Said]]]:
    """Some lines of dropped.parquet: a description, the row and its match.

    Two sources may read one file in different ways, so a match can be any of several texts.
    """
    with pq.ParquetFile(asset.folder / DROPPED) as file:
        if not file.metadata.num_rows:
            return
        group = file.read_row_group(_run_of(asset, file.num_row_groups, 1).start)
    places, own, matched = [], [], []
    for line in group.slice(_run_of(asset, len(group), SPOT_PAIRS).start, SPOT_PAIRS).to_pylist():
        place = f"{line['file']} row {line['row']} is dropped for {line['matched_file']} row {line['matched_row']}"
        row = _named(rows, line["file"], line["row"], line["source"])[:1]
        matches = _named(others, line["matched_file"], line["matched_row"])
        if not len(row) or not len(matches):
            raise CheckFailed(f"{place}, but the inputs do not hold both.")
        if max(*rows.table["bytes"][row], *others.table["bytes"][matches]) <= READABLE_BYTES:
            places.append(place)
            own.append(row)
            matched.append(matches)
    if places:
        texts = iter(read_said(job, others, np.concatenate(matched)))
        for place, said, matches in zip(places, read_said(job, rows, np.concatenate(own)), matched, strict=True):
            yield place, said, [next(texts) for _ in matches]


def _named(rows: Rows, name: str, row: int, source: str | None = None) -> Array:
    files = [number for number, file in enumerate(rows.files) if file.name == name and source in (None, file.source)]
    positions = np.flatnonzero(rows.table["row"] == row)
    return positions[np.isin(rows.table["file"][positions], files)]


NEAR_DEDUP = [
    rows_balance,
    held_out_rows_stay_barred,
    no_copies_remain,
    sampled_rows_are_distinct,
    dropped_rows_are_similar,
]
DECONTAMINATE = [rows_balance, held_out_rows_stay_barred, dropped_rows_overlap, kept_rows_are_clean]
