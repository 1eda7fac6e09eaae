"""One function over batches of rows, on the workers, with each row's result cached by its file's content."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, string_buffers, to_arrow, to_numpy
from corpus_assets.core.cache import Cache, Entry, cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.rows.batch import Reading, RowBatch, RowError, read_row_batches
from corpus_assets.rows.columns import concatenated
from corpus_assets.sources.format import Rows, SourceFile
from corpus_assets.sources.parts import parts_of
from corpus_assets.sources.reading import RowSelection
from corpus_assets.sources.text.redaction import REDACTION_VERSION

AREA = "mapped"
_INDEX = " index"  # no column of a user's has this name, as the space around a name is ignored
BatchFunction = Callable[[RowBatch], pa.Table | Mapping[str, pa.Array]]


@dataclass(frozen=True)
class Mapped:
    """The results. They stay in the cache, and are read a unit of work at a time."""

    cache: Cache
    parts: list[tuple[RowSelection, Array, Array]]
    schemas: list[pa.Schema]
    bytes_read: int  # of the texts that had no result yet

    def tables(self) -> Iterator[tuple[Array, pa.Table]]:
        """Some of the positions that were mapped, by their place among them, and a row of results for each."""
        for part, slots, inverse in self.parts:
            table = _stored(self.cache.require(part.unit.key))
            found = np.searchsorted(to_numpy(table[_INDEX]), part.indices)[inverse]
            is_whole = np.array_equal(found, np.arange(len(table)))
            yield slots, (table if is_whole else table.take(to_arrow(found))).drop_columns(_INDEX)

    def table(self, without: Sequence[str] = ()) -> pa.Table:
        """All results in the order of the positions. It is for small ones, such as a few numbers a row."""
        slots, tables = zip(*((at, table.drop_columns(list(without))) for at, table in self.tables()), strict=True)
        # The parts stay mapped from the cache. `take` copies all that it is given, so it gets a column at a time.
        whole, order = concatenated(list(tables)), to_arrow(np.argsort(np.concatenate(slots)))
        return pa.table([column.combine_chunks().take(order) for column in whole.columns], whole.column_names)


def map_batches(
    job: Job[Any],
    rows: Rows,
    positions: Array,
    function: BatchFunction,
    *,
    version: object,
    label: str,
    columns: bool | Collection[str] = False,
    slowness: int = 1,
    in_this_process: bool = False,
) -> Mapped:
    """`function` gives a row of results for each row, and must look at no other row to do so. It is sent to workers.

    `version` is all that its results depend on beside the row. `slowness` compares it to tokenizing.
    """
    wanted = columns if isinstance(columns, bool) else sorted(columns)

    def reading_of(file: SourceFile) -> Reading:
        return Reading(wanted, not file.edits, file.redacted) if wanted else Reading()

    parts = parts_of(job, rows, positions, AREA, lambda file: cache_key(version, reading_of(file), REDACTION_VERSION))
    cache = job.cache(AREA, [])
    tasks = [(part, reading_of(rows.files[rows.table["file"][positions[slots[0]]]])) for part, slots, _ in parts]
    costs = [
        part.bytes // 30 if cache.path(part.unit.key).exists() else part.bytes * slowness + part.unit.opening_cost
        for part, _ in tasks
    ]
    work = partial(_map_part, cache, function)
    results = []
    if in_this_process:
        for number, task in enumerate(tasks):
            job.observer.progress(label, sum(costs[:number]), sum(costs))
            results.append(work(task))
    else:
        results = job.workers.map(work, tasks, label=label, costs=costs)
    for (_, slots, inverse), (part, _), result in zip(parts, tasks, results, strict=True):
        if isinstance(result, RowError):
            slot = slots[part.indices[inverse] == result.position][0]
            raise CorpusError(f"{rows.place(positions[slot])}: {result.message}")
    done = [result for result in results if not isinstance(result, RowError)]
    return Mapped(cache, parts, [schema for schema, _ in done], sum(size for _, size in done))


def _stored(entry: Entry) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(entry.payload)).read_all()


def _map_part(
    cache: Cache, function: BatchFunction, task: tuple[RowSelection, Reading]
) -> tuple[pa.Schema, int] | RowError:
    """Only the rows that have no result yet are read."""
    part, reading = task
    tables = [_stored(entry)] if (entry := cache.get(part.unit.key)) else []
    missing = np.setdiff1d(part.indices, to_numpy(tables[0][_INDEX]), assume_unique=True) if tables else part.indices
    size = 0
    for indices, batch in read_row_batches(replace(part, indices=missing), reading) if len(missing) else ():
        try:
            results = function(batch)
        except RowError as error:
            return RowError(int(indices[error.position]), error.message)
        named = (
            dict(zip(results.column_names, results.columns, strict=True)) if isinstance(results, pa.Table) else results
        )
        tables.append(pa.table({_INDEX: to_arrow(indices), **named}))
        size += len(string_buffers(batch.texts)[1])
    table = concatenated(tables)
    if len(missing):
        table = table.take(to_arrow(np.argsort(to_numpy(table[_INDEX])))) if entry else table
        with cache.create(part.unit.key) as writer:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as stream:
                stream.write_table(table)
            writer.write(memoryview(sink.getvalue()))
    return table.schema.remove(0), size
