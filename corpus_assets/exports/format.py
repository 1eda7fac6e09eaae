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
    masked: bool  # Whether the input is an SFT pack.
    packed: bool  # Whether that pack's records hold several conversations each.
    vocab_size: int
    eos_token_id: int
    pad_token_id: int
    sequence_length: int
    tokenizer: str  # The tokenizer's entry, whose folder is beside the export's.
    tokenizer_name: str | None  # The name by which nanotron loads the tokenizer.
    splits: dict[str, SplitSize]  # Only the splits that have documents are listed.
    unpacked: bool
    bos_token_id: int | None = None  # It is set where a BOS opens each document.

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.input_dtype)

    @property
    def held_out_note(self) -> list[str]:
        """The config's comment on splits that it does not name, for layouts with a folder for each split."""
        held_out = [split for split in self.splits if split != "train"]
        return [f"# Held out, in folders beside train: {', '.join(held_out)}."] if held_out else []

    @property
    def version(self) -> str:
        """For names by which a trainer caches its indices, without a look at the contents."""
        return self.input_sha256[:12]


def read_export_manifest(folder: Path) -> ExportManifest:
    return msgspec.convert(read_json(folder / EXPORT_MANIFEST), ExportManifest)
