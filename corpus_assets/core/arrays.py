"""Moves between NumPy and Arrow that copy nothing.

`pyarrow.array` and `to_numpy` import pandas when it is installed, which costs each process 0.3 s.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Array: TypeAlias = npt.NDArray[Any]
SHORT_SLICE = 500  # bytes


def to_arrow(values: Array, valid: Array | None = None) -> pa.Array:
    """Numbers or booleans; null where `valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, pa.py_buffer(data)])


def to_numpy(column: pa.Array | pa.ChunkedArray) -> Array:
    """Numbers or booleans that hold no nulls."""
    if not len(column):
        return np.empty(0, bool if column.type == pa.bool_() else str(column.type))
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if array.type == pa.bool_():
        return np.from_dlpack(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def npy_header(dtype: np.dtype[Any], *shape: int) -> bytes:
    """What precedes the values in a .npy file."""
    header = BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return header.getvalue()


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def strings_from(offsets: Array, data: Array | bytes) -> pa.LargeStringArray:
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def strings(values: Sequence[str] | Sequence[bytes]) -> pa.LargeStringArray:
    encoded = [value.encode() if isinstance(value, str) else value for value in values]
    return strings_from(offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded))), b"".join(encoded))


def string_buffers(texts: pa.LargeStringArray) -> tuple[Array, Array]:
    """Offsets from zero, and the UTF-8 bytes that they cut."""
    if not len(texts):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def slices(offsets: Array, data: Array) -> Iterator[memoryview | bytes]:
    """Short ones are copied, as Arrow makes bytes three times faster than Python slices a memoryview."""
    if len(data) < SHORT_SLICE * len(offsets):
        offsets = np.ascontiguousarray(offsets, np.int64)
        return iter(strings_from(offsets, data).view(pa.large_binary()).to_pylist())
    view = data.data
    return (view[start:stop] for start, stop in pairwise(offsets.tolist()))


def compress(values: Array, keep: Array) -> Array:
    """`values[keep]`, three to ten times faster on many bytes."""
    return values[keep] if len(values) < 8192 else to_numpy(to_arrow(values).filter(to_arrow(keep)))


def owners(offsets: Array, positions: Array) -> Array:
    """Which of the ranges that `offsets` cuts holds each position."""
    return np.searchsorted(offsets, positions, side="right") - 1


def ranges(starts: Array, sizes: Array) -> Array:
    """`arange(start, start + size)` of each pair, joined."""
    ends = np.cumsum(sizes, dtype=np.int64)
    places = np.repeat(starts - ends + sizes, sizes)
    places += np.arange(len(places))
    return places


def union_of(*parts: Array) -> Array:
    """The distinct values, ascending. There must be at least one."""
    values = np.sort(np.concatenate(parts))
    return np.asarray(values[np.append(True, values[1:] != values[:-1])])


def groups(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct label, ascending, with the positions that hold it."""
    order = np.argsort(labels, kind="stable")
    if len(order):
        for positions in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            yield int(labels[positions[0]]), positions


def scrambled(values: Array, seed: int) -> Array:
    """A seeded 64-bit hash of each value. Sorting by it is a shuffle that no NumPy release can change."""
    mixed = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's constants
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def positions_in(present: Array, wanted: Array) -> Array:
    """Where each wanted value first stands in `present`; -1 where it does not."""
    found = np.full(len(wanted), -1, np.int32 if len(present) < 2**31 else np.int64)
    if not len(present):
        return found
    order = np.argsort(present, kind="stable")
    ordered = present[order]
    # Nearly all values are absent, and a table of low bits rules those out without a search.
    mask = (1 << min(len(present).bit_length() + 4, 28)) - 1
    possible = np.zeros(mask + 1, bool)
    possible[present & mask] = True
    for start in range(0, len(wanted), 1 << 18):
        part = wanted[start : start + (1 << 18)]
        suspects = np.flatnonzero(possible[(part & mask).astype(np.intp)])
        at = np.minimum(np.searchsorted(ordered, part[suspects]), len(order) - 1)
        hits = ordered[at] == part[suspects]
        found[start + suspects[hits]] = order[at[hits]]
    return found


def are_repeated(values: Array) -> Array:
    """A mask of the values that occur more than once."""
    ordered = np.sort(values)
    return positions_in(ordered[1:][ordered[1:] == ordered[:-1]], values) >= 0


def order_of(keys: Array, ties: Callable[[], Array] | None = None) -> Array:
    """A stable argsort, or one in which `ties` gives the order of equal keys.

    Hashes are hardly ever equal, and NumPy's unstable sort is several times faster, so that is tried first.
    """
    order = np.argsort(keys)
    ordered = keys[order]
    if not np.any(ordered[1:] == ordered[:-1]):
        return order
    return np.lexsort([ties(), keys]) if ties else np.argsort(keys, kind="stable")
