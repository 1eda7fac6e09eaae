"""Token shards as windows of their `context`."""

from __future__ import annotations

from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_manifest
from corpus_assets.loaders.dataset import TokenDataset
from corpus_assets.loaders.origins import Origin, expanded
from corpus_assets.loaders.pinning import Pinned
from corpus_assets.loaders.windows import MappedRows, Windows
from corpus_assets.shards.format import CORPUS_MANIFEST, PERMUTED, Stream


class TokenShardDataset(TokenDataset):
    """One split of a `token_shards` asset. Every token is trained on, except the last window's padding."""

    def __init__(
        self,
        folder: str | PathLike[str],
        split: str = "train",
        *,
        version: str | None = None,
        position_ids: bool | None = None,
    ) -> None:
        records = Pinned([Origin(expanded(folder), _outside_files)], partial(_ShardWindows, split), version)
        super().__init__(records, position_ids, is_training_split=split == "train")


def _outside_files(folder: Path) -> list[Path]:
    return [] if read_manifest(folder) else [folder / CORPUS_MANIFEST]


class _ShardWindows(Windows):
    def __init__(self, split: str, folders: list[Path]) -> None:
        [folder] = folders
        if not (folder / CORPUS_MANIFEST).is_file():
            raise CorpusError(f"{folder} has no {CORPUS_MANIFEST}. Give the folder of a built `token_shards` entry.")
        stream = Stream(folder, split)
        if not len(stream):
            raise CorpusError(f"The {split} split of {folder} is empty. Raise its share in a source.")
        for path, size in zip(stream.paths, np.diff(stream.offsets) * stream.dtype.itemsize, strict=True):
            if path.stat().st_size != size:
                raise CorpusError(f"{path} has {path.stat().st_size:,} bytes, not {size:,}. Copy or build it again.")
        length = stream.manifest["context"]
        super().__init__(
            MappedRows([(path, stream.dtype) for path in stream.paths], length), length, [(stream.documents, 0)]
        )
        self._real_tokens = stream.real_tokens
        self.is_permuted = stream.manifest.items() >= PERMUTED.items()

    def read(self, records: Array) -> tuple[Array, Array]:
        mask = np.ones((len(records), self.length), bool)
        mask[records == self.count - 1, self._real_tokens - (self.count - 1) * self.length :] = False
        return self.ids.take(records), mask
