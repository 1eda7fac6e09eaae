"""The export of rows. Workers spill what they read; once every column's type is known, they write the files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, to_arrow, to_numpy
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.exports.settings import RowExport
from corpus_assets.rows.batch import Reading, read_row_batches
from corpus_assets.rows.columns import as_values, common_schema, concatenated, conformed
from corpus_assets.sources.build import row_stats
from corpus_assets.sources.format import SPLITS, RowFinder, Rows, origin_columns, read_files
from corpus_assets.sources.ledger import DROPPED, DropLedger
from corpus_assets.sources.parts import parts_of
from corpus_assets.sources.reading import RowSelection
from corpus_assets.sources.selection import drop_duplicates_and_leaks, input_rows

FILE_BYTES = 128_000_000  # of text
_SPLIT = " split"


@dataclass(frozen=True)
class _Spill:
    part: RowSelection
    reading: Reading
    order: Array  # for each row to write, its place in the part
    added: pa.Table  # its origin, its split and any reason
    path: Path


def exported_rows(job: Job[RowExport]) -> tuple[Rows, pa.Table | None]:
    """The rows on offer and, if they are those that the input dropped, their lines in its dropped.parquet."""
    source = job.input(job.settings.input)
    if not job.settings.dropped:
        return input_rows(job, [source.name])[0], None
    upstream = replace(job, input_hashes=source.manifest.inputs)
    rows = input_rows(upstream, source.manifest.fingerprint.settings["sources"])[0]
    with pq.ParquetFile(source.folder / DROPPED) as file:
        lines = file.read().combine_chunks()
    positions = RowFinder(rows).positions(lines.to_batches()[0]) if len(lines) else np.empty(0, np.int64)
    # The input's own entries, so that a row which it dropped after redacting it is written as redacted.
    return replace(rows, files=read_files(source.folder), table=rows.table[positions]), lines


def build(job: Job[RowExport], folder: Path) -> Stats:
    rows, lines = exported_rows(job)
    ledger = DropLedger(rows)
    if lines is None:
        drop_duplicates_and_leaks(job, ledger)
    positions = np.flatnonzero(ledger.kept)
    if (
        len({rows.files[number].content.columns.conversation for number in np.unique(rows.table["file"][positions])})
        > 1
    ):
        raise CorpusError(
            f"{job.settings.input} holds documents and conversations, which one table cannot. Export each by itself."
        )
    with job.store.staging() as scratch:
        spills = list(_spills(job, rows, positions, lines, scratch))
        costs = [spill.part.bytes + spill.part.unit.opening_cost for spill in spills]
        schema = common_schema(job.workers.map(_spill, spills, label="reading", costs=costs))
        files = list(_files(folder, job.settings.format, spills))
        tasks = [(path, split, [spill.path for spill in own]) for path, split, own in files]
        costs = [sum(spill.part.bytes for spill in own) // (10 if split else 1) for _, split, own in files]
        job.workers.map(partial(_write, schema), tasks, label="writing", costs=costs)
    return ledger.write(folder) | row_stats(rows.table[positions]) | {"format": job.settings.format}


def _spills(
    job: Job[RowExport], rows: Rows, positions: Array, lines: pa.Table | None, scratch: Path
) -> Iterator[_Spill]:
    parts = parts_of(job, rows, positions, purpose=lambda file: str(file.redacted))
    for number, (part, slots, inverse) in enumerate(parts):
        own = rows.table[positions[slots]]
        added = origin_columns(rows.files, own["file"], own["row"]) | {_SPLIT: to_arrow(own["split"])}
        if lines is not None:
            reasons = lines.drop_columns(["source", "file", "row"]).take(to_arrow(positions[slots]))
            added |= dict(zip(reasons.column_names, reasons.columns, strict=True))
        reading = Reading(columns=True, consumed=False, redacted=rows.files[own["file"][0]].redacted)
        yield _Spill(part, reading, inverse, pa.table(added), scratch / str(number))


def _spill(spill: _Spill) -> pa.Schema:
    table = concatenated([batch.table() for _, batch in read_row_batches(spill.part, spill.reading)])
    if not np.array_equal(spill.order, np.arange(len(table))):
        table = table.take(to_arrow(spill.order))
    names, taken = [], {*spill.added.column_names}
    for name in table.column_names:
        while name in taken:
            name = f"original_{name}"
        names.append(name)
        taken.add(name)
    table = pa.table([*table.columns, *spill.added.columns], [*names, *spill.added.column_names])
    with pa.ipc.new_stream(str(spill.path), table.schema) as stream:
        stream.write_table(table)
    return table.drop_columns(_SPLIT).schema


def _files(folder: Path, ending: str, spills: list[_Spill]) -> Iterator[tuple[Path, int, list[_Spill]]]:
    for split, name in enumerate(SPLITS):
        batches: list[list[_Spill]] = []
        size = float(FILE_BYTES)
        for spill in spills:
            if share := np.mean(to_numpy(spill.added[_SPLIT]) == split):
                if size >= FILE_BYTES:
                    batches.append([])
                    size = 0
                batches[-1].append(spill)
                size += float(share) * spill.part.bytes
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
