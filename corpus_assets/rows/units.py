"""Groups rows of a row table by the work unit in whose files they can be read again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from corpus_assets.core.arrays import Array, offsets_of, owners
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Shared, Table
from corpus_assets.sources.files.handles import handles_for
from corpus_assets.sources.format import SourceFile
from corpus_assets.sources.reading import FileRange, RowSelection, WorkUnit
from corpus_assets.sources.row_set import RowSet
from corpus_assets.sources.work_units import Member, plan_units


class Locator:
    """Where rows lie. The files' ranges are numbered through all files."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self._file_firsts = offsets_of([file.rows for file in files])
        self._range_firsts = offsets_of([count for file in files for _, _, count in file.pieces])
        # For each range, its work unit and the index there of its first row.
        self.places = np.zeros((len(self._range_firsts) - 1, 2), np.int64)

    def ranges(self, frame: Frame) -> Array:
        return owners(self._range_firsts, self._file_firsts[frame["file"]] + frame["row"])

    def located(self, frame: Frame) -> Frame:
        """With each row's `range` and its `index_in_range`, and its `unit` and its `index` there."""
        ranges = self.ranges(frame)
        within = self._file_firsts[frame["file"]] + frame["row"] - self._range_firsts[ranges]
        return frame | {
            "range": ranges,
            "index_in_range": within,
            "unit": lambda: self.places[ranges, 0],
            "index": lambda: (self.places[ranges, 1] + within).astype(np.uint32),
        }


class UnitTask(NamedTuple):
    unit: WorkUnit
    file: SourceFile  # one of its files, which agree in all that the work depends on
    bytes: int  # of the text of the rows that are wanted

    def selection(self, frame: Frame) -> tuple[RowSelection, Array]:
        """What to read for these rows, and where each stands in that. Two equal files are read once."""
        indices = frame["index"]
        if np.all(indices[1:] > indices[:-1]):
            return RowSelection(self.unit, indices), np.arange(len(indices))
        distinct, inverse = np.unique(indices, return_inverse=True)
        return RowSelection(self.unit, distinct), inverse

    def cost(self, slowness: int = 1) -> int:
        return self.bytes * slowness + self.unit.opening_cost


@dataclass(frozen=True)
class Units:
    tasks: list[UnitTask]
    locator: Shared[Locator]

    def group(self, table: Table) -> Table:
        """A partition for each task, whose rows also have their `index` in its work unit."""
        locator = self.locator

        def with_units(frame: Frame) -> Frame:
            return locator.value.located(frame).select(*frame.names, "unit", "index")

        return table.map(with_units).grouped(lambda frame: frame["unit"], len(self.tasks))


def units_of(
    job: Job[Any], rows: RowSet, table: Table, area: str = "", purpose: Callable[[SourceFile], str] = lambda _file: ""
) -> Units:
    """The work units that hold the table's rows.

    Work that is cached names its `area` of the cache, and gives in `purpose` all that it depends on beside the rows.
    """
    plain = table.share(Locator(rows.files))
    sizes = table.totals(lambda frame: plain.value.ranges(frame), lambda frame: frame["bytes"])
    ranges = [(file, number) for file in rows.files for number in range(len(file.pieces))]
    wanted = sorted(sizes)
    chosen = [ranges[number] for number in wanted]
    handles, members = handles_for(job, {file.name: file.content.sha256 for file, _ in chosen}), []
    for file, number in chosen:
        (start, stop, count), edits = file.pieces[number], file.edits[number] if file.edits else None
        file_range = FileRange(
            handles[file.name], file.content, start, stop, job.store.output / edits if edits else None
        )
        members.append(Member(file_range, count, purpose(file)))
    plan = plan_units(job, members, area)
    files, totals = {}, [0] * len(plan.units)
    for number, (unit, _) in zip(wanted, plan.places, strict=True):
        files[unit] = ranges[number][0]
        totals[unit] += sizes[number]
    plain.value.places[wanted] = np.array(plan.places, np.int64).reshape(-1, 2)
    tasks = [UnitTask(unit, files[number], totals[number]) for number, unit in enumerate(plan.units)]
    return Units(tasks, table.share(plain.value))  # It is shared anew, as workers have it without the places.
