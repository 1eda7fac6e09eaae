"""Writes a large file and hashes it in the same pass."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.atomic import sync

WRITEBACK_BYTES = 32 << 20


class FileRange(NamedTuple):
    """Bytes of another file. Where the file system has reflinks, the two files share them until either is changed."""

    path: Path
    start: int
    nbytes: int


def write_and_hash(path: Path, blocks: Iterable[bytes | Array | FileRange], *, evict: bool = False) -> str:
    """Returns the file's sha256. Arrays must be contiguous, and the caller may refill one for the next block.

    With `evict` the file is left out of the page cache, so that a check that reads it back sees what the disk holds.
    """
    digest, evicted = hashlib.sha256(), 0
    with open(path, "wb") as file, ThreadPoolExecutor(1) as hasher:
        for block in blocks:
            data = _bytes_of(block)
            hashing = hasher.submit(digest.update, data)
            file.write(data[_copy_in_kernel(block, file) :] if isinstance(block, FileRange) else data)
            if evict and file.tell() - evicted > WRITEBACK_BYTES:
                _drop_pages(file.fileno())
                evicted = file.tell()
            hashing.result()
    if evict:
        evict_from_page_cache(path)
    return digest.hexdigest()


def _bytes_of(block: bytes | Array | FileRange) -> bytes | memoryview:
    if isinstance(block, FileRange):
        return np.memmap(block.path, np.uint8, "r", block.start, block.nbytes).data
    return block if isinstance(block, bytes) else block.data


def _copy_in_kernel(block: FileRange, target: BinaryIO) -> int:
    """Returns how many bytes were copied. The caller writes the rest, and so meets any error that matters."""
    target.flush()
    with suppress(AttributeError, OSError), open(block.path, "rb") as source:  # Only Linux has this call.
        return os.copy_file_range(source.fileno(), target.fileno(), block.nbytes, block.start)
    return 0


def evict_from_page_cache(path: Path) -> None:
    sync(path)
    with open(path, "rb") as file:
        _drop_pages(file.fileno())


def _drop_pages(descriptor: int) -> None:
    """The kernel drops the pages that are on the disk, and starts to write the others. macOS has no such call."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
