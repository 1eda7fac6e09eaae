"""Rows of one size in a file, read a block at a time, so that a pass over 100 GB takes little memory."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array, groups, offsets_of, owners
from corpus_assets.core.direct import open_direct, read_direct
from corpus_assets.core.errors import InputChanged

BLOCK_BYTES = 2 << 20


@dataclass(frozen=True)
class RowFile:
    path: Path
    offset: int  # The position of the first row, in bytes.
    row: np.dtype[Any]
    count: int

    def blocks(self, count: int | None = None) -> Iterator[slice]:
        """Cuts this many rows, by default all, into blocks that stay in the processor's cache."""
        count, step = self.count if count is None else count, max(1, BLOCK_BYTES // self.row.itemsize)
        return (slice(start, min(count, start + step)) for start in range(0, count, step))

    def read(self, block: slice) -> Array:
        return self._runs([(block.start, block.stop - block.start)])

    def read_from_disk(self, block: slice) -> Array:
        """The same past the page cache, which would only give back what was handed to it."""
        count, size = block.stop - block.start, self.row.itemsize
        with open_direct(self.path, "r") as file:
            data = read_direct(file, self.offset + block.start * size, count * size)
        self._require(count, len(data))
        return np.frombuffer(data.data, self.row)

    def take(self, rows: Array) -> Array:
        if not len(rows):
            return np.empty(0, self.row)
        cuts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        low, high = int(rows.min()), int(rows.max()) + 1
        if len(cuts) > 2 and high - low <= 2 * len(rows):
            return self.read(slice(low, high)).take(rows - low, axis=0)
        return self._runs([(int(rows[start]), stop - start) for start, stop in pairwise(cuts)])

    def _runs(self, runs: list[tuple[int, int]]) -> Array:
        rows = np.empty(sum(count for _, count in runs), self.row)
        free, size = rows.reshape(-1).view(np.uint8).data, self.row.itemsize
        with open(self.path, "rb", buffering=0) as file:
            for first, count in runs:
                self._require(count, os.preadv(file.fileno(), [free[: count * size]], self.offset + first * size))
                free = free[count * size :]
        return rows

    def _require(self, count: int, bytes_read: int) -> None:
        if bytes_read != count * self.row.itemsize:
            raise InputChanged(f"{self.path} was cut short while it was being read. Build again.")


class RowFiles:
    """Several files of one row size, their rows numbered through. It can be sent to workers."""

    def __init__(self, files: Sequence[RowFile]) -> None:
        self._files = files
        self.offsets = offsets_of([file.count for file in files])  # The number of each file's first row.

    def take(self, numbers: Array) -> Array:
        holders = owners(self.offsets, numbers)
        if len(holders) and holders.min() == holders.max():  # Nearly every block lies in one file, which saves a copy.
            return self._files[holders[0]].take(numbers - self.offsets[holders[0]])
        rows = np.empty(len(numbers), self._files[0].row)
        for _, slots in groups(holders):
            rows[slots] = self.take(numbers[slots])
        return rows
