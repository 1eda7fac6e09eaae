"""A source's files once they are scanned: the summaries are in memory, and the rows stay in the cache."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, offsets_of, ranges
from corpus_assets.core.cache import Cache
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Partition, Table
from corpus_assets.sources.format import SPLITS, TRAIN
from corpus_assets.sources.parsed import worth_keeping
from corpus_assets.sources.reading import FileRange
from corpus_assets.sources.scan import SCANNED, Scanned, Summary, scan
from corpus_assets.sources.settings import Source
from corpus_assets.sources.splits import assign_splits
from corpus_assets.sources.work_units import Member, plan_units

ScannedFile = list[tuple[FileRange, Summary]]


class _Run(NamedTuple):
    """The rows of one range of a file."""

    first_index: int  # in the cache's entry
    rows: int
    file: int
    first_row: int
    split: int  # the one that the file's name declares, or else train


@dataclass(frozen=True)
class ScannedFiles:
    files: list[ScannedFile]
    places: list[tuple[str, int]]  # for each range, its entry in the cache and its first index there

    def table(self, job: Job[Source], declared: dict[str, int]) -> Table:
        """Every row, with the columns of ROW, its `verdict` and a bad row's `message`."""
        by_entry: list[tuple[str, list[_Run]]] = []
        places = iter(self.places)
        for number, file in enumerate(self.files):
            split, firsts = (
                declared.get(file[0][0].handle.name, TRAIN),
                accumulate((s.rows for _, s in file), initial=0),
            )
            for (_, summary), first_row, (key, index) in zip(file, firsts, places, strict=False):
                if not by_entry or by_entry[-1][0] != key:
                    by_entry.append((key, []))
                by_entry[-1][1].append(_Run(index, summary.rows, number, first_row, split))
        read = partial(_read_rows, job.cache("rows", []), job.settings)
        partitions = (Partition(partial(read, key, runs), sum(run.rows for run in runs)) for key, runs in by_entry)
        return Table(job.workers, partitions)


def scan_files(job: Job[Source], surveyed: list[list[FileRange]]) -> ScannedFiles:
    members = [Member(file_range, 1, "") for file in surveyed for file_range in file]
    plan, entries = plan_units(job, members, "rows"), job.cache("rows", [])
    counts = {file[0].handle.name: len(file) for file in surveyed}
    costs, new = [], {}
    for unit in plan.units:
        size = sum(piece.handle.bytes // counts[piece.handle.name] for piece in unit.pieces)
        slowness = 4 if unit.pieces[0].content.compression else 1
        is_new = not entries.path(unit.key).exists()
        job.work["bytes_scanned"] += size if is_new else 0
        if is_new:
            new[unit.key] = unit, size * slowness
        costs.append(size * slowness + unit.opening_cost if is_new else 0)
    kept = worth_keeping(job, new)
    tasks = [partial(scan, entries, unit, job.workers.run_scratch if unit.key in kept else None) for unit in plan.units]
    summaries = job.workers.run(tasks, label="scanning", costs=costs)
    firsts = [offsets_of([summary.rows for summary in own]).tolist() for own in summaries]
    in_order = (summaries[unit][slot] for unit, slot in plan.places)
    return ScannedFiles(
        [[(file_range, next(in_order)) for file_range in file] for file in surveyed],
        [(plan.units[unit].key, firsts[unit][slot]) for unit, slot in plan.places],
    )


def _read_rows(entries: Cache, settings: Source, key: str, runs: list[_Run]) -> Frame:
    entry = entries.require(key)
    first_indices, counts, files, first_rows, splits = np.array(runs, np.int64).T
    stored, indices = np.frombuffer(entry.payload, SCANNED), cache(partial(ranges, first_indices, counts))
    is_whole = np.array_equal(first_indices, offsets_of(counts)[:-1]) and counts.sum() == len(stored)
    scanned = stored if is_whole else stored.take(indices())

    def messages() -> pa.Array:
        found = msgspec.convert(entry.meta, Scanned).messages
        return pa.array(map(found.get, indices().tolist()), pa.string())

    def assigned_splits() -> Array:
        if settings.split:
            return np.full(len(scanned), SPLITS.index(settings.split), np.uint8)
        # Where both a row and its file's name hold it out, test comes before validation.
        own = np.maximum(scanned["split"], np.repeat(splits.astype(np.uint8), counts))
        by_hash = assign_splits(scanned["key_hash"], scanned["bucket"], settings.validation, settings.test)
        return np.where(own == TRAIN, by_hash, own)

    return Frame({name: scanned[name] for name in SCANNED.names or ()}) | {
        "file": partial(np.repeat, files.astype(np.int32), counts),
        "row": partial(ranges, first_rows, counts),
        "split": assigned_splits,
        "message": messages,
    }
