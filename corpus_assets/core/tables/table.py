"""A table as a list of partitions, and the queries on it.

`map`, `filter` and their like only describe work. It is done, on the workers, by the methods that return results or
move rows between partitions. The functions given are sent to workers, so they must not refer to a job. None is called
on a frame with no rows. Every method keeps the order of rows as far as it can, so results never depend on the workers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from corpus_assets.core.arrays import Array, groups, offsets_of, order_of, owners
from corpus_assets.core.parallel.workers import Workers
from corpus_assets.core.tables.frame import EMPTY, Frame
from corpus_assets.core.tables.parquet import parquet_parts
from corpus_assets.core.tables.scratch import Scratch, Shared, Stored

T = TypeVar("T")
Result = TypeVar("Result")
Values = Callable[[Frame], Array]  # a value for each row

PARTITION_ROWS = 1 << 18  # of a table as it is first read
BUCKET_ROWS = 1 << 20  # that a worker sorts or joins at once, in about 200 MB
FEW_ROWS = 1 << 16  # a table of this size is not worth a task
ROW_COST = 10  # a pass over a row takes as long as tokenizing this many bytes
ANY_HASH = 2**64  # the limit of a column of hashes


@dataclass(frozen=True)
class Partition:
    read: Callable[[], Frame]
    rows: int  # before any filter
    extra_cost: int = 0  # of the work that reading it does, beyond a pass over the rows

    @property
    def cost(self) -> int:
        return self.rows * ROW_COST + self.extra_cost


class Table:
    def __init__(self, workers: Workers, partitions: Iterable[Partition], ranged_by: object = None) -> None:
        self.workers, self.partitions = workers, list(partitions)
        self._ranged_by = ranged_by  # set where each partition holds one range of a column's values

    def __getstate__(self) -> dict[str, Any]:
        """A worker can go through a table's `frames` and `take` from it, but starts no tasks."""
        return {"partitions": self.partitions}

    @staticmethod
    def of(workers: Workers, frame: Frame) -> Table:
        parts = (frame[start : start + PARTITION_ROWS] for start in range(0, len(frame), PARTITION_ROWS))
        return Table(workers, (Partition(partial(Frame.concat, [part]), len(part)) for part in parts))

    @staticmethod
    def of_parquet(workers: Workers, path: Path) -> Table:
        """Its column `number` counts the rows from 0."""
        return Table(workers, (Partition(read, rows) for read, rows in parquet_parts(path, PARTITION_ROWS)))

    @property
    def max_rows(self) -> int:
        """The number of rows, unless a filter has yet to remove some."""
        return sum(partition.rows for partition in self.partitions)

    @property
    def cost(self) -> int:
        return sum(partition.cost for partition in self.partitions)

    def scratch(self) -> Scratch:
        return Scratch(self.workers.staging)

    def share(self, value: T) -> Shared[T]:
        return Shared(value, self.scratch())

    def __add__(self, other: Table) -> Table:
        return Table(self.workers, self.partitions + other.partitions)

    # Methods that describe work.

    def map(self, function: Callable[[Frame], Frame], row_cost: int = 0) -> Table:
        costs = [row_cost * partition.rows for partition in self.partitions]
        return self.zip([function] * len(costs), lambda frame, function: function(frame), costs)

    def zip(self, values: Iterable[T], function: Callable[[Frame, T], Frame], costs: Sequence[int] = ()) -> Table:
        """As `map`, with a value of its own for each partition."""
        triples = zip(self.partitions, values, costs or [0] * len(self.partitions), strict=True)
        return Table(
            self.workers,
            (
                Partition(partial(_mapped, each.read, function, value), each.rows, each.extra_cost + cost)
                for each, value, cost in triples
            ),
        )

    def filter(self, condition: Values) -> Table:
        return self.map(lambda frame: frame[condition(frame)])

    def select(self, *names: str) -> Table:
        return Table(self.workers, self.map(lambda frame: frame.select(*names)).partitions, self._ranged_by)

    def assign(self, **columns: Callable[[Frame], Any]) -> Table:
        return self.map(lambda frame: frame | {name: partial(column, frame) for name, column in columns.items()})

    def numbered(self, name: str, first: int = 0) -> Table:
        """With a column that counts the rows. The table must not be filtered, or else be stored since."""
        firsts = (first + offsets_of([partition.rows for partition in self.partitions])[:-1]).tolist()
        return self.zip(firsts, lambda frame, first: frame | {name: partial(np.arange, first, first + len(frame))})

    def merged(self, costs: Sequence[int], limit: int) -> Table:
        """With neighbouring partitions made one, as far as their costs add up to no more than the limit."""
        runs: list[list[Partition]] = []
        total = 0
        for partition, cost in zip(self.partitions, costs, strict=True):
            if not runs or total + cost > limit:
                runs.append([])
                total = 0
            runs[-1].append(partition)
            total += cost
        return Table(self.workers, map(_as_one, runs))

    # Methods that give results.

    def each(self, function: Callable[[Frame], Result], label: str = "reading rows") -> Iterator[tuple[int, Result]]:
        """The number of each partition that has rows, and `function` of them."""
        task, costs = partial(_applied, function), [partition.cost for partition in self.partitions]
        reads = [partition.read for partition in self.partitions]
        is_small = sum(costs) <= FEW_ROWS * ROW_COST
        found = map(task, reads) if is_small else self.workers.in_order(task, reads, label=label, costs=costs)
        return ((number, result) for number, results in enumerate(found) for result in results)

    def results(self, function: Callable[[Frame], Result]) -> Iterator[Result]:
        return (result for _, result in self.each(function))

    def read(self) -> Frame:
        """All rows in this process. It is for tables that are known to be small."""
        return Frame.concat(self.results(Frame.loaded)).loaded()

    def count(self) -> int:
        return sum(self.results(len))

    def total(self, values: Values) -> int:
        return sum(self.results(lambda frame: int(values(frame).sum(dtype=np.int64))))

    def totals(self, labels: Values, values: Values | None = None) -> Counter[int]:
        """For each label that occurs, the sum of its rows' values, or the number of its rows."""
        totals: Counter[int] = Counter()
        for found in self.results(partial(_totals, labels, values)):
            totals.update(found)
        return totals

    def first(self, order: str = "position", count: int = 1) -> Frame:
        """The row, or so many rows, with the least values of this column. It is empty if the table is."""

        def least(frame: Frame) -> Frame:
            return frame[np.argsort(frame[order], kind="stable")[:count]].loaded()

        return least(Frame.concat(self.results(least)))

    def frames(self, size: int = 0) -> Iterator[Frame]:
        """The rows in order, read by this process: a partition at a time, or `size` rows at a time."""
        waiting = EMPTY
        for frame in filter(None, (partition.read() for partition in self.partitions)):
            if size and waiting:
                waiting, frame = Frame.concat([waiting, frame[: size - len(waiting)]]), frame[size - len(waiting) :]
                if len(waiting) < size:
                    continue
                yield waiting
            whole = len(frame) - len(frame) % (size or 1)
            yield from (frame[start : start + (size or whole)] for start in range(0, whole, size or whole))
            waiting = frame[whole:]
        if waiting:
            yield waiting

    def take(self, numbers: Array, *names: str) -> Frame:
        """These columns of the rows with these numbers, read by this process. The table must not be filtered."""
        firsts = offsets_of([partition.rows for partition in self.partitions])
        found = [
            (members, self.partitions[number].read()[numbers[members] - firsts[number]].select(*names).loaded())
            for number, members in groups(owners(firsts, numbers))
        ]
        taken = Frame.concat(frame for _, frame in found)
        return taken[np.argsort(np.concatenate([members for members, _ in found]))] if len(found) > 1 else taken

    # Methods that write the rows to scratch files.

    def stored(self, label: str = "reading rows") -> Table:
        """With the work that was described done once, for a table that is read again."""
        scratch, count = self.scratch(), len(self.partitions)
        found = self.each(lambda frame: (scratch.store(frame, count), len(frame)), label)
        return Table(self.workers, [Partition(partial(scratch.read, stored), rows) for _, (stored, rows) in found])

    def grouped(self, labels: Values, count: int) -> Table:
        """A partition for each label below `count`. Each task writes its rows by label, and each partition is a slice
        of every such file."""
        merged = self.merged([partition.cost for partition in self.partitions], BUCKET_ROWS * ROW_COST)
        scratch, slices = self.scratch(), [list[tuple[Stored, slice]]() for _ in range(count)]
        write = partial(_store_by_label, scratch, len(merged.partitions), labels, count)
        for _, (stored, present, bounds) in merged.each(write, "sorting rows"):
            for label, (start, stop) in zip(present, pairwise(bounds), strict=True):
                # A task is sent its own rows of a frame that stayed in memory, not the whole frame.
                own = (stored[start:stop], slice(0, stop - start)) if isinstance(stored, Frame) else None
                slices[label].append(own or (stored, slice(start, stop)))
        sizes = [sum(rows.stop - rows.start for _, rows in own) for own in slices]
        reads = [partial(_read_slices, scratch, own) for own in slices]
        return Table(self.workers, map(Partition, reads, sizes))

    def ranged(self, name: str, limit: float = ANY_HASH, count: int = 0) -> Table:
        """With equal values of this column in one partition, and smaller ones in earlier partitions.

        The values lie between 0 and the limit, and the partitions are as even as the values are.
        """
        count = count or _buckets_for(self.max_rows)
        if self._ranged_by == (name, limit, count):
            return self
        if count == 1:
            return Table(self.workers, [_as_one(self.partitions)], (name, limit, count))
        ranged = self.grouped(lambda frame: np.minimum(frame[name] * (count / limit), count - 1), count)
        return Table(self.workers, ranged.partitions, (name, limit, count))

    def sorted(self, name: str, limit: float = ANY_HASH, ties: str | None = None) -> Table:
        """Rows with equal values are ordered by the column `ties`, or else stay in their order."""
        return (
            self.ranged(name, limit)
            .map(lambda frame: frame[order_of(frame[name], partial(frame.column, ties) if ties else None)])
            .stored("sorting rows")
        )

    def join(
        self, other: Table, name: str, function: Callable[[Frame, Frame], Frame], limit: float = ANY_HASH
    ) -> Table:
        """`function` of some of these rows, and of all rows of the other table that may have their value of `name`."""
        if other.max_rows <= PARTITION_ROWS // 2:  # A small table is sent whole to each task.
            whole = self.share(other.read())
            return self.map(lambda frame: function(frame, whole.value))
        count = _buckets_for(max(self.max_rows, other.max_rows))
        theirs = other.ranged(name, limit, count).partitions
        return self.ranged(name, limit, count).zip(
            theirs, lambda frame, partition: function(frame, partition.read()), [each.cost for each in theirs]
        )

    def with_total_before(self, name: str, values: Values, labels: Values | None = None) -> Table:
        """With a column that has the sum of the values of all earlier rows, or of those with the same label."""
        labels = labels or (lambda frame: np.zeros(len(frame), np.uint8))
        totals: Counter[int] = Counter()
        earlier = [dict[int, int]() for _ in self.partitions]
        for number, found in self.each(partial(_totals, labels, values)):
            earlier[number] = {label: totals[label] for label in found}
            totals.update(found)
        return self.zip(earlier, lambda frame, own: frame | {name: partial(_total_before, frame, values, labels, own)})

    def cut(self, values: Values, limit: int) -> Table:
        """With each partition cut into ones whose values add up to about the limit."""

        def bounds_of(frame: Frame) -> list[int]:
            changes = np.diff(offsets_of(values(frame))[:-1] // limit, prepend=-1)
            return [*np.flatnonzero(changes).tolist(), len(frame)]

        partitions = [
            Partition(
                partial(_mapped, self.partitions[number].read, Frame.__getitem__, slice(start, stop)), stop - start
            )
            for number, bounds in self.each(bounds_of)
            for start, stop in pairwise(bounds)
        ]
        return Table(self.workers, partitions)


def _buckets_for(rows: int) -> int:
    return max(1, -(-rows // BUCKET_ROWS))


def _mapped(read: Callable[[], Frame], function: Callable[[Frame, Any], Any], value: object) -> Frame:
    return function(frame, value) if len(frame := read()) else EMPTY


def _applied(function: Callable[[Frame], Result], read: Callable[[], Frame]) -> list[Result]:
    return [function(frame)] if len(frame := read()) else []


def _as_one(partitions: list[Partition]) -> Partition:
    return Partition(
        lambda: Frame.concat(partition.read() for partition in partitions),
        sum(partition.rows for partition in partitions),
        sum(partition.extra_cost for partition in partitions),
    )


def _store_by_label(
    scratch: Scratch, partitions: int, labels: Values, count: int, frame: Frame
) -> tuple[Stored, list[int], list[int]]:
    """Also returns the labels that occur, and the bounds of their rows."""
    found = labels(frame).astype(np.min_scalar_type(count))  # NumPy sorts small integers by radix.
    if np.any(found[1:] < found[:-1]):
        frame = frame[np.argsort(found, kind="stable")]
    sizes = np.bincount(found)
    return scratch.store(frame, partitions), np.flatnonzero(sizes).tolist(), offsets_of(sizes[sizes > 0]).tolist()


def _read_slices(scratch: Scratch, slices: list[tuple[Stored, slice]]) -> Frame:
    return Frame.concat(scratch.read(stored, rows) for stored, rows in slices)


def _totals(labels: Values, values: Values | None, frame: Frame) -> dict[int, int]:
    found, own = labels(frame), values(frame) if values else np.ones(len(frame), np.uint8)
    if np.any(found[1:] < found[:-1]):
        order = np.argsort(found)
        found, own = found[order], own[order]
    starts = np.append(0, np.flatnonzero(found[1:] != found[:-1]) + 1)
    return dict(zip(found[starts].tolist(), np.add.reduceat(own, starts, dtype=np.int64).tolist(), strict=True))


def _total_before(frame: Frame, values: Values, labels: Values, earlier: dict[int, int]) -> Array:
    own, totals = values(frame), np.empty(len(frame), np.int64)
    for label, members in groups(labels(frame)):
        totals[members] = earlier[label] + offsets_of(own[members])[:-1]
    return totals
