"""One function over batches of rows, on the workers, with each row's result cached by its file's content."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, groups, string_buffers, to_arrow
from corpus_assets.core.cache import Cache, cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Shared, Table
from corpus_assets.rows.batch import Reading, RowBatch, RowError, read_row_batches
from corpus_assets.rows.columns import concatenated
from corpus_assets.rows.results import ItemFile, Results, write_batch
from corpus_assets.rows.units import Locator, UnitTask, units_of
from corpus_assets.sources.format import SourceFile
from corpus_assets.sources.row_set import RowSet
from corpus_assets.sources.text.redaction import REDACTION_VERSION

BatchFunction = Callable[[RowBatch], pa.Table | Mapping[str, pa.Array]]
LAYOUT_VERSION = 2  # of the cache's entries


class _Entry(NamedTuple):
    file: ItemFile
    ends: list[int]  # of its batches

    def results(self, indices: Array) -> Results:
        return Results(self.file.read(), self.ends, indices)


class _Done(NamedTuple):
    entry: _Entry
    schemas: list[pa.Schema]
    bytes_read: int
    work: Counter[str]


@dataclass(frozen=True)
class Lookup:
    """Gives the results of any rows that were mapped. It can be sent to workers."""

    locator: Shared[Locator]
    entries: Shared[list[_Entry]]

    def __call__(self, frame: Frame, names: Collection[str] | None = None) -> pa.Table:
        """With `names`, only those of its columns."""
        located = self.locator.value.located(frame)
        by_unit = list(groups(located["unit"]))
        tables = [self.entries.value[unit].results(located["index"][own]).table(names) for unit, own in by_unit]
        whole, slots = concatenated(tables), np.concatenate([own for _, own in by_unit])
        return whole.take(to_arrow(np.argsort(slots))) if np.any(slots[1:] < slots[:-1]) else whole


@dataclass(frozen=True)
class Mapped:
    """The results, which stay in the cache."""

    rows: Table  # a partition for each work unit, whose number is the column `unit`
    tasks: list[UnitTask]
    lookup: Lookup
    schemas: list[pa.Schema]
    bytes_read: int  # of the texts that had no result yet

    @property
    def files(self) -> list[ItemFile]:
        return [entry.file for entry in self.lookup.entries.value]

    def table(self, function: Callable[[Frame, Results], Frame]) -> Table:
        """`function` of each work unit's rows and their results."""
        entries = self.lookup.entries.value
        return self.rows.zip(entries, lambda frame, entry: function(frame, entry.results(frame["index"])))


def map_batches(
    job: Job[Any],
    rows: RowSet,
    table: Table,
    function: BatchFunction,
    *,
    version: object,
    label: str,
    area: str = "mapped",
    columns: bool | Collection[str] = False,
    with_preference: bool = False,
    slowness: int = 1,
    in_this_process: bool = False,
) -> Mapped:
    """`function` gives a row of results for each row of the table, and must look at no other row to do so.

    `version` is all that its results depend on beside the row, or a function that gives that for a file.
    `slowness` compares it to tokenizing.
    """
    wanted = columns if isinstance(columns, bool) else sorted(columns)

    def reading_of(file: SourceFile) -> Reading:
        return Reading(wanted, not file.edits, file.redacted) if wanted else Reading()

    def purpose(file: SourceFile) -> str:
        own = version(file) if callable(version) else version
        return cache_key(LAYOUT_VERSION, own, reading_of(file), with_preference, wanted and REDACTION_VERSION)

    units, cache = units_of(job, rows, table, area, purpose), job.cache(area, [])
    grouped = units.group(table)
    tasks = [
        (task, each.read, reading_of(task.file)) for task, each in zip(units.tasks, grouped.partitions, strict=True)
    ]
    costs = [task.bytes // 30 if cache.path(task.unit.key).exists() else task.cost(slowness) for task in units.tasks]
    work, done = partial(_map_unit, cache, job.workers.run_scratch, function, with_preference), []
    run = job.workers.in_this_process if in_this_process else job.workers.in_order
    for result in run(work, tasks, label=label, costs=costs):
        if isinstance(result, _Failed):
            raise CorpusError(f"{rows.place(result.row)}: {result.message}")
        job.work.update(result.work)
        done.append(result)
    lookup = Lookup(units.locator, table.share([each.entry for each in done]))
    schemas = [schema for each in done for schema in each.schemas]
    return Mapped(grouped, units.tasks, lookup, list(dict.fromkeys(schemas)), sum(each.bytes_read for each in done))


class _Failed(NamedTuple):
    row: Frame
    message: str


def _map_unit(
    cache: Cache,
    parsed: Path,
    function: BatchFunction,
    with_preference: bool,
    work: tuple[UnitTask, Callable[[], Frame], Reading],
) -> _Done | _Failed:
    """Only the rows that have no result yet are read."""
    task, read, reading = work
    frame, path = read(), str(cache.path(task.unit.key))
    selection, schemas = replace(task.selection(frame)[0], with_preference=with_preference), []
    if old := cache.get(task.unit.key):
        known = Results(old.payload, old.meta, selection.indices)
        selection = replace(selection, indices=selection.indices[~np.isin(selection.indices, known.stored)])
        schemas = known.schemas
        if not len(selection.indices):
            return _Done(_Entry(ItemFile(path, old.checksum), old.meta), schemas, 0, Counter())
    size, counts = 0, Counter[str]()
    try:
        with cache.create(task.unit.key) as entry:
            if old:
                entry.write(old.payload)
                entry.meta = old.meta
            for indices, batch in read_row_batches(selection, reading, parsed):
                found = function(replace(batch, allows_special_tokens=task.file.allow_special_tokens, work=counts))
                named = (
                    dict(zip(found.column_names, found.columns, strict=True)) if isinstance(found, pa.Table) else found
                )
                write_batch(entry, indices, named)
                schemas.append(pa.schema([(name, column.type) for name, column in named.items()]))
                size += len(string_buffers(batch.texts)[1])
    except RowError as error:
        return _Failed(frame[frame["index"] == indices[error.position]][:1].select("file", "row"), error.message)
    return _Done(_Entry(ItemFile(path, entry.checksum), entry.meta), list(dict.fromkeys(schemas)), size, counts)
