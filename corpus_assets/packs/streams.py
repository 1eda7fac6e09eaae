"""Copies and compares long runs of ids, each given as a series of arrays, in constant memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.direct import write_direct
from corpus_assets.core.stage import Job
from corpus_assets.core.writing import FileRange, concatenate_and_hash
from corpus_assets.shards.format import Stream

WRITE_ITEMS, COPY_BYTES = 1 << 22, 1 << 25
COMPARE_ITEMS = 1 << 18  # The result of comparing so many stays in the processor's cache.

Part = TypeVar("Part", Array, FileRange)


def blocks(arrays: Iterable[Array], size: int) -> Iterator[Array]:
    return (array[first : first + size] for array in arrays for first in range(0, len(array), size))


class FileWriter:
    """Writes an asset's files, hashing them in the same pass, with one progress bar for all."""

    def __init__(self, job: Job[Any], expected_bytes: int) -> None:
        self._job = job
        self._done, self._total = 0, expected_bytes
        job.observer.progress("writing", 0, expected_bytes)

    def write(self, path: Path, header: bytes, values: Iterable[Array], dtype: np.dtype[Any]) -> None:
        stored = (np.ascontiguousarray(block, dtype) for block in blocks(values, WRITE_ITEMS))
        self._job.hashed(path, write_direct(path, chain([header], self._with_progress(stored))))

    def concatenate(self, path: Path, stream: Stream, tokens: int) -> None:
        """Write the first tokens of a split of shards, byte for byte."""
        sizes = np.diff(np.minimum(stream.offsets, tokens)) * stream.dtype.itemsize
        ranges = (
            FileRange(shard, start, min(COPY_BYTES, size - start))
            for shard, size in zip(stream.paths, sizes.tolist(), strict=True)
            for start in range(0, size, COPY_BYTES)
        )
        self._job.hashed(path, concatenate_and_hash(path, self._with_progress(ranges)))

    def _with_progress(self, parts: Iterable[Part]) -> Iterator[Part]:
        for part in parts:
            yield part
            self._done += part.nbytes
            self._job.observer.progress("writing", min(self._done, self._total), self._total)


def first_difference(found: Iterable[Array], expected: Iterable[Array]) -> int | None:
    """Where two runs first differ, or where the shorter ends. They may be cut at different places."""
    others = blocks(expected, COMPARE_ITEMS)
    other: Array = np.empty(0)
    position = 0
    for block in blocks(found, COMPARE_ITEMS):
        while len(block):
            if not len(other) and not len(other := next(others, other)):
                return position
            size = min(len(block), len(other))
            differs = block[:size] != other[:size]
            if differs.any():
                return position + int(differs.argmax())
            block, other, position = block[size:], other[size:], position + size
    return position if len(other) or next(others, None) is not None else None
