"""Writes a large output file and hashes it in the same pass."""

from __future__ import annotations

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path


class HashingWriter:
    """The writing runs on a thread, so a buffer must stay as it is until the next `write` has returned."""

    def __init__(self, path: Path) -> None:
        self._file = open(path, "wb")  # noqa: SIM115
        self._digest = hashlib.sha256()
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[int] | None = None

    def write(self, data: bytes | memoryview) -> None:
        self._wait()
        self._pending = self._thread.submit(self._file.write, data)
        self._digest.update(data)

    @property
    def sha256(self) -> str:
        """Give it to `Job.hashed` once the file is closed."""
        return self._digest.hexdigest()

    def _wait(self) -> None:
        if self._pending:
            self._pending.result()

    def __enter__(self) -> HashingWriter:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file, self._thread:
            self._wait()
