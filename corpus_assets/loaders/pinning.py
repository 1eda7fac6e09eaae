"""Keeps a loader on the version that it opened, while builds replace the folder.

A build never edits a published file, so a mapping stays valid however long it is held, and forked workers inherit
it. A process that receives the loader by pickle has to map the files again, and may find another version.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa

from corpus_assets.core.digests import stamp
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_manifest
from corpus_assets.loaders.errors import LoaderError

Opened = TypeVar("Opened")


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # `Path.expanduser` raises on the typo `~data`


def map_file(path: Path) -> pa.Buffer:
    """Unlike `mmap`, it keeps no descriptor, so that a corpus may have more files than a process may open."""
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


def version_of(folder: Path, files: Iterable[Path]) -> list[str]:
    """An asset's sha256; for a folder made elsewhere, the stamps of those of its files that exist."""
    manifest = read_manifest(folder)
    return [manifest.sha256] if manifest else [stamp(path) for path in files if path.exists()]


class Pinned(Generic[Opened]):
    """Both functions are pickled. `load` must map every file that it will ever read."""

    def __init__(self, paths: Sequence[Path], load: Callable[[], Opened], version: Callable[[], object]) -> None:
        self.name = ", ".join(map(str, paths))
        self._load, self._version_now = load, version
        self._version: object = None
        self._opened: Opened | None = None
        self.get()

    def get(self) -> Opened:
        # Not done while unpickling: a DataLoader reports the error of a fetch, but only that a worker died before.
        if self._opened is None:
            try:
                self._require_same_version()
                try:
                    opened = self._load()
                finally:
                    self._require_same_version()
            except (CorpusError, OSError) as error:
                raise LoaderError(str(error)) from None
            self._opened = opened
        return self._opened

    def _require_same_version(self) -> None:
        now = self._version_now()
        if self._version is None:
            self._version = now
        if now != self._version:
            raise CorpusError(
                f"{self.name} was rebuilt or removed after this loader was made, and this process cannot reach the "
                "earlier version. Make a new loader to read the new one. To keep a version through rebuilds, give the "
                "DataLoader persistent_workers=True or the fork start method, or train on a copy of the folder."
            )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}
