"""What a trainer's layout provides, and the comparisons with which each reads itself back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CheckFailed, CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.exports.documents import DocumentRange
from corpus_assets.exports.format import ExportManifest
from corpus_assets.packs.streams import first_difference

INT32_LIMIT = 1 << 31


@dataclass(frozen=True)
class ConfigPaths:
    """The folders that config lines name."""

    export: str
    tokenizer: str


@dataclass(frozen=True)
class Layout:
    write: Callable[[Job[Any], DocumentRange, Path], None]  # It writes one split into the export's folder.
    read_back: Callable[[Job[Any], DocumentRange, Path], None]  # It raises CheckFailed unless they are equal.
    config: Callable[[ExportManifest, ConfigPaths], list[str]]
    pitfall: Callable[[DocumentRange], str | None] = lambda _split: None  # What the trainer would get wrong.


def require_int32(split: DocumentRange) -> None:
    manifest = split.manifest
    longest = max(int(spans.lengths.max()) for spans in split.spans())
    for what, count in (("ids", manifest.vocab_size - 1), ("document lengths", longest)):
        if count >= INT32_LIMIT:
            raise CorpusError(
                f"{manifest.format} stores {what} as int32, and {split.split} needs {count:,}. "
                "Export to nanotron or olmo instead."
            )


def raw_values(path: Path, dtype: np.typing.DTypeLike, offset: int = 0) -> Array:
    """All of a file from `offset`, mapped."""
    size, width = path.stat().st_size - offset, np.dtype(dtype).itemsize
    if size <= 0 or size % width:
        raise CheckFailed(f"{path.name} does not hold a whole number of {np.dtype(dtype).name} values.")
    return np.asarray(np.memmap(path, dtype, "r", offset))


def require_same(place: str, what: str, found: Iterable[Array], expected: Iterable[Array]) -> None:
    if (position := first_difference(found, expected)) is not None:
        raise CheckFailed(f"{place}: {what} {position:,} is missing, or is not the input's.")
