"""Work that can be done again, stored under the hash of what it depends on.

An entry is one file: a payload, then metadata, then a checksum of both. Entries
are not synced. One that a crash or a disk has damaged fails its checksum and is simply a miss.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import xxhash

from corpus_assets.core.arrays import Array
from corpus_assets.core.atomic import replacing
from corpus_assets.core.errors import CorpusError

MAP_WORTHY_BYTES = 1 << 16
_TRAILER = struct.Struct("<QQ")  # payload bytes, checksum


def cache_key(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:40]


def mapped(path: str | Path) -> memoryview:
    """A file's bytes, unmapped once the last view of them is gone."""
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < MAP_WORTHY_BYTES:
            return memoryview(file.readall())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _look_again(path: str | Path) -> None:
    """NFS remembers that a name was absent, though a worker has written it since, until its folder is read."""
    if not os.path.exists(path):
        with suppress(FileNotFoundError):
            os.listdir(os.path.dirname(path))


def reopened(path: str, checksum: int) -> memoryview:
    """An entry that was read earlier in this build, without checking every byte again."""
    _look_again(path)
    data = mapped(path)
    if _TRAILER.unpack(data[-_TRAILER.size :])[1] != checksum:
        raise CorpusError(f"{path} was replaced during the build, perhaps by a worker of an earlier one. Build again.")
    return data


@dataclass
class Entry:
    payload: memoryview  # starts at the file's first byte, so its offsets are file offsets
    meta: Any
    checksum: int


class EntryWriter:
    closed = False  # Arrow asks, when it writes to it as a file.

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._checksum = xxhash.xxh3_64()
        self.size = 0
        self.meta: Any = None

    def write(self, data: Array | memoryview | bytes) -> None:
        view = data.reshape(-1).view(np.uint8).data if isinstance(data, np.ndarray) else data
        self._checksum.update(view)
        self.size += self._file.write(view)

    @property
    def checksum(self) -> int:
        """Final once the entry is closed."""
        return self._checksum.intdigest()

    def finish(self) -> None:
        payload_size = self.size
        self.write(msgspec.msgpack.encode(self.meta))
        self._file.write(_TRAILER.pack(payload_size, self.checksum))


@dataclass(frozen=True)
class Cache:
    """One folder of entries. It can be sent to workers."""

    folder: Path

    def path(self, key: str) -> Path:
        return self.folder / key

    def stored(self) -> set[str]:
        """The keys of all entries, sound or not."""
        return set(os.listdir(self.folder)) if self.folder.is_dir() else set()

    def get(self, key: str) -> Entry | None:
        try:
            data = mapped(self.path(key))
            payload_size, checksum = _TRAILER.unpack(data[-_TRAILER.size :])
            body = data[: -_TRAILER.size]
            if xxhash.xxh3_64_intdigest(body) != checksum:
                return None
            return Entry(body[:payload_size], msgspec.msgpack.decode(body[payload_size:]), checksum)
        except (FileNotFoundError, ValueError, TypeError, struct.error):
            return None

    def require(self, key: str) -> Entry:
        """An entry that this build has made or found."""
        _look_again(self.path(key))
        if (entry := self.get(key)) is None:
            raise CorpusError(f"{self.folder} was emptied during the build. Build again.")
        return entry

    @contextmanager
    def create(self, key: str) -> Iterator[EntryWriter]:
        with replacing(self.path(key)) as file:
            writer = EntryWriter(file)
            yield writer
            writer.finish()
