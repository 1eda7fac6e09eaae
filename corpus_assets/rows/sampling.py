"""A few rows, chosen so that they are quick to read again, and their texts."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from corpus_assets.core.arrays import Array, groups, scrambled
from corpus_assets.core.errors import InputChanged
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Table
from corpus_assets.rows.units import Locator, UnitTask, units_of
from corpus_assets.sources.reading import read_selection
from corpus_assets.sources.row_set import RowSet
from corpus_assets.sources.work_units import SMALL_BYTES

SPOT_BYTES = 200_000
SPOT_RANGES = 3
SPOT_POOL = 50_000  # rows of each source that the sample is drawn from
REREAD_BYTES = 4_000_000  # about how far into a range of a file its sampled rows lie


def spot_sample(rows: RowSet, candidates: Table, seed: int, count: int = 128) -> Frame:
    """Seeded rows for a check to reread: from a few ranges of every source's files, and little text in all."""
    sources = {name: number for number, name in enumerate(dict.fromkeys(file.source for file in rows.files))}
    source_of = rows.by_file(lambda file: sources[file.source])
    share = 1 + SPOT_POOL // max(1, len(candidates.partitions))

    def thinned(frame: Frame) -> Frame:
        return frame[np.concatenate([own[:: 1 + len(own) // share] for _, own in groups(source_of(frame))])]

    pool = candidates.map(thinned).read()
    pool = pool[np.argsort(scrambled(pool["text_hash"], seed), kind="stable")]
    choose = partial(_cheap_to_read, rows, max(1, count // max(1, len(sources))), SPOT_BYTES // max(1, len(sources)))
    return Frame.concat(choose(pool[members]) for _, members in groups(source_of(pool))).loaded()


def _cheap_to_read(rows: RowSet, count: int, size: int, pool: Frame) -> Frame:
    is_little = pool["bytes"].sum() <= SPOT_BYTES
    pool = pool[pool["bytes"] <= max(SPOT_BYTES // 8, pool["bytes"].min())]
    if len(pool) > count or not is_little:
        # Reading a range costs the same for one row as for many, so the rest lie in small files or near the first.
        ranges, is_small = Locator(rows.files).ranges(pool), rows.by_file(lambda file: file.bytes < SMALL_BYTES)
        pool = pool[is_small(pool) | np.isin(ranges, ranges[:SPOT_RANGES])][:count]
    return pool[: max(1, np.count_nonzero(np.cumsum(pool["bytes"], dtype=np.int64) <= size))]


def read_texts(job: Job[Any], rows: RowSet, some: Frame, *, with_preference: bool = False) -> list[str]:
    """The text of a few rows, for samples and checks. An earlier release may have read other text from a row."""
    table = Table.of(job.workers, some.select("file", "row", "bytes") | {"slot": np.arange(len(some))})
    units = units_of(job, rows, table)
    tasks = list(zip(units.tasks, units.group(table).frames(), strict=True))
    costs = [_rereading_cost(task) for task in units.tasks]
    texts = [""] * len(some)
    for slots, found in job.workers.map(partial(_texts_of, with_preference), tasks, label="sampling", costs=costs):
        for slot, text in zip(slots.tolist(), found, strict=True):
            texts[slot] = text
    for number, text in enumerate(() if with_preference else texts):  # With a preference, it is not what was hashed.
        seed = int(rows.files[some["file"][number]].content.columns.conversation)
        if xxhash.xxh3_128_intdigest(text.encode(), seed) >> 64 != int(some["text_hash"][number]):
            raise InputChanged(
                f"{rows.place(some, number)} no longer reads as it did when it was scanned. Build again."
            )
    return texts


def _rereading_cost(task: UnitTask) -> int:
    size = min(sum(piece.handle.bytes for piece in task.unit.pieces), REREAD_BYTES)
    return size * (5 if task.unit.columns.conversation else 1) + task.unit.opening_cost


def _texts_of(with_preference: bool, work: tuple[UnitTask, Frame]) -> tuple[Array, list[str]]:
    task, frame = work
    selection, inverse = task.selection(frame)
    batches = read_selection(replace(selection, with_preference=with_preference))
    texts = [text for _, batch in batches for text in batch.to_pylist()]
    return frame["slot"], [texts[at] for at in inverse.tolist()]
