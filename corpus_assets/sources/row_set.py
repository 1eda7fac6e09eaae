"""The rows of one or more assets, as tables that stay on disk."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, offsets_of, to_numpy
from corpus_assets.core.parallel.workers import Workers
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Shared, Table
from corpus_assets.sources.format import ROW, ROWS, TRAIN, WITHHELD, SourceFile, read_index

ORIGIN = ("position", "file", "row")  # the columns by which the ledger knows a row


@dataclass(frozen=True)
class RowSet:
    """Both tables have the columns of ROW, and `input`, which says which of several assets a row came from.

    `position` counts the rows of `table` from 0, and goes on through `withheld`.
    """

    files: list[SourceFile]
    table: Table
    withheld: Table  # held-out rows that were dropped, whose text and key still bar training
    kinds: dict[int, str]

    @staticmethod
    def of(files: list[SourceFile], table: Table, withheld: Table | None = None, kinds: Any = None) -> RowSet:
        """It numbers the rows."""
        withheld = (withheld or Table(table.workers, [])).numbered("position", table.max_rows)
        return RowSet(files, table.numbered("position"), withheld, kinds or {})

    def __len__(self) -> int:
        return self.table.max_rows

    @property
    def with_withheld(self) -> Table:
        return self.table + self.withheld

    @property
    def held_out(self) -> Table:
        """All rows that bar their text and key from training."""
        return self.table.filter(is_held_out) + self.withheld

    def place(self, some: Frame, number: int = 0) -> str:
        """Where one of these rows is, for a message."""
        return f"{self.files[some['file'][number]].name} row {some['row'][number]}"

    def by_file(self, value: Callable[[SourceFile], object]) -> Callable[[Frame], Array]:
        """A function for the workers, which gives each row the value of its file."""
        values = self.table.share(np.array([value(file) for file in self.files]))
        return lambda frame: values.value[frame["file"]]

    def count_by_source(self, table: Table) -> dict[str, int]:
        """How many of these rows each original source has."""
        counts = dict.fromkeys((file.source for file in self.files), 0)
        for number, count in table.totals(lambda frame: frame["file"]).items():
            counts[self.files[number].source] += count
        return counts

    @cached_property
    def origins(self) -> Shared[Origins]:
        return self.table.share(Origins(self.files))

    def find(self, named: Table) -> Table:
        """Joins a table that names rows by `source`, `file` and `row` with those rows, in no particular order.

        Where there is no such row, `position` is -1. Of a row that two inputs offer, the first is found.
        """
        origins = self.origins
        wanted = named.map(
            lambda frame: (
                frame.select(*(name for name in frame.names if name not in ("source", "file", "row")))
                | {"origin": origins.value.named(frame)}
            )
        )
        offered = self.table.assign(origin=lambda frame: origins.value.of(frame))
        return wanted.join(offered, "origin", _with_rows, origins.value.limit)


def is_training(frame: Frame) -> Array:
    return frame["split"] == TRAIN


def is_held_out(frame: Frame) -> Array:
    return frame["split"] != TRAIN


class Origins:
    """A number for every row of every file. A file that is offered both rewritten and as it was counts once."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self._numbers = {(file.source, file.name): number for number, file in enumerate(files)}
        self._sizes = np.array([file.rows for file in files] + [0], np.int64)  # The last stands for unknown files.
        firsts = offsets_of(self._sizes)
        self._firsts = firsts[[self._numbers[file.source, file.name] for file in files] + [len(files)]]
        self.limit = int(firsts[-1]) + 1  # No row has the last number.

    def of(self, frame: Frame) -> Array:
        return self._firsts[frame["file"]] + frame["row"]

    def named(self, frame: Frame) -> Array:
        """Of rows whose `source` and `file` are text."""
        source, name = (_encoded(frame.column(column)) for column in ("source", "file"))
        sources, names = source.dictionary.to_pylist(), name.dictionary.to_pylist()
        codes = to_numpy(source.indices).astype(np.int64) * len(names) + to_numpy(name.indices)
        present = np.flatnonzero(np.bincount(codes))
        files = np.zeros(present[-1] + 1, np.int64)
        files[present] = [
            self._numbers.get((sources[code // len(names)], names[code % len(names)]), -1) for code in present.tolist()
        ]
        file, row = files[codes], frame["row"]
        return np.where((row >= 0) & (row < self._sizes[file]), self._firsts[file] + row, self.limit - 1)


def _encoded(column: pa.Array) -> pa.DictionaryArray:
    return column if pa.types.is_dictionary(column.type) else column.dictionary_encode()


def _with_rows(wanted: Frame, offered: Frame) -> Frame:
    if not len(offered):
        blank = {name: np.zeros(len(wanted), dtype) for name, dtype in (ROW | {"input": np.uint16}).items()}
        return wanted | blank | {"position": np.full(len(wanted), -1)}
    wanted, order = wanted[np.argsort(wanted["origin"])], np.argsort(offered["origin"], kind="stable")
    nearest = np.minimum(np.searchsorted(offered["origin"][order], wanted["origin"]), len(order) - 1)
    found = offered[order[nearest]]
    columns = {name: partial(found.column, name) for name in (*ROW, "input")}
    return wanted | columns | {"position": np.where(found["origin"] == wanted["origin"], found["position"], -1)}


def input_rows(job: Job[Any], names: Sequence[str]) -> RowSet:
    """The rows of these inputs, one after another."""
    return joined_rows(job.workers, [open_rows(job.workers, job.input(name).folder) for name in names])


def rows_behind(job: Job[Any], name: str) -> RowSet:
    """The rows of an input's own `sources`."""
    manifest = job.input(name).manifest
    return input_rows(replace(job, input_hashes=manifest.inputs), manifest.fingerprint.settings["sources"])


def open_rows(workers: Workers, folder: Path) -> RowSet:
    index = read_index(folder)
    table, withheld = (Table.of_parquet(workers, folder / name).map(_as_rows) for name in (ROWS, WITHHELD))
    return RowSet.of(index.files, table, withheld, index.kinds)


def _as_rows(frame: Frame) -> Frame:
    """The file has no column for flags where no row has any."""
    absent = {name: dtype for name, dtype in (ROW | {"input": np.uint16}).items() if name not in frame}
    zeros = {name: partial(np.zeros, len(frame), dtype) for name, dtype in absent.items()}
    return (frame | zeros).select(*ROW, "input")


def joined_rows(workers: Workers, parts: Sequence[RowSet], inputs: Sequence[int] = ()) -> RowSet:
    """One after another. Each part's rows get its number among the parts, or its entry of `inputs`, as `input`."""
    numbers: dict[object, int] = {}
    files: list[SourceFile] = []
    table = withheld = Table(workers, [])
    for part, input_number in zip(parts, inputs or range(len(parts)), strict=True):
        for file in part.files:
            if numbers.setdefault(_identity(file), len(files)) == len(files):
                files.append(file)
        file_numbers = table.share(np.array([numbers[_identity(file)] for file in part.files], np.int32))
        renumber = partial(_renumbered, file_numbers, input_number)
        table, withheld = table + part.table.map(renumber), withheld + part.withheld.map(renumber)
    return RowSet.of(files, table, withheld, {code: label for part in parts for code, label in part.kinds.items()})


def _identity(file: SourceFile) -> object:
    return file.source, file.name, file.edits, file.redacted


def _renumbered(file_numbers: Shared[Array], input_number: int, frame: Frame) -> Frame:
    return frame | {
        "file": lambda: file_numbers.value[frame["file"]],
        "input": partial(np.full, len(frame), input_number, np.uint16),
    }
