"""What `map_batches` keeps in the cache for one work unit: an Arrow stream for each batch, read in place."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, groups, offsets_of, to_arrow, to_numpy
from corpus_assets.core.cache import EntryWriter, mapped, reopened
from corpus_assets.core.tables import Frame
from corpus_assets.rows.columns import concatenated

INDEX = " index"  # no column of a user's has this name, as the space around a name is ignored
SHORT_RECORD = 40  # items


def write_batch(entry: EntryWriter, indices: Array, columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> None:
    """Each batch has a schema of its own, as a user's columns may change their type from one to the next."""
    table = pa.table({INDEX: to_arrow(indices), **columns}).combine_chunks()
    with pa.ipc.new_stream(pa.PythonFile(entry, "w"), table.schema) as stream:
        stream.write_table(table)
    entry.meta = [*(entry.meta or ()), entry.size]


class Results:
    """The results of some rows of the work unit, in the order of `indices`."""

    def __init__(self, data: memoryview, ends: Sequence[int], indices: Array) -> None:
        self._data, self._indices = pa.py_buffer(data), indices
        spans = pairwise([0, *ends])
        self._batches = [pa.ipc.open_stream(self._data[start:stop]).read_next_batch() for start, stop in spans]
        self.stored = np.concatenate([np.empty(0, np.uint32), *(to_numpy(batch[INDEX]) for batch in self._batches)])

    @cached_property
    def _slots(self) -> Array | slice:
        if np.array_equal(self.stored, self._indices):
            return slice(None)
        order = np.argsort(self.stored, kind="stable")
        return order[np.searchsorted(self.stored[order], self._indices)]

    @property
    def schemas(self) -> list[pa.Schema]:
        return list(dict.fromkeys(batch.schema.remove(0) for batch in self._batches))

    def table(self, names: Collection[str] | None = None) -> pa.Table:
        wanted = [
            [name for name in batch.column_names[1:] if names is None or name in names] for batch in self._batches
        ]
        whole = concatenated([pa.table(batch.select(own)) for batch, own in zip(self._batches, wanted, strict=True)])
        return whole if isinstance(self._slots, slice) else whole.take(to_arrow(self._slots))

    def arrow(self, name: str) -> pa.Array:
        whole = pa.concat_arrays([batch[name] for batch in self._batches])
        return whole if isinstance(self._slots, slice) else whole.take(to_arrow(self._slots))

    def numbers(self, name: str) -> Array:
        return np.concatenate([to_numpy(batch[name]) for batch in self._batches])[self._slots]

    def spans(self, name: str) -> dict[str, Array]:
        """For a column made by `as_lists`, each list's `start` in the cache's file and its `length`, in items."""
        starts, lengths = [], []
        for column in (batch[name] for batch in self._batches):
            items = column.values
            first = (items.buffers()[1].address - self._data.address) // items.type.byte_width if len(items) else 0
            starts.append(first + to_numpy(column.offsets))
            lengths.append(to_numpy(column.sizes).astype(np.uint32))
        return {"start": np.concatenate(starts)[self._slots], "length": np.concatenate(lengths)[self._slots]}


class ItemFile(NamedTuple):
    path: str
    checksum: int | None = None  # of a cache entry, as it was when this build made or found it

    def read(self) -> memoryview:
        return mapped(self.path) if self.checksum is None else reopened(self.path, self.checksum)


@dataclass(frozen=True)
class ItemFiles:
    """Files of items, such as ids. A frame of records has, for each, a file's number `chunk`, `start` and `length`."""

    files: list[ItemFile]
    dtype: np.dtype[np.generic]

    def read(self, records: Frame) -> tuple[Array, Array]:
        """All records' items back to back, and the offsets that part them."""
        offsets = offsets_of(records["length"])
        items = np.empty(offsets[-1], self.dtype)
        self.copy_into(items, records, offsets[:-1])
        return items, offsets

    def copy_into(self, out: Array, records: Frame, destinations: Array) -> None:
        """Write each record's items at its destination, leaving out what falls outside `out`. One file is open."""
        begins = np.clip(destinations, 0, len(out))
        sizes = np.clip(destinations + records["length"], 0, len(out)) - begins
        sources = records["start"] + (begins - destinations)
        for chunk, members in groups(records["chunk"]):
            data, members = self.files[chunk].read(), members[sizes[members] > 0]
            items = np.frombuffer(data, out.dtype, len(data) // out.itemsize)
            _copy(items, sources[members], sizes[members], out, begins[members])


def _copy(items: Array, sources: Array, sizes: Array, out: Array, begins: Array) -> None:
    if sizes.sum() < SHORT_RECORD * len(sizes):
        # Copying all records of one size in one step is several times faster than a slice for each.
        for size, members in groups(np.minimum(sizes, 4 * SHORT_RECORD).astype(np.uint8)):
            if size < 4 * SHORT_RECORD:
                _windows(out, size)[begins[members]] = _windows(items, size)[sources[members]]
            else:
                _copy(items, sources[members], sizes[members], out, begins[members])
        return
    data, target = items.view(np.uint8).data, out.view(np.uint8).data
    for begin, source, size in zip(
        *((values * out.itemsize).tolist() for values in (begins, sources, sizes)), strict=True
    ):
        target[begin : begin + size] = data[source : source + size]


def _windows(items: Array, size: int) -> Array:
    """For each place, the `size` items from there on as one value."""
    return np.ndarray(len(items) - size + 1, f"V{size * items.itemsize}", items, strides=items.itemsize)


def as_lists(items: Array, lengths: Array, starts: Array | None = None) -> pa.LargeListViewArray:
    """A result with a list of items for each row. By default they follow one another."""
    starts = offsets_of(lengths)[:-1] if starts is None else starts
    spans = (to_arrow(values.astype(np.int64)) for values in (starts, lengths))
    return pa.LargeListViewArray.from_arrays(*spans, to_arrow(items))
