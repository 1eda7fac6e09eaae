"""The row account: every row that an asset reads is kept, or listed in dropped.parquet with a reason."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, strings, to_arrow
from corpus_assets.core.stage import Stats
from corpus_assets.sources.format import ROW_GROUP, UNDESIRABLE, Rows, SourceFile, origin_columns

DROPPED = "dropped.parquet"


class DropLedger:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._reasons = [""]  # the first stands for a row that is kept
        self._verdict = np.zeros(len(rows), np.uint8)
        self._matches: list[tuple[Array, Array, Array, Rows]] = []
        self._messages: dict[int, str] = {}
        self._values: list[tuple[Array, pa.Array]] = []

    @property
    def kept(self) -> Array:
        """A mask over the rows."""
        return self._verdict == 0

    def drop(self, positions: Array, reason: str, matched: Array | None = None, within: Rows | None = None) -> None:
        """Drop rows. One that is already dropped keeps its first reason.

        `matched` holds, for each, the ROW that it matched: one of `within`, by default of the same rows.
        """
        if reason not in self._reasons:
            self._reasons.append(reason)
            if len(self._reasons) > 256:
                self._verdict = self._verdict.astype(np.uint32, copy=False)
        new = self._verdict[positions] == 0
        self._verdict[positions[new]] = self._reasons.index(reason)
        if matched is not None:
            self._matches.append(
                (positions[new], matched["file"][new], matched["row"][new], self.rows if within is None else within)
            )

    def drop_for(self, positions: Array, reason: str, values: pa.Array) -> None:
        """Drop rows by a rule, each with the value that broke it."""
        new = self._verdict[positions] == 0
        if new.any():
            self._values.append((positions[new], values.filter(to_arrow(new)).cast(pa.large_string())))
            self.drop(positions, reason)

    def drop_bad(self, messages: dict[int, str]) -> None:
        """Drop the rows at these positions, each with what is wrong with it."""
        self._messages |= {position: text for position, text in messages.items() if not self._verdict[position]}
        self.drop(np.array(list(messages), np.int64), "bad_row")

    def drop_undesirable(self) -> None:
        self.drop(np.flatnonzero(self.rows.table["flags"] & UNDESIRABLE), "undesirable")

    def write(self, folder: Path) -> Stats:
        """Write dropped.parquet and return the counts that belong in the asset's stats."""
        dropped = np.flatnonzero(self._verdict)
        files: list[SourceFile] = []
        matched_file, matched_row = np.full(len(dropped), -1, np.int32), np.zeros(len(dropped), np.int64)
        for positions, file, row, within in self._matches:
            at = np.searchsorted(dropped, positions)
            matched_file[at], matched_row[at] = file + len(files), row
            files += within.files
        reasons = strings(self._reasons).cast(pa.string())

        values = pa.chunked_array([each for _, each in self._values], pa.large_string())
        value_at = np.full(len(dropped) if self._values else 0, -1)
        if self._values:
            value_at[np.searchsorted(dropped, np.concatenate([at for at, _ in self._values]))] = np.arange(len(values))

        def table(part: slice) -> pa.Table:
            own = self.rows.table[dropped[part]]
            matched = origin_columns(files, matched_file[part], matched_row[part])
            columns = (
                origin_columns(self.rows.files, own["file"], own["row"])
                | {"reason": reasons.take(to_arrow(self._verdict[dropped[part]]))}
                | {"matched_file": matched["file"], "matched_row": matched["row"]}
            )
            if self._values:
                columns["value"] = values.take(to_arrow(value_at[part], value_at[part] >= 0)).cast(pa.string())
            if self._messages:
                columns["message"] = pa.array(map(self._messages.get, dropped[part].tolist()), pa.string())
            return pa.table(columns)

        with pq.ParquetWriter(folder / DROPPED, table(slice(0)).schema) as writer:
            for start in range(0, len(dropped), ROW_GROUP):
                writer.write_table(table(slice(start, start + ROW_GROUP)))
        return self.counts()

    def summary(self) -> str:
        """The counts so far, for a message."""
        counts = self.counts()
        dropped = "".join(f", {count:,} dropped as {reason}" for reason, count in counts["dropped"].items())
        return f"{counts['rows_read']:,} rows read{dropped}"

    def counts(self) -> Stats:
        counts = np.bincount(self._verdict, minlength=len(self._reasons)).tolist()
        return {
            "rows_read": len(self.rows),
            "rows_kept": counts[0],
            "dropped": {reason: count for reason, count in zip(self._reasons[1:], counts[1:], strict=True) if count},
        }
