"""Writes a large file and hashes it in the same pass."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from corpus_assets.core.arrays import Array
from corpus_assets.core.atomic import sync

WRITEBACK_BYTES = 32 << 20


def write_and_hash(path: Path, blocks: Iterable[bytes | Array], *, evict: bool = False) -> str:
    """Returns the file's sha256. Arrays must be contiguous, and the caller may refill one for the next block.

    With `evict` the file is left out of the page cache, so that a check that reads it back sees what the disk holds.
    """
    digest, evicted = hashlib.sha256(), 0
    with open(path, "wb") as file, ThreadPoolExecutor(1) as hasher:
        for block in blocks:
            data = block if isinstance(block, bytes) else block.data
            hashing = hasher.submit(digest.update, data)
            file.write(data)
            if evict and file.tell() - evicted > WRITEBACK_BYTES:
                _drop_pages(file.fileno())
                evicted = file.tell()
            hashing.result()
    if evict:
        evict_from_page_cache(path)
    return digest.hexdigest()


def evict_from_page_cache(path: Path) -> None:
    sync(path)
    with open(path, "rb") as file:
        _drop_pages(file.fileno())


def _drop_pages(descriptor: int) -> None:
    """The kernel drops the pages that are on the disk, and starts to write the others. macOS has no such call."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
