"""What the report reads from an asset's files. However large they are, it reads a bounded sample, once a version."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, to_numpy
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.curation.filter.thresholds import DISTRIBUTIONS
from corpus_assets.report.samples.masking import masked

BINS_PER_DOUBLING = 4
MOST_ROW_GROUPS = 4
MOST_VALUES = 1 << 20
TRAINING_INDEX = "train.documents.parquet"
# What a damaged file raises. Damage is for the checks to report, and must not stop the report of it.
UNREADABLE = (CorpusError, OSError, ValueError, LookupError, EOFError, msgspec.DecodeError, pa.ArrowException)


class Lengths(msgspec.Struct):
    unit: str
    counted: int
    total: int  # more than `counted` where that is a sample
    median: int
    longest: int
    first_bin: int  # bin k starts at 2 ** (k / BINS_PER_DOUBLING)
    counts: list[int]

    @property
    def summary(self) -> str:
        sample = f", in a sample of {self.counted:,} of {self.total:,}" if self.counted < self.total else ""
        return f"median {self.median:,}, longest {self.longest:,}{sample}"


class Details(msgspec.Struct):
    lengths: Lengths | None = None
    source_tokens: dict[str, int] | None = None  # only where the stats do not count by original source
    signals: list[dict[str, Any]] = []  # of a filter


def details_of(asset: Asset, origins: Collection[str]) -> Details:
    """`origins` are the entries that its rows first come from."""
    details = Details()
    with suppress(*UNREADABLE):
        details.lengths = _lengths(asset)
        # A preference pack has no such count, and release 0.1.0 counted by curated entry.
        counted = asset.manifest.stats.get("source_tokens", {None: 0})
        if TRAINING_INDEX in asset.manifest.files and len(origins) > 1 and not set(counted) <= set(origins):
            details.source_tokens = _source_tokens(asset.folder / TRAINING_INDEX)
        if DISTRIBUTIONS in asset.manifest.files:
            details.signals = msgspec.json.decode((asset.folder / DISTRIBUTIONS).read_bytes())
            for row in (row for signal in details.signals for row in signal["neighbours"]):
                row["text"] = masked(row["text"], len(row["text"]))
    return details


def spread(count: int, most: int) -> Array:
    """Up to `most` of `count` positions, evenly apart."""
    return np.linspace(0, count - 1, min(count, most), dtype=np.int64)


def _column(path: Path, name: str) -> tuple[Array, int]:
    with pq.ParquetFile(path) as file:
        groups = spread(file.num_row_groups, MOST_ROW_GROUPS).tolist()
        return to_numpy(file.read_row_groups(groups, [name])[name]), file.metadata.num_rows


def _mapped(values: Array) -> tuple[Array, int]:
    runs = np.array_split(values, MOST_ROW_GROUPS)
    return np.concatenate([run[: MOST_VALUES // MOST_ROW_GROUPS] for run in runs]), len(values)


_LENGTH_FILES: dict[str, tuple[str, Callable[[Path], tuple[Array, int]]]] = {
    TRAINING_INDEX: ("tokens per training document", lambda path: _column(path, "length")),
    "epoch_0/doc_len.npy": ("tokens per training piece", lambda path: _mapped(np.load(path, mmap_mode="r"))),
    "lengths.i32": ("tokens per text", lambda path: _mapped(np.memmap(path, "<i4", "r"))),
    "rows.parquet": ("bytes per row", lambda path: _column(path, "bytes")),
}


def _lengths(asset: Asset) -> Lengths | None:
    name = next((name for name in _LENGTH_FILES if name in asset.manifest.files), None)
    if name is None:
        return None
    unit, read = _LENGTH_FILES[name]
    values, total = read(asset.folder / name)
    if not values.any():
        return None
    bins = (np.log2(np.maximum(values, 1), dtype=np.float64) * BINS_PER_DOUBLING).astype(np.int64)
    first = int(bins.min()) // BINS_PER_DOUBLING * BINS_PER_DOUBLING
    median = int(np.partition(values, len(values) // 2)[len(values) // 2])
    return Lengths(unit, len(values), total, median, int(values.max()), first, np.bincount(bins - first).tolist())


def _source_tokens(index: Path) -> dict[str, int]:
    tokens: Counter[str] = Counter()
    with pq.ParquetFile(index, read_dictionary=["source"], pre_buffer=False) as file:
        for batch in file.iter_batches(MOST_VALUES, columns=["source", "length"]):
            sources = batch["source"]
            sums = np.bincount(to_numpy(sources.indices), to_numpy(batch["length"]), len(sources.dictionary))
            tokens.update(dict(zip(sources.dictionary.to_pylist(), map(int, sums), strict=True)))
    return dict(tokens)
