"""Some rows in memory, as named columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, overload

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, to_arrow


class Frame:
    """A column is a NumPy array, or an Arrow array where it has text or nulls.

    A column may also be given as a function, which is called when the column is first used. So a query reads from disk
    and copies only the columns that it looks at.
    """

    def __init__(self, columns: Mapping[str, Any], size: int | None = None) -> None:
        self._columns = dict(columns)
        self._size = len(self.column(self.names[0])) if size is None else size

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def column(self, name: str) -> Any:
        """A frame with no rows has every column, so that an empty result needs no case of its own."""
        if name not in self._columns and not self._size:
            return np.empty(0, np.uint8)
        if callable(column := self._columns[name]):
            column = self._columns[name] = column()
        return column

    @overload
    def __getitem__(self, key: str) -> Array: ...
    @overload
    def __getitem__(self, key: Array | slice) -> Frame: ...
    def __getitem__(self, key: str | Array | slice) -> Array | Frame:
        """A column by its name, or the rows that a mask, a slice or an array of row numbers selects."""
        if isinstance(key, str):
            return self.column(key)
        if not isinstance(key, slice) and key.dtype == bool:
            if key.all():
                return self
            key = np.flatnonzero(key)
        size = len(range(self._size)[key]) if isinstance(key, slice) else len(key)
        return Frame({name: partial(self._rows_of, name, key) for name in self._columns}, size)

    def _rows_of(self, name: str, rows: Array | slice) -> Any:
        column = self.column(name)
        if isinstance(rows, slice):
            return column[rows]
        return column.take(rows if isinstance(column, np.ndarray) else to_arrow(rows))

    def __or__(self, added: Mapping[str, Any]) -> Frame:
        return Frame({name: partial(self.column, name) for name in self._columns} | dict(added), self._size)

    def select(self, *names: str) -> Frame:
        return Frame({name: partial(self.column, name) for name in names}, self._size)

    def loaded(self) -> Frame:
        """With every column read, so that it no longer keeps the frame that it came from in memory."""
        return Frame({name: self.column(name) for name in self._columns}, self._size)

    def __reduce__(self) -> tuple[Callable[..., Frame], tuple[Any, ...]]:
        return Frame, ({name: _compact(self.column(name)) for name in self._columns}, self._size)

    @staticmethod
    def concat(frames: Iterable[Frame]) -> Frame:
        filled = [frame for frame in frames if len(frame)]
        if len(filled) < 2:
            return filled[0] if filled else EMPTY
        return Frame({name: partial(_joined, filled, name) for name in filled[0].names}, sum(map(len, filled)))


def _joined(frames: list[Frame], name: str) -> Any:
    columns = [frame.column(name) for frame in frames]
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(columns)


def _compact(column: Any) -> Any:
    """A slice of an Arrow array would be pickled with all of the array that it was cut from."""
    return column if isinstance(column, np.ndarray) else pa.concat_arrays([column])


EMPTY = Frame({}, 0)
