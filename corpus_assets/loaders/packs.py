"""Document packs, one piece to a record."""

from __future__ import annotations

import os
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_manifest
from corpus_assets.core.output.versions import VERSIONS
from corpus_assets.loaders.dataset import TokenDataset
from corpus_assets.loaders.origins import Origin, expanded
from corpus_assets.loaders.pinning import Pinned
from corpus_assets.packs.format import METADATA, TOKENS, Pack


class DocumentPackDataset(TokenDataset):
    """The pieces of `epoch_0`, or for `validation` those of the holdout, each padded to `max_seq_len`."""

    def __init__(
        self,
        folder: str | PathLike[str],
        split: str = "train",
        *,
        version: str | None = None,
        position_ids: bool | None = None,
    ) -> None:
        records = Pinned([Origin(expanded(folder), _outside_files)], partial(_PaddedPieces, split), version)
        super().__init__(records, position_ids, is_training_split=split == "train")


def _located(folder: Path) -> tuple[Path, int | None]:
    """The pack's own folder, and the holdout that an import settled on."""
    manifest = read_manifest(folder)
    if not manifest or manifest.kind != "imported_pack":
        return folder, None
    real = folder.resolve()
    published = real.parents[2] / real.parent.name if real.parent.parent.name == VERSIONS else real
    return published / os.path.expanduser(manifest.stats["pack_folder"]), manifest.stats["holdout_epoch"]


def _outside_files(folder: Path) -> list[Path]:
    pack, _ = _located(folder)
    if pack == folder and read_manifest(folder):
        return []
    return [pack / TOKENS, pack / METADATA, *sorted(pack.glob("epoch_*/doc_*.npy"))]


class _PaddedPieces:
    is_permuted, has_index = False, True

    def __init__(self, split: str, folders: list[Path]) -> None:
        [folder] = folders
        pack = Pack(*_located(folder))
        self._tokens, self._pieces = pack.tokens, pack.split(split)
        self._padding = pack.metadata.tokenizer_info.eos_token_id or 0
        self._dtype = np.promote_types(pack.tokens.dtype, np.min_scalar_type(self._padding))
        self.count, self.length = len(self._pieces), pack.metadata.max_seq_len
        if not self.count:
            raise CorpusError(f"{folder} has no {split} pieces.")

    def read(self, records: Array) -> tuple[Array, Array]:
        pieces = self._pieces[records]
        ids = np.full((len(records), self.length), self._padding, self._dtype)
        mask = np.zeros(ids.shape, bool)
        for row, (start, length) in enumerate(zip(pieces.starts.tolist(), pieces.lengths.tolist(), strict=True)):
            ids[row, :length] = self._tokens[start : start + length]
            mask[row, :length] = True
        return ids, mask

    def restarts(self, records: Array) -> Array:
        rows, lengths = np.arange(len(records)) * self.length, self._pieces.lengths[records].astype(np.int64)
        return np.sort(np.concatenate([rows, (rows + lengths)[lengths < self.length]]))
