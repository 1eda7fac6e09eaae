"""The drop ledger: every row that an asset reads is kept, or listed in dropped.parquet with a reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, strings, to_arrow
from corpus_assets.core.stage import Stats
from corpus_assets.core.tables import Frame, RowMask, Table
from corpus_assets.sources.format import ROW_GROUP, UNDESIRABLE, SourceFile, origin_columns, write_rows
from corpus_assets.sources.row_set import ORIGIN, RowSet, is_held_out

DROPPED = "dropped.parquet"
_TEXTS = ("value", "message")  # dropped.parquet has these columns only where some row has one
_SCHEMA = pa.schema(
    dict.fromkeys(("source", "file"), pa.string())
    | {"row": pa.int64(), "reason": pa.string(), "matched_file": pa.string(), "matched_row": pa.int64()}
)


class DropLedger:
    def __init__(self, rows: RowSet) -> None:
        self.rows = rows
        self._mask = RowMask(rows.table, len(rows))
        self._counts: Counter[str] = Counter()
        self._lines = Table(rows.table.workers, [])
        self._matched_files = list(rows.files)
        self._texts: set[str] = set()

    @property
    def kept(self) -> Table:
        """The rows that have not been dropped so far."""
        return self.kept_of(self.rows.table)

    def kept_of(self, table: Table) -> Table:
        """The same of any table that has the rows' `position`."""
        return table.filter(self.is_kept()) if self._counts else table

    def is_kept(self) -> Callable[[Frame], Array]:
        is_dropped = self._mask.test()
        return lambda frame: ~is_dropped(frame)

    def drop(self, table: Table, reason: str | None = None, within: RowSet | None = None) -> None:
        """Drop the rows of a table that has each once, with ORIGIN. One that is already dropped keeps its first reason.

        The table may have a `reason` for each row, a `value` that broke a rule, a `message` that says what is wrong,
        and the `matched_file` and `matched_row` of a row of `within`, by default of the same rows.
        """
        shift = 0
        if within is not None and within is not self.rows:
            shift = len(self._matched_files)
            self._matched_files += within.files
        lines = self.kept_of(table).map(partial(_lines_of, reason, shift)).stored()
        for counts, texts in lines.results(_summary_of):
            self._counts.update(counts)
            self._texts.update(texts)
        self._mask.mark(lines)
        self._lines += lines

    def drop_where(self, condition: Callable[[Frame], Array], reason: str) -> None:
        self.drop(self.rows.table.filter(condition), reason)

    def drop_undesirable(self) -> None:
        self.drop_where(lambda frame: frame["flags"] & UNDESIRABLE != 0, "undesirable")

    def counts(self) -> Stats:
        rows_kept = len(self.rows) - self._counts.total()
        return {"rows_read": len(self.rows), "rows_kept": rows_kept, "dropped": dict(self._counts)}

    def summary(self) -> str:
        """The counts so far, for a message."""
        dropped = "".join(f", {count:,} dropped as {reason}" for reason, count in self._counts.items())
        return f"{len(self.rows):,} rows read{dropped}"

    def write(self, folder: Path) -> Stats:
        """Write dropped.parquet and return the counts that belong in the asset's stats."""
        self._lines.workers.run([self._writer(folder)], label="listing dropped rows", costs=[self._lines.cost])
        return self.counts()

    def write_with_rows(self, folder: Path, *, withholds: bool = True) -> Stats:
        """Also publish the rows that are kept. With `withholds`, a held-out row that is dropped still bars training."""
        rows, withheld = self.rows, self.rows.withheld
        if withholds and self._counts:
            is_dropped = self._mask.test()
            withheld += rows.table.filter(lambda frame: is_dropped(frame) & is_held_out(frame)).stored()
        write: Callable[[], Any] = partial(write_rows, folder, rows.files, rows.kinds, self.kept, withheld)
        tasks = [write, self._writer(folder)]
        stats, _ = rows.table.workers.run(tasks, label="writing rows", costs=[3 * rows.table.cost, self._lines.cost])
        return self.counts() | stats

    def _writer(self, folder: Path) -> Callable[[], None]:
        texts = [name for name in _TEXTS if name in self._texts]
        lines = self._lines.map(partial(_with_every_column, texts)).sorted("position", len(self.rows) + 1)
        return partial(_write_dropped, folder, self.rows.files, self._matched_files, lines, texts)


def _lines_of(reason: str | None, shift: int, frame: Frame) -> Frame:
    lines = frame.select(*ORIGIN, *(name for name in _TEXTS if name in frame))
    if "matched_file" in frame:
        lines |= {"matched_file": frame["matched_file"] + np.int32(shift), "matched_row": frame["matched_row"]}
    reasons = strings([reason]).take(to_arrow(np.zeros(len(frame), np.int8))) if reason else frame.column("reason")
    return lines | {"reason": reasons.cast(pa.string())}


def _summary_of(lines: Frame) -> tuple[dict[str, int], list[str]]:
    counts = {each["values"]: each["counts"] for each in lines.column("reason").value_counts().to_pylist()}
    return counts, [name for name in _TEXTS if name in lines]


def _with_every_column(texts: list[str], lines: Frame) -> Frame:
    if "matched_file" not in lines:
        lines |= {"matched_file": np.full(len(lines), -1, np.int32), "matched_row": np.zeros(len(lines), np.int64)}
    for name in texts:
        lines |= {name: (lines.column(name) if name in lines else pa.nulls(len(lines))).cast(pa.string())}
    return lines


def _write_dropped(
    folder: Path, files: list[SourceFile], matched_files: list[SourceFile], lines: Table, texts: list[str]
) -> None:
    schema = pa.schema([*_SCHEMA, *(pa.field(name, pa.string()) for name in texts)])
    with pq.ParquetWriter(folder / DROPPED, schema) as writer:
        for some in lines.frames(ROW_GROUP):
            matched = origin_columns(matched_files, some["matched_file"], some["matched_row"])
            own = [*origin_columns(files, some["file"], some["row"]).values(), some.column("reason")]
            writer.write_table(pa.table([*own, matched["file"], matched["row"], *map(some.column, texts)], schema))


def write_nothing_dropped(folder: Path) -> None:
    pq.ParquetWriter(folder / DROPPED, _SCHEMA).close()
