"""Temporary files that every worker can read. They go as soon as the building process no longer refers to them."""

from __future__ import annotations

import pickle
import shutil
import uuid
import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import to_arrow, to_numpy
from corpus_assets.core.tables.frame import Frame

T = TypeVar("T")
Stored = Frame | str  # a small frame itself, or the name of its file
IN_MEMORY_BYTES = 1 << 22  # of a whole table
_IS_NUMPY = {b"numpy": b""}


class Scratch:
    """A folder. The copy that a worker gets does not own it."""

    def __init__(self, parent: Path) -> None:
        self.path = parent / uuid.uuid4().hex
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def new_file(self) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path / uuid.uuid4().hex

    def store(self, frame: Frame, partitions: int = 1) -> Stored:
        """The frame is one of so many that make up a table."""
        frame = frame.loaded()
        columns = [frame.column(name) for name in frame.names]
        if sum(column.nbytes for column in columns) * partitions <= IN_MEMORY_BYTES:
            return frame
        arrays = [to_arrow(column) if isinstance(column, np.ndarray) else column for column in columns]
        schema = pa.schema(
            pa.field(name, array.type, metadata=_IS_NUMPY if isinstance(column, np.ndarray) else None)
            for name, array, column in zip(frame.names, arrays, columns, strict=True)
        )
        with pa.ipc.new_stream(str(path := self.new_file()), schema) as stream:
            stream.write_batch(pa.record_batch(arrays, schema))
        return path.name

    def read(self, stored: Stored, rows: slice = slice(None)) -> Frame:
        """A file is mapped and closed again, so a task may read from any number of them."""
        if isinstance(stored, Frame):
            return stored[rows]
        with pa.memory_map(str(self.path / stored)) as file:
            batch = pa.ipc.open_stream(file.read_buffer()).read_next_batch()[rows]
        return Frame({field.name: partial(_column, batch, field) for field in batch.schema}, len(batch))


def _column(batch: pa.RecordBatch, field: pa.Field) -> Any:
    return to_numpy(batch[field.name]) if field.metadata == _IS_NUMPY else batch[field.name]


class Shared(Generic[T]):
    """A large value that many tasks use. It is written once, and each worker reads it once."""

    def __init__(self, value: T, scratch: Scratch) -> None:
        self.value, self._scratch = value, scratch
        self._path: Path | None = None

    def __reduce__(self) -> tuple[Callable[..., Shared[T]], tuple[Any, ...]]:
        if self._path is None:
            self._path = self._scratch.new_file()
            self._path.write_bytes(cloudpickle.dumps((self.value, self._scratch)))
        return _read_shared, (self._path,)


@lru_cache(maxsize=8)
def _read_shared(path: Path) -> Shared[Any]:
    return Shared(*pickle.loads(path.read_bytes()))
