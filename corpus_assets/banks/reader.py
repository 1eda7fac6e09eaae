"""Looks up the vectors of texts in a feature bank."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from corpus_assets.banks.format import (
    BANK_MANIFEST,
    map_features,
    read_bank_manifest,
    read_index,
    row_peaks,
)
from corpus_assets.banks.keys import KeyIndex, keys_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_manifest

if TYPE_CHECKING:
    from corpus_assets.core.arrays import Array


class MissingText(CorpusError, KeyError):
    """Some texts have no row. `texts` lists them all."""

    def __init__(self, message: str, texts: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.texts = list(texts)

    def __str__(self) -> str:
        return str(self.args[0])


class FeatureBank:
    """A bank's folder, memory-mapped. It keeps the version that it opened, whatever is built afterwards."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()
        asset = read_manifest(self.path)
        self.sha256 = asset.sha256 if asset else None
        if asset and asset.kind == "imported_bank":
            self.path = (self.path / os.path.expanduser(asset.stats["bank_folder"])).resolve()
        try:
            self._open()
        except (FileNotFoundError, NotADirectoryError) as error:
            raise CorpusError(
                f"{self.path} is not a feature bank: {error.filename} is missing. Build it first."
            ) from None

    def _open(self) -> None:
        # Files are opened through one descriptor of the folder, so that a build cannot swap it between two of them.
        folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)

        def opened(name: str) -> BinaryIO:
            return open(name, "rb", opener=partial(os.open, dir_fd=folder))

        try:
            with opened(BANK_MANIFEST) as file:
                self.manifest = read_bank_manifest(file, self.path / BANK_MANIFEST)
            with opened(self.manifest.bank) as file:
                self.features = map_features(file, self.path / self.manifest.bank)
                stat = os.fstat(file.fileno())
            with opened(self.manifest.index) as file:
                self._index = KeyIndex(read_index(file, self.path / self.manifest.index))
        finally:
            os.close(folder)
        self._version = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if len(self._index.keys) != len(self):
            raise CorpusError(
                f"{self.path} has {len(self):,} rows but {len(self._index.keys):,} index entries. Build it again."
            )

    def __len__(self) -> int:
        return len(self.features)

    def __contains__(self, text: str) -> bool:
        return bool(self._index.positions(keys_of([text]))[0] >= 0)

    @property
    def hidden_size(self) -> int:
        return int(self.features.shape[1])

    def rows(self, texts: Iterable[str], *, as_query: bool = False) -> Array:
        """The row number of each text. Numbers may change when the bank is built again; vectors do not."""
        wanted = _listed(texts)
        rows = self._index.positions(keys_of(wanted))
        if as_query and self.manifest.prompts and self.manifest.prompts[0] != self.manifest.prompts[1]:
            second = self._index.positions(keys_of(self.manifest.prompts[1] + text.strip() for text in wanted))
            rows = np.where(second >= 0, second, rows)
        self._require(wanted, rows >= 0)
        return rows

    def lookup(self, texts: Iterable[str], *, as_query: bool = False) -> Array:
        """The vectors of these texts, in order, as one float16 array. Space around a text is ignored.

        `as_query` matters only for a text that is both a query and a candidate, where the two have different prompts.
        """
        wanted = _listed(texts)
        vectors = np.asarray(self.features).take(self.rows(wanted, as_query=as_query), axis=0)
        self._require(wanted, row_peaks(vectors) > 0)  # A row of zeros was never encoded.
        return vectors

    def _require(self, texts: list[str], present: Array) -> None:
        if present.all():
            return
        missing = list(dict.fromkeys(texts[position] for position in np.flatnonzero(~present)))
        named = ", ".join(repr(text[:200]) for text in missing[:10])
        rest = f" and {len(missing) - 10:,} more" if len(missing) > 10 else ""
        raise MissingText(f"{self.path} has no row for {named}{rest}. Add them to its input and build.", missing)

    def __getstate__(self) -> dict[str, Any]:
        """A worker process maps the files itself, rather than being sent a copy of them."""
        return {"path": self.path, "version": self._version}

    def __setstate__(self, state: dict[str, Any]) -> None:
        FeatureBank.__init__(self, state["path"])
        if self._version != state["version"]:
            raise CorpusError(f"{self.path} has been built again since it was opened. Open it anew.")


def _listed(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise TypeError("Give a list of texts; for one text, use `[text]`.")
    return list(texts)
