"""Checks of exported rows, which read the files as any other program would."""

from __future__ import annotations

import json
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import xxhash

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.exports.rows import exported_rows
from corpus_assets.exports.settings import RowExport
from corpus_assets.shards.index_checks import require_barred, require_disjoint
from corpus_assets.sources.checks import require_balance
from corpus_assets.sources.format import SPLITS, RowFinder, Rows
from corpus_assets.sources.parts import read_texts

ORIGIN = ["source", "file", "row"]
SAMPLED_ROWS = 64  # of each file


def _read(path: Path) -> tuple[pa.Table, list[dict[str, Any]]]:
    """Every row's origin, and the first rows whole."""
    if path.suffix == ".parquet":
        with pq.ParquetFile(path) as file:
            return file.read(ORIGIN), next(file.iter_batches(SAMPLED_ROWS)).to_pylist()
    with open(path, "rb") as lines:
        first = [json.loads(line) for line in islice(lines, SAMPLED_ROWS)]
    types = pa.schema([("source", pa.string()), ("file", pa.string()), ("row", pa.int64())])
    options = pyarrow.json.ParseOptions(types, unexpected_field_behavior="ignore")
    return pyarrow.json.read_json(path, pyarrow.json.ReadOptions(block_size=path.stat().st_size + 1), options), first


def _written(job: Job[RowExport], asset: Asset) -> tuple[Rows, list[Array], list[tuple[int, dict[str, Any]]]]:
    """The rows on offer, the positions among them of each split's rows, and some rows as they were written."""
    if _written not in job.memo:
        rows = exported_rows(job)[0]
        finder, by_split = RowFinder(rows), []
        samples: list[tuple[int, dict[str, Any]]] = []
        for split in SPLITS:
            found = [np.empty(0, np.int32)]
            for path in sorted(asset.folder.glob(f"{split}-*.{job.settings.format}")):
                origins, first = _read(path)
                found.append(finder.positions(origins.combine_chunks().to_batches()[0]))
                if (found[-1] < 0).any():
                    raise CheckFailed(f"{path.name} names a row that {job.settings.input} does not offer.")
                samples += zip(found[-1][: len(first)].tolist(), first, strict=True)
            by_split.append(np.concatenate(found))
        job.memo[_written] = rows, by_split, samples
    return job.memo[_written]


@check()
def rows_balance(job: Job[RowExport], asset: Asset) -> str:
    """Every row is in the files of its own split, or is listed in dropped.parquet."""
    rows, by_split, _ = _written(job, asset)
    for number, positions in enumerate(by_split):
        if len(wrong := positions[rows.table["split"][positions] != number]):
            raise CheckFailed(f"{rows.place(wrong[0])} is in the files of {SPLITS[number]}, which is not its split.")
    return require_balance(asset, rows_read=len(rows), rows_kept=sum(map(len, by_split)))


@check()
def samples_match_input(job: Job[RowExport], asset: Asset) -> str:
    """The first rows of each file have the input's final text, or its turns."""
    if job.settings.dropped:
        return "A dropped row has no final text to compare with."
    rows, _, samples = _written(job, asset)
    chats = [
        (position, row)
        for position, row in samples
        if rows.files[rows.table["file"][position]].content.columns.conversation
    ]
    for position, row in [] if chats else samples:
        if xxhash.xxh3_128_intdigest(row["text"].encode()) >> 64 != int(rows.table["text_hash"][position]):
            raise CheckFailed(f"{rows.place(position)} was written with another text.")
    for (position, row), text in zip(chats, read_texts(job, rows, np.array([at for at, _ in chats], int)), strict=True):
        written = json.loads(row["messages"]) if isinstance(row["messages"], str) else row["messages"]
        pairs = zip_longest(written, json.loads(text)["messages"], fillvalue={"role": None, "content": None})
        if any(
            ours["role"] != theirs["role"]
            or (isinstance(ours["content"], str) and ours["content"] != theirs["content"])
            for ours, theirs in pairs
        ):
            raise CheckFailed(f"{rows.place(position)} was written with other turns.")
    return f"{len(samples):,} rows."


@check()
def splits_are_disjoint(job: Job[RowExport], asset: Asset) -> str:
    """No text or split key is in two splits, and none that the recipe holds out is in the training files."""
    if job.settings.dropped:
        return "Dropped rows are no training data."
    rows, by_split, _ = _written(job, asset)
    return f"{require_disjoint(rows, by_split)} {require_barred(job, lambda: (rows, by_split))}"


CHECKS = [rows_balance, samples_match_input, splits_are_disjoint]
