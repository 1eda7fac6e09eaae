"""Preference packs."""

from __future__ import annotations

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpus_assets.loaders.origins import Origin, expanded
from corpus_assets.loaders.pinning import Pinned
from corpus_assets.preferences.format import map_examples


class PreferenceDataset:
    """An item has `prompt_ids`, and either `chosen_ids` and `rejected_ids`, or `completion_ids` and `label`."""

    def __init__(self, folder: str | PathLike[str], split: str = "train", *, version: str | None = None) -> None:
        self._pinned = Pinned([Origin(expanded(folder), _no_files)], partial(_open, split), version)
        self._is_unmarked = split == "train"

    @property
    def sha256(self) -> str:
        return self._pinned.sha256

    @property
    def tokenizer_path(self) -> Path | None:
        return self._pinned.origins[0].tokenizer_path

    def __len__(self) -> int:
        return len(self._pinned.get())

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self._is_unmarked:  # The mark keeps this version when later builds replace it.
            self._pinned.origins[0].mark_trained()
            self._is_unmarked = False
        return dict(self._pinned.get().slice(range(len(self))[index], 1).to_pylist()[0])


def _no_files(_folder: Path) -> list[Path]:
    return []


def _open(split: str, folders: list[Path]) -> pa.Table:
    return map_examples(folders[0], split)
