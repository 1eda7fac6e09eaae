"""Keeps a loader on the version that it opened, while builds replace the folder.

A build never edits a published file, so a mapping stays valid however long it is held, and forked workers inherit
it. A process that receives the loader by pickle has to map the files again, and finds them among the kept versions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa

from corpus_assets.core.errors import CorpusError
from corpus_assets.loaders.errors import LoaderError
from corpus_assets.loaders.origins import Origin, combined_sha256, with_version

Opened = TypeVar("Opened")


def map_file(path: Path) -> pa.Buffer:
    """Unlike `mmap`, it keeps no descriptor, so that a corpus may have more files than a process may open."""
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


class Pinned(Generic[Opened]):
    """`load` is pickled. It is given a folder for each origin, and must map every file that it will ever read."""

    def __init__(self, origins: Sequence[Origin], load: Callable[[list[Path]], Opened], version: str | None) -> None:
        self.name = ", ".join(str(origin.folder) for origin in origins)
        self._load = load
        self._opened: Opened | None = None
        self.origins = list(origins)
        self.is_named = all(origin.is_version for origin in origins)  # the user has said which version is meant
        if version is not None:
            self.switch_to(version)
        elif self.is_named:
            self.switch_to(self.sha256)
        else:
            for origin in origins:
                origin.require_published_tokenizer()
        self.get()

    @property
    def sha256(self) -> str:
        return combined_sha256(self.origins)

    def switch_to(self, version: str) -> None:
        origins = with_version(self.origins, version)
        if combined_sha256(origins) != self.sha256:
            self._opened = None
        self.origins, self.is_named = origins, True

    def get(self) -> Opened:
        # Not done while unpickling: a DataLoader reports the error of a fetch, but only that a worker died before.
        if self._opened is None:
            try:
                self._opened = self._open()
            except (CorpusError, OSError) as error:
                raise LoaderError(str(error)) from None
        return self._opened

    def _open(self) -> Opened:
        while True:
            folders = [origin.reachable_folder() for origin in self.origins]
            try:
                opened = self._load(folders)
            except (CorpusError, OSError):
                if self._are_unchanged(folders):
                    raise
            else:
                if self._are_unchanged(folders):
                    return opened

    def _are_unchanged(self, folders: list[Path]) -> bool:
        """A build may have replaced one while it was being opened."""
        return folders == [origin.reachable_folder() for origin in self.origins]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}
