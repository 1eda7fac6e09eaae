"""What every export holds beside its trainer's files: export_manifest.json and the config lines."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from corpus_assets.core.manifest import read_json
from corpus_assets.shards.format import dtype_named

EXPORT_MANIFEST = "export_manifest.json"
TRAINER_CONFIG = "trainer_config.txt"


class SplitSize(msgspec.Struct, frozen=True):
    documents: int
    tokens: int


class ExportManifest(msgspec.Struct, frozen=True, omit_defaults=True):
    format: str
    input_sha256: str
    input_dtype: str
    masked: bool  # the input is an SFT pack
    packed: bool  # its records hold several conversations each
    vocab_size: int
    eos_token_id: int
    pad_token_id: int
    sequence_length: int
    tokenizer: str  # its entry, whose folder is beside the export's
    tokenizer_name: str | None  # what nanotron loads
    splits: dict[str, SplitSize]  # those that have documents
    unpacked: bool
    bos_token_id: int | None = None  # where one opens each document

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.input_dtype)

    @property
    def version(self) -> str:
        """For names by which a trainer caches its indices, without a look at the contents."""
        return self.input_sha256[:12]


def read_export_manifest(folder: Path) -> ExportManifest:
    return msgspec.convert(read_json(folder / EXPORT_MANIFEST), ExportManifest)
