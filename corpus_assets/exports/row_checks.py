"""Checks of exported rows, which read the files as any other program would."""

from __future__ import annotations

import json
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import xxhash

from corpus_assets.core.arrays import to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import Frame, Partition, Table
from corpus_assets.exports.rows import exported_rows
from corpus_assets.exports.settings import RowExport
from corpus_assets.rows.sampling import read_texts
from corpus_assets.shards.index_checks import Indexed, joined_with_rows, require_barred, require_disjoint
from corpus_assets.sources.checks import require_balance
from corpus_assets.sources.format import SPLITS

ORIGIN = ["source", "file", "row"]
SAMPLED_ROWS = 64  # of each file


def _first_rows(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".parquet":
        with pq.ParquetFile(path) as file:
            return list(next(file.iter_batches(SAMPLED_ROWS)).to_pylist())
    with open(path, "rb") as lines:
        return [json.loads(line) for line in islice(lines, SAMPLED_ROWS)]


def _origins(path: Path, file_number: int) -> Frame:
    """`number` has the file's number above the row's, so that the first rows of each file can be found again."""
    if path.suffix == ".parquet":
        with pq.ParquetFile(path) as file:
            table = file.read(ORIGIN)
    else:
        types = pa.schema([("source", pa.string()), ("file", pa.string()), ("row", pa.int64())])
        options = pyarrow.json.ParseOptions(types, unexpected_field_behavior="ignore")
        table = pyarrow.json.read_json(path, pyarrow.json.ReadOptions(block_size=path.stat().st_size + 1), options)
    columns = {name: table[name].combine_chunks() for name in ("source", "file")} | {"row": to_numpy(table["row"])}
    return Frame(
        columns | {"number": file_number << 32 | np.arange(len(table)), "length": np.zeros(len(table), np.uint8)}
    )


def _written(job: Job[RowExport], asset: Asset) -> tuple[Indexed, list[Path]]:
    """The rows in the files joined with those on offer, and the files."""
    if _written not in job.memo:
        paths: list[Path] = []
        by_split = []
        for split in SPLITS:
            own = sorted(asset.folder.glob(f"{split}-*.{job.settings.format}"))
            reads = [partial(_origins, path, number) for number, path in enumerate(own, len(paths))]
            partitions = (Partition(read, 0, path.stat().st_size // 10) for read, path in zip(reads, own, strict=True))
            by_split.append(Table(job.workers, partitions).stored("checking"))
            paths += own
        indexed = joined_with_rows(exported_rows(job), by_split)
        if unknown := indexed.documents.filter(lambda frame: frame["position"] < 0).first("number"):
            raise CheckFailed(
                f"{paths[unknown['number'][0] >> 32].name} names a row that {job.settings.input} does not offer."
            )
        job.memo[_written] = indexed, paths
    return job.memo[_written]


@check()
def rows_balance(job: Job[RowExport], asset: Asset) -> str:
    """Every row is in the files of its own split, or is listed in dropped.parquet."""
    (rows, written), _ = _written(job, asset)
    if wrong := written.filter(lambda frame: frame["split"] != frame["listed_in"]).first():
        split = SPLITS[wrong["listed_in"][0]]
        raise CheckFailed(f"{rows.place(wrong)} is in the files of {split}, which is not its split.")
    return require_balance(asset, rows_read=len(rows), rows_kept=written.max_rows)


@check()
def samples_match_input(job: Job[RowExport], asset: Asset) -> str:
    """The first rows of each file have the input's final text, or its turns."""
    if job.settings.dropped:
        return "A dropped row has no final text to compare with."
    (rows, documents), paths = _written(job, asset)
    sample = documents.filter(lambda frame: frame["number"] & 0xFFFFFFFF < SAMPLED_ROWS).read()
    sample, written = sample[np.argsort(sample["number"])], (row for path in paths for row in _first_rows(path))
    are_chats = any(rows.files[file].content.columns.conversation for file in sample["file"].tolist())
    texts = read_texts(job, rows, sample) if are_chats else []
    for number, row in enumerate(written):
        if are_chats and not _has_turns(row["messages"], json.loads(texts[number])["messages"]):
            raise CheckFailed(f"{rows.place(sample, number)} was written with other turns.")
        if not are_chats and xxhash.xxh3_128_intdigest(row["text"].encode()) >> 64 != int(sample["text_hash"][number]):
            raise CheckFailed(f"{rows.place(sample, number)} was written with another text.")
    return f"{len(sample):,} rows."


def _has_turns(written: Any, expected: list[Any]) -> bool:
    turns = json.loads(written) if isinstance(written, str) else written
    return all(
        ours["role"] == theirs["role"]
        and (not isinstance(ours["content"], str) or ours["content"] == theirs["content"])
        for ours, theirs in zip_longest(turns, expected, fillvalue={"role": None, "content": None})
    )


@check()
def splits_are_disjoint(job: Job[RowExport], asset: Asset) -> str:
    """No text or split key is in two splits, and none that the recipe holds out is in the training files."""
    if job.settings.dropped:
        return "Dropped rows are no training data."
    indexed, _ = _written(job, asset)
    return f"{require_disjoint(indexed)} {require_barred(job, lambda: indexed)}"


CHECKS = [rows_balance, samples_match_input, splits_are_disjoint]
