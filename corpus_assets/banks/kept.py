"""Every row that an encoder has given one entry, outside the asset, so that none is ever encoded twice.

Rows are appended to journals as they are encoded, each with its key and its own checksum. A build then seals
each journal by renaming it with a serial number and a row count. Of two rows for one text the earlier sealed
wins, so nothing that a lost worker writes later can change a vector. A damaged row is just a missing one.
"""

from __future__ import annotations

import os
import re
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from corpus_assets.banks.format import HALF, LENGTH, unusable
from corpus_assets.banks.keys import KEY, KeyIndex, joined
from corpus_assets.banks.row_file import RowFile, RowFiles
from corpus_assets.core.arrays import Array
from corpus_assets.core.atomic import sync

SYNC_SECONDS = 5  # A power cut can lose this much work. A killed process loses nothing that it has appended.
_JOURNAL, _SEALED = re.compile(r"[0-9a-f]{32}\.(\d+)\.journal"), re.compile(r"(\d+)\.(\d+)x(\d+)\.rows")


def _record(hidden: int) -> np.dtype[Any]:
    return np.dtype([("checksum", "<u8"), ("key", KEY), ("length", LENGTH), ("vector", HALF, (hidden,))])


def _checksums(records: Array) -> Array:
    data, size = records.view(np.uint8).data, records.dtype.itemsize
    digests = (xxhash.xxh3_64_intdigest(data[start + 8 : start + size]) for start in range(0, len(data), size))
    return np.fromiter(digests, np.uint64, len(records))


class Journal:
    """One writer's new rows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: Any = None
        self._synced = time.monotonic()

    def append(self, keys: Array, lengths: Array | int, vectors: Array) -> None:
        if self._file is None:
            self._file = open(self._folder / f"{uuid.uuid4().hex}.{vectors.shape[1]}.journal", "xb")  # noqa: SIM115
            sync(self._folder)
        records = np.zeros(len(keys), _record(vectors.shape[1]))
        records["key"], records["length"], records["vector"] = keys, lengths, vectors
        records["checksum"] = _checksums(records)
        self._file.write(records.view(np.uint8).data)
        self._file.flush()
        if time.monotonic() - self._synced > SYNC_SECONDS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            with self._file:
                os.fsync(self._file.fileno())


class KeptRows:
    """The valid rows in one folder. Only the holder of the output's lock may make one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: list[RowFile] = []
        self._keys: list[Array] = []
        self._numbers: list[Array] = []  # The numbers of the valid rows, counted through all files.
        self.refresh()

    def refresh(self) -> None:
        """Seal the journals, and take in what is new."""
        names = sorted(os.listdir(self.folder))
        sealed = sorted((int(match[1]), match) for name in names if (match := _SEALED.fullmatch(name)))
        files = [RowFile(self.folder / match[0], 0, _record(int(match[3])), int(match[2])) for _, match in sealed]
        journals = [match for name in names if (match := _JOURNAL.fullmatch(name))]
        for serial, match in enumerate(journals, sealed[-1][0] + 1 if sealed else 0):
            journal, record = self.folder / match[0], _record(int(match[1]))
            count = journal.stat().st_size // record.itemsize
            sync(journal)
            files.append(
                RowFile(journal.rename(self.folder / f"{serial:06}.{count}x{match[1]}.rows"), 0, record, count)
            )
        sync(self.folder)
        for file in files[len(self.files) :]:
            self._load(file)
        self._index = KeyIndex(joined(self._keys))
        self._rows = RowFiles(self.files)

    def _load(self, file: RowFile) -> None:
        first = sum(earlier.count for earlier in self.files)
        self.files.append(file)
        for block in file.blocks(min(file.count, file.path.stat().st_size // file.row.itemsize)):
            records = file.read(block)
            # A zero or NaN row may come from a passing fault, so it is tried again rather than kept for ever.
            valid = np.flatnonzero((_checksums(records) == records["checksum"]) & ~unusable(records["vector"]))
            self._keys.append(records["key"][valid])
            self._numbers.append(first + block.start + valid)

    def find(self, keys: Array) -> Array:
        """A number for each key, to give to `take`; -1 where it has no row."""
        return np.concatenate([*self._numbers, [-1]])[self._index.positions(keys)]

    def take(self, numbers: Array) -> Array:
        """Records with `length` and `vector`; zeros for -1."""
        records = np.zeros(len(numbers), self.files[-1].row)
        records[numbers >= 0] = self._rows.take(numbers[numbers >= 0])
        return records
