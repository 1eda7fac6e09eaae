"""The export of rows. Workers spill what they read; once every column's type is known, they write the files."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, groups, offsets_of, owners, to_arrow, to_numpy
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.core.tables import Partition, Shared, Table
from corpus_assets.exports.settings import RowExport
from corpus_assets.rows.batch import Reading, read_row_batches
from corpus_assets.rows.columns import as_values, common_schema, concatenated, conformed
from corpus_assets.rows.holdout import drop_duplicates_and_leaks
from corpus_assets.rows.units import UnitTask, units_of
from corpus_assets.sources.format import SPLITS, SourceFile, origin_columns, read_files
from corpus_assets.sources.ledger import DROPPED, DropLedger
from corpus_assets.sources.row_set import RowSet, input_rows, rows_behind

FILE_BYTES = 128_000_000  # of text
_SPLIT = " split"


class _Spill(NamedTuple):
    path: Path
    schema: pa.Schema
    bytes_by_split: list[float]


def exported_rows(job: Job[RowExport]) -> RowSet:
    """The rows on offer. If they are those that the input dropped, `position` is the line in its dropped.parquet."""
    source = job.input(job.settings.input)
    if not job.settings.dropped:
        return input_rows(job, [source.name])
    lines = Table.of_parquet(job.workers, source.folder / DROPPED).select("source", "file", "row", "number")
    found = rows_behind(job, source.name).find(lines).sorted("number", lines.max_rows + 1)
    # The input's own entries, so that a row which it dropped after redacting it is written as redacted.
    return RowSet.of(read_files(source.folder), found)


def build(job: Job[RowExport], folder: Path) -> Stats:
    ledger = DropLedger(rows := exported_rows(job))
    if not job.settings.dropped:
        drop_duplicates_and_leaks(job, ledger)
    kept = ledger.kept
    if len(kept.totals(rows.by_file(lambda file: file.content.columns.conversation))) > 1:
        raise CorpusError(
            f"{job.settings.input} holds documents and conversations, which one table cannot. Export each by itself."
        )
    with job.store.staging() as scratch:
        units = units_of(job, rows, kept, purpose=lambda file: str(file.redacted))
        dropped = job.input(job.settings.input).folder / DROPPED if job.settings.dropped else None
        spill = partial(_spill, kept.share(rows.files), dropped, scratch)
        tasks = list(zip(units.tasks, units.group(kept).partitions, strict=True))
        spills = job.workers.map(spill, tasks, label="reading", costs=[task.cost() for task in units.tasks])
        files = list(_files(folder, job.settings.format, spills))
        costs = [int(sum(spill.bytes_by_split[split] for spill in own)) for _, split, own in files]
        write = partial(_write, common_schema(spill.schema for spill in spills))
        job.workers.map(
            write,
            [(path, split, [each.path for each in own]) for path, split, own in files],
            label="writing",
            costs=costs,
        )
    counts = kept.totals(lambda frame: frame["split"])
    return ledger.write(folder) | {
        "splits": {name: counts[split] for split, name in enumerate(SPLITS)},
        "text_bytes": sum(task.bytes for task in units.tasks),
        "format": job.settings.format,
    }


def _reasons(dropped: Path, lines: Array) -> dict[str, pa.ChunkedArray]:
    """What dropped.parquet says on these lines, which ascend, beside their origin."""
    with pq.ParquetFile(dropped) as file:
        names = [name for name in file.schema_arrow.names if name not in ("source", "file", "row")]
        firsts = offsets_of([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
        table = pa.concat_tables(
            file.read_row_group(group, names).take(to_arrow(lines[own] - firsts[group]))
            for group, own in groups(owners(firsts, lines))
        )
    return dict(zip(names, table.columns, strict=True))


def _spill(
    files: Shared[list[SourceFile]], dropped: Path | None, scratch: Path, work: tuple[UnitTask, Partition]
) -> _Spill:
    task, rows = work[0], work[1].read()
    selection, order = task.selection(rows)
    reading = Reading(columns=True, consumed=False, redacted=task.file.redacted)
    table = concatenated([batch.table() for _, batch in read_row_batches(selection, reading)])
    if not np.array_equal(order, np.arange(len(table))):
        table = table.take(to_arrow(order))
    numbers, own_numbers = np.unique(rows["file"], return_inverse=True)
    added = origin_columns([files.value[number] for number in numbers], own_numbers, rows["row"])
    added |= {_SPLIT: to_arrow(rows["split"])} | (_reasons(dropped, rows["position"]) if dropped else {})
    names, taken = [], set(added)
    for name in table.column_names:
        while name in taken:
            name = f"original_{name}"
        names.append(name)
        taken.add(name)
    table, path = pa.table([*table.columns, *added.values()], [*names, *added]), scratch / task.unit.key
    with pa.ipc.new_stream(str(path), table.schema) as stream:
        stream.write_table(table)
    shares = np.bincount(rows["split"], minlength=len(SPLITS)) / len(rows)
    return _Spill(path, table.drop_columns(_SPLIT).schema, (shares * task.bytes).tolist())


def _files(folder: Path, ending: str, spills: list[_Spill]) -> Iterator[tuple[Path, int, list[_Spill]]]:
    for split, name in enumerate(SPLITS):
        batches: list[list[_Spill]] = []
        size = float(FILE_BYTES)
        for spill in spills:
            if spill.bytes_by_split[split]:
                if size >= FILE_BYTES:
                    batches.append([])
                    size = 0
                batches[-1].append(spill)
                size += spill.bytes_by_split[split]
        yield from ((folder / f"{name}-{number:05}.{ending}", split, own) for number, own in enumerate(batches))


def _write(schema: pa.Schema, task: tuple[Path, int, list[Path]]) -> None:
    path, split, spills = task
    tables = (pa.ipc.open_stream(pa.memory_map(str(spill))).read_all() for spill in spills)
    tables = (conformed(table.filter(to_arrow(to_numpy(table[_SPLIT]) == split)), schema) for table in tables)
    if path.suffix == ".parquet":
        with pq.ParquetWriter(path, schema, use_dictionary=["source", "file"], write_statistics=False) as writer:
            for table in tables:
                writer.write_table(table)
        return
    with open(path, "wb") as file:
        for batch in (batch for table in tables for batch in table.to_batches(1000)):
            rows = zip(*map(as_values, batch.columns), strict=True)
            file.write(
                msgspec.json.Encoder(enc_hook=str).encode_lines(
                    [dict(zip(schema.names, row, strict=True)) for row in rows]
                )
            )


STAGE = Stage(version=1, build=build, has_outside_readers=True)
