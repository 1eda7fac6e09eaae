"""Records that lie in files as rows of one length, with a document index beside them: shards and SFT packs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, offsets_of, owners, ranges
from corpus_assets.loaders.errors import LoaderError
from corpus_assets.loaders.pinning import map_file
from corpus_assets.shards.format import read_spans


class MappedRows:
    """The rows of several raw files, numbered through."""

    def __init__(self, files: Sequence[tuple[Path, np.dtype[Any]]], length: int) -> None:
        self._parts = [np.frombuffer(map_file(path), dtype).reshape(-1, length) for path, dtype in files]
        self._dtype = np.result_type(*{dtype for _, dtype in files})
        self.offsets = offsets_of([len(part) for part in self._parts])

    def take(self, numbers: Array) -> Array:
        if len(self._parts) == 1:
            return self._parts[0].take(numbers, axis=0)
        rows = np.empty((len(numbers), self._parts[0].shape[1]), self._dtype)
        files = owners(self.offsets, numbers)
        for row, file, number in zip(rows, files.tolist(), (numbers - self.offsets[files]).tolist(), strict=True):
            row[:] = self._parts[file][number]
        return rows


class Windows:
    """`indexes` has each document index, with the first record that it describes."""

    is_permuted = False

    def __init__(self, ids: MappedRows, length: int, indexes: Sequence[tuple[Path, int]]) -> None:
        self.ids = ids
        self.count, self.length = int(ids.offsets[-1]), length
        self._unindexed = [path for path, _ in indexes if not path.exists()]
        self.has_index = not self._unindexed
        self._indexes = [(map_file(path), first) for path, first in indexes if path not in self._unindexed]

    @cached_property
    def _edges(self) -> Array:
        """Every position at which a document starts or ends."""
        if self._unindexed:
            raise LoaderError(
                f"{self._unindexed[0]} does not exist, so it is unknown where documents begin. "
                "Read these files without position ids, or build them with corpus-assets."
            )
        edges = []
        for index, first in self._indexes:
            starts, lengths = read_spans(pa.BufferReader(index))
            ends = starts + lengths
            edges += [starts + first * self.length, ends[ends != np.append(starts[1:], -1)] + first * self.length]
        return np.sort(np.concatenate(edges))

    def restarts(self, records: Array) -> Array:
        firsts, rows = records * self.length, np.arange(len(records)) * self.length
        low, high = np.searchsorted(self._edges, [firsts + 1, firsts + self.length])
        counts = high - low
        inside = self._edges[ranges(high - counts, counts)]
        return np.sort(np.concatenate([rows, inside + np.repeat(rows - firsts, counts)]))
