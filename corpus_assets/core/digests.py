"""SHA-256 of files, remembered by size, mtime, ctime and inode."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING

import msgspec

from corpus_assets.core.atomic import replacing
from corpus_assets.core.errors import InputChanged

if TYPE_CHECKING:  # The loaders import this module, and must not need what the workers do.
    from corpus_assets.core.parallel.workers import Workers

THREAD_WORTHY_BYTES = 1 << 20
CLUSTER_WORTHY_BYTES = 1 << 28


def stamp(path: str | Path) -> str:
    """Changes whenever the file does, and survives a move of its folder."""
    return _stamp_of(path, os.stat(path))


def _stamp_of(path: str | Path, stat: os.stat_result) -> str:
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}:{os.path.basename(path)}"


def sha256_of(path: str | Path, closed: Event | None = None) -> str:
    # Large reads, since a thread waits for the GIL after each while another is importing.
    digest, buffer = hashlib.sha256(), memoryview(bytearray(min(os.path.getsize(path) + 1, 8 << 20)))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            if closed and closed.is_set():
                raise CancelledError
            digest.update(buffer[:size])
    return digest.hexdigest()


def _has_settled(stat: os.stat_result) -> bool:
    """A second edit within one tick of the file system's clock would leave the stamp as it is."""
    tick = 2e9 if stat.st_ctime_ns % 1_000_000_000 == 0 else 2e7
    return time.time_ns() - stat.st_ctime_ns > tick


def _stamp_and_hash(path: str | Path, closed: Event | None = None) -> tuple[str | None, str]:
    """The hash, and the stamp under which it may be remembered, if any."""
    before = os.stat(path)
    key, settled = _stamp_of(path, before), _has_settled(before)
    digest = sha256_of(path, closed)
    if stamp(path) != key:
        raise InputChanged(f"{path} changed while it was being read. Build again once it is complete.")
    return key if settled else None, digest


class Digests:
    def __init__(self, memo: Path | None, threads: int) -> None:
        """With no `memo` file, every file is read."""
        self._memo = memo
        self._threads = ThreadPoolExecutor(threads)
        self._reading: dict[str | Path, Future[tuple[str | None, str]]] = {}  # two entries may ask for one file
        self._starting, self._closed = Lock(), Event()
        self._saved = self._load()
        self._used: dict[str, str] = {}
        self.bytes_read = 0
        self.workers: Workers | None = None  # set while a run may use a cluster

    def _load(self) -> dict[str, str]:
        try:
            return msgspec.json.decode(self._memo.read_bytes(), type=dict[str, str]) if self._memo else {}
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
            return {}

    def recall(self, key: str) -> str | None:
        digest = self._used.get(key, self._saved.get(key))
        if digest:
            self._used[key] = digest
        return digest or None

    def remember(self, key: str, digest: str) -> None:
        self._used[key] = digest

    def forget(self, key: str) -> None:
        self._used[key] = ""

    def of(self, path: str | Path) -> str:
        return self.of_all([path])[0]

    def of_all(self, paths: Sequence[str | Path]) -> list[str]:
        hashes = [self.recall(stamp(path)) or "" for path in paths]
        unknown = [number for number, digest in enumerate(hashes) if not digest]
        for number, (key, digest) in zip(unknown, self._read([paths[number] for number in unknown]), strict=True):
            hashes[number] = digest
            if key:
                self.remember(key, digest)
        return hashes

    def _read(self, paths: list[str | Path]) -> list[tuple[str | None, str]]:
        sizes = [os.path.getsize(path) for path in paths]
        self.bytes_read += sum(sizes)
        if self.workers and self.workers.scheduler and sum(sizes) > CLUSTER_WORTHY_BYTES:
            return self.workers.map(_stamp_and_hash, paths, label="hashing", costs=[size // 10 for size in sizes])
        large = [path for path, size in zip(paths, sizes, strict=True) if size > THREAD_WORTHY_BYTES]
        read, futures = partial(_stamp_and_hash, closed=self._closed), {}
        try:
            with self._starting:
                for path in large:
                    future = self._reading.get(path) or self._threads.submit(read, path)
                    futures[path] = self._reading[path] = future
            return [futures[path].result() if path in futures else read(path) for path in paths]
        finally:
            for path, future in futures.items():
                future.cancel()
                self._reading.pop(path, None)

    def close(self) -> None:
        """End all reading, in every thread. An interrupted process would otherwise wait for it before it exits."""
        self._closed.set()

    def save(self, *, only_used: bool = False) -> None:
        known = self._used.copy() if only_used else self._saved | self._used
        if self._memo and known != self._saved:
            with replacing(self._memo) as file:
                file.write(msgspec.json.encode(known))
            self._saved = known
