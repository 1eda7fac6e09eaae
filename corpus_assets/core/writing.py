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


class FileRange(NamedTuple):
    path: Path
    start: int
    nbytes: int


def write_and_hash(path: Path, blocks: Iterable[bytes | Array]) -> str:
    """Returns the file's sha256. The file stays in the page cache, for whatever reads it next."""
    digest = hashlib.sha256()
    with open(path, "wb") as file:
        for block in blocks:
            data = block if isinstance(block, bytes) else block.data
            digest.update(data)
            file.write(data)
    return digest.hexdigest()


def concatenate_and_hash(path: Path, ranges: Iterable[FileRange]) -> str:
    """The kernel copies the bytes or, on a file system with reflinks, shares them until either file is changed.

    The file is left out of the page cache, so that a check that reads it back sees what the disk holds.
    """
    digest = hashlib.sha256()
    with open(path, "wb") as file, ThreadPoolExecutor(1) as hasher:
        for part in ranges:
            data = np.memmap(part.path, np.uint8, "r", part.start, part.nbytes).data
            hashing = hasher.submit(digest.update, data)
            file.write(data[_copy_in_kernel(part, file) :])
            file.flush()
            _drop_pages(file)
            hashing.result()
        os.fsync(file.fileno())
        _drop_pages(file)
    return digest.hexdigest()


def _copy_in_kernel(part: FileRange, target: BinaryIO) -> int:
    """Returns how many bytes were copied. The caller writes the rest, and so meets any error that matters."""
    with suppress(AttributeError, OSError), open(part.path, "rb") as source:  # Only Linux has this call.
        return os.copy_file_range(source.fileno(), target.fileno(), part.nbytes, part.start)
    return 0


def _drop_pages(file: BinaryIO) -> None:
    """The kernel drops the pages that are on the disk, and starts to write the others. macOS has no such call."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
