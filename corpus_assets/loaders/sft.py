"""SFT packs, and pairs of id and mask files that were made elsewhere."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_manifest
from corpus_assets.loaders.dataset import TokenDataset
from corpus_assets.loaders.errors import LoaderError
from corpus_assets.loaders.origins import Origin, expanded
from corpus_assets.loaders.pinning import Pinned
from corpus_assets.loaders.windows import MappedRows, Windows
from corpus_assets.sft.format import Pair, ids_path, mask_path


class SFTPackedDataset(TokenDataset):
    """The records of one prefix, such as `build/sft/train`, or of several in turn."""

    def __init__(
        self,
        prefixes: str | PathLike[str] | Iterable[str | PathLike[str]],
        sequence_length: int | None = None,
        *,
        version: str | None = None,
        position_ids: bool | None = None,
    ) -> None:
        paths = list(map(expanded, [prefixes] if isinstance(prefixes, str | PathLike) else prefixes))
        if not paths:
            raise LoaderError("No prefix was given. Give one such as build/sft/train, or a list of them.")
        origins = [Origin(path.parent, partial(_outside_files, path.name)) for path in paths]
        splits = [path.name for path in paths]
        records = Pinned(origins, partial(_PairWindows, splits, sequence_length), version)
        super().__init__(records, position_ids, is_training_split="train" in splits)


def _outside_files(split: str, folder: Path) -> list[Path]:
    manifest = read_manifest(folder)
    paths = [ids_path(folder / split), mask_path(folder / split)]
    return [] if manifest and paths[0].name in manifest.files else paths


class _PairWindows(Windows):
    def __init__(self, splits: list[str], length: int | None, folders: list[Path]) -> None:
        prefixes = [folder / split for folder, split in zip(folders, splits, strict=True)]
        pairs = [Pair(prefix, length) for prefix in prefixes]
        _require_agreement(prefixes, pairs)
        length = pairs[0].sequence_length
        ids = MappedRows([(pair.ids_path, pair.dtype) for pair in pairs], length)
        self._mask = MappedRows([(pair.mask_path, np.dtype(np.uint8)) for pair in pairs], length)
        indexes = [pair.documents for pair in pairs]
        super().__init__(ids, length, list(zip(indexes, ids.offsets.tolist(), strict=False)))

    def read(self, records: Array) -> tuple[Array, Array]:
        return self.ids.take(records), self._mask.take(records) != 0


def _require_agreement(prefixes: list[Path], pairs: list[Pair]) -> None:
    named = list(zip(prefixes, pairs, strict=True))
    lengths = {pair.sequence_length: prefix for prefix, pair in named}
    tokenizers = {pair.manifest.tokenizer_sha256: prefix for prefix, pair in named if pair.manifest}
    for what, found in (("sequence lengths", lengths), ("tokenizers", tokenizers)):
        if len(found) > 1:
            listing = " and ".join(f"{prefix} ({value})" for value, prefix in found.items())
            raise CorpusError(f"These packs have different {what}: {listing}. Build them alike, or load them apart.")
