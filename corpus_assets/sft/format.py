"""The SFT pack layout: for each split, raw ids and a raw loss mask in whole records, and a document index.

The index is that of token shards, with `start` counted from the start of the .bin files; its rows ascend by
`start`, and what no row covers is padding. A split without conversations has an index and no .bin files.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_json, write_json
from corpus_assets.shards.format import documents_path, dtype_named

SFT_MANIFEST = "sft_manifest.json"
FOREIGN_DTYPE = np.dtype("<u2")  # of a pair that comes without a manifest
NO_LOSS = -100  # the label that torch's cross entropy skips


class SplitCounts(msgspec.Struct):
    records: int
    documents: int
    real_tokens: int  # padding left out
    trained_tokens: int


class SftManifest(msgspec.Struct):
    sequence_length: int
    dtype: str  # such as "little-endian uint16"
    vocab_size: int
    eos_token_id: int
    pad_token_id: int
    tokenizer_name: str
    tokenizer_sha256: str
    packing: str
    seed: int
    splits: dict[str, SplitCounts]


def ids_path(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}.input_ids.bin")


def mask_path(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}.loss_mask.bin")


def write_manifest(folder: Path, manifest: SftManifest) -> None:
    write_json(folder / SFT_MANIFEST, msgspec.to_builtins(manifest))


def read_manifest(folder: Path) -> SftManifest:
    try:
        return msgspec.convert(read_json(folder / SFT_MANIFEST), SftManifest)
    except msgspec.ValidationError as error:
        raise CorpusError(f"{folder / SFT_MANIFEST} is damaged ({error}). Build the pack again.") from error


class Pair:
    """The two files of one prefix, such as `build/sft/train`, whoever made them.

    It holds no open file, so it can be sent to workers.
    """

    def __init__(self, prefix: Path, sequence_length: int | None = None) -> None:
        self.ids_path, self.mask_path = ids_path(prefix), mask_path(prefix)
        manifest = read_manifest(prefix.parent) if (prefix.parent / SFT_MANIFEST).exists() else None
        self.manifest = manifest if manifest and prefix.name in manifest.splits else None
        self.documents = documents_path(prefix.parent, prefix.name)  # a pair made elsewhere may lack it
        self.dtype: np.dtype[Any] = dtype_named(self.manifest.dtype) if self.manifest else FOREIGN_DTYPE
        if self.manifest and not self.manifest.splits[prefix.name].records:
            raise CorpusError(f"{prefix} is empty: no conversation fell in that split.")
        for path in (self.ids_path, self.mask_path):
            if not path.is_file():
                raise CorpusError(f"{path} is missing. A prefix such as build/sft/train names both files of a pair.")
        self.sequence_length = self._length(prefix, sequence_length)
        self.records = self._count_records(prefix)

    def ids(self) -> Array:
        """Mapped, one row for each record."""
        return self._mapped(self.ids_path, self.dtype)

    def mask(self) -> Array:
        """Mapped uint8, one row for each record."""
        return self._mapped(self.mask_path, np.dtype(np.uint8))

    def _mapped(self, path: Path, dtype: np.dtype[Any]) -> Array:
        return np.asarray(np.memmap(path, dtype, "r", shape=(self.records, self.sequence_length)))

    def _length(self, prefix: Path, given: int | None) -> int:
        if self.manifest:
            if given not in (None, recorded := self.manifest.sequence_length):
                raise CorpusError(f"{prefix} has records of {recorded:,} tokens, not {given:,}. Leave the length out.")
            return recorded
        if given is None or given < 1:
            raise CorpusError(f"{prefix} has no {SFT_MANIFEST} beside it, so give a positive `sequence_length`.")
        return given

    def _count_records(self, prefix: Path) -> int:
        id_bytes, tokens = self.ids_path.stat().st_size, self.mask_path.stat().st_size
        if id_bytes != tokens * self.dtype.itemsize:
            raise CorpusError(
                f"{prefix} has unequal sizes: {id_bytes:,} bytes of {self.dtype.name} ids, and a mask of {tokens:,} "
                "tokens. Copy or build both files again."
            )
        if not tokens:
            raise CorpusError(f"{prefix} is empty: both files have 0 bytes.")
        if tokens % self.sequence_length:
            raise CorpusError(
                f"{prefix} ends in a partial record: {tokens:,} tokens are no multiple of {self.sequence_length:,}. "
                "Check `sequence_length`, and that the files are whole."
            )
        return tokens // self.sequence_length
