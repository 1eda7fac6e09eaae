"""What the report reads from an asset's files. However large they are, it reads a bounded sample, once a version."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, to_numpy
from corpus_assets.core.manifest import Asset
from corpus_assets.curation.filter.thresholds import DISTRIBUTIONS
from corpus_assets.sources.ledger import DROPPED

BINS_PER_DOUBLING = 4
MOST_ROW_GROUPS = 4
MOST_VALUES = 1 << 20
EXAMPLES_PER_REASON = 3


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
    dropped: list[dict[str, Any]] = []
    signals: list[dict[str, Any]] = []  # of a filter


def details_of(asset: Asset) -> Details:
    details = Details()
    with suppress(OSError, ValueError, LookupError, EOFError, pa.ArrowException):  # damage is for the checks to report
        details.lengths = _lengths(asset)
        if asset.manifest.stats.get("dropped") and DROPPED in asset.manifest.files:
            details.dropped = _dropped_examples(asset.folder / DROPPED)
        if DISTRIBUTIONS in asset.manifest.files:
            details.signals = msgspec.json.decode((asset.folder / DISTRIBUTIONS).read_bytes())
    return details


def _spread(count: int, most: int) -> Array:
    """Up to `most` of `count` positions, evenly apart."""
    return np.linspace(0, count - 1, min(count, most), dtype=np.int64)


def _column(path: Path, name: str) -> tuple[Array, int]:
    with pq.ParquetFile(path) as file:
        groups = _spread(file.num_row_groups, MOST_ROW_GROUPS).tolist()
        return to_numpy(file.read_row_groups(groups, [name])[name]), file.metadata.num_rows


def _mapped(values: Array) -> tuple[Array, int]:
    runs = np.array_split(values, MOST_ROW_GROUPS)
    return np.concatenate([run[: MOST_VALUES // MOST_ROW_GROUPS] for run in runs]), len(values)


_LENGTH_FILES: dict[str, tuple[str, Callable[[Path], tuple[Array, int]]]] = {
    "train.documents.parquet": ("tokens per training document", lambda path: _column(path, "length")),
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


def _dropped_examples(path: Path) -> list[dict[str, Any]]:
    examples: dict[str, list[dict[str, Any]]] = {}
    with pq.ParquetFile(path, read_dictionary=["source", "file", "reason", "matched_file"]) as file:
        for group in _spread(file.num_row_groups, MOST_ROW_GROUPS).tolist():
            table = file.read_row_group(group)
            reasons = table["reason"].combine_chunks()
            codes = to_numpy(reasons.indices)
            for code, reason in enumerate(reasons.dictionary.to_pylist()):
                rows = examples.setdefault(reason, [])
                for at in np.flatnonzero(codes == code)[: EXAMPLES_PER_REASON - len(rows)].tolist():
                    rows += table.slice(at, 1).to_pylist()
    return [row for rows in examples.values() for row in rows]
