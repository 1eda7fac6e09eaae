"""Direct I/O, for large outputs that a check reads back: through the page cache, that would only prove the cache.

Writing through the cache and evicting the file does the same, but makes a whole merge of banks take about a tenth
more processor time.
"""

from __future__ import annotations

import errno
import hashlib
import mmap
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from io import FileIO
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array

PAGE = mmap.PAGESIZE  # Addresses, offsets and sizes must all be multiples of it.
BUFFER_BYTES = 16 << 20


def open_direct(path: Path, mode: str) -> FileIO:
    try:
        return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | getattr(os, "O_DIRECT", 0), 0o666))
    except OSError as error:
        if error.errno != errno.EINVAL:  # A file system without direct I/O gives EINVAL.
            raise
        return FileIO(path, mode)


def _pages(size: int) -> Array:
    memory = np.empty(size + 2 * PAGE, np.uint8)
    return memory[-memory.ctypes.data % PAGE :][: size + -size % PAGE]


def read_direct(file: FileIO, start: int, size: int) -> Array:
    """These bytes, or fewer at the end of the file."""
    before = start % PAGE
    pages = _pages(before + size)
    return pages[: os.preadv(file.fileno(), [pages.data], start - before)][before : before + size]


def write_direct(path: Path, blocks: Iterable[bytes | Array]) -> str:
    """Write the blocks and give their sha256. One buffer is hashed and written while the other is filled."""
    digest, size = hashlib.sha256(), 0
    pending: list[Future[None]] = []
    with open_direct(path, "w") as file, ThreadPoolExecutor(2) as threads:
        for buffer, used in _buffered(blocks):
            _finish(pending)
            pending = [
                threads.submit(digest.update, buffer[:used].data),
                threads.submit(_write_all, file, buffer[: used + -used % PAGE]),
            ]
            size += used
        _finish(pending)
        file.truncate(size)
    return digest.hexdigest()


def _finish(futures: list[Future[None]]) -> None:
    for future in futures:
        future.result()


def _buffered(blocks: Iterable[bytes | Array]) -> Iterator[tuple[Array, int]]:
    buffer, spare, used = _pages(BUFFER_BYTES), _pages(BUFFER_BYTES), 0
    for block in blocks:
        data = np.frombuffer(block, np.uint8) if isinstance(block, bytes) else block.reshape(-1).view(np.uint8)
        while len(data):
            count = min(len(data), len(buffer) - used)
            buffer[used : used + count] = data[:count]
            data, used = data[count:], used + count
            if used == len(buffer):
                yield buffer, used
                buffer, spare, used = spare, buffer, 0
    yield buffer, used


def _write_all(file: FileIO, data: Array) -> None:
    while len(data):  # A disk that is filling up takes a part before it gives an error.
        data = data[file.write(data.data) :]
