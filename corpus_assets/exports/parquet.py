"""Pre-tokenized Parquet, as TRL's SFTTrainer takes: `input_ids`, `labels`, and `seq_lengths` where rows are packed."""

from __future__ import annotations

import glob
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, offsets_of, to_arrow, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.stage import Job
from corpus_assets.exports.documents import DocumentRange
from corpus_assets.exports.format import ExportManifest
from corpus_assets.exports.layout import ConfigPaths, Layout, require_int32, require_same
from corpus_assets.packs.documents import Spans
from corpus_assets.sft.format import NO_LOSS

FILE_TOKENS = 64_000_000

Part = tuple[DocumentRange, Path]


def _columns(manifest: ExportManifest) -> list[str]:
    if manifest.unpacked:
        return ["input_ids", "labels", "attention_mask"]
    return ["input_ids", "labels", "seq_lengths"] if manifest.packed else ["input_ids", "labels"]


def _row_edges(manifest: ExportManifest, group: Spans) -> Array:
    """Each row's first document, then the number of documents. A row is a record, or else one document."""
    if "seq_lengths" not in _columns(manifest):
        return np.arange(len(group.starts) + 1)
    records = group.starts // manifest.sequence_length
    return np.flatnonzero(np.diff(records, prepend=-1, append=-1))


def _lists(edges: Array, values: Array) -> pa.Array:
    return pa.ListArray.from_arrays(to_arrow(edges.astype(np.int32)), to_arrow(values))


def _table(part: DocumentRange, group: Spans) -> pa.Table:
    rows, names = _row_edges(part.manifest, group), _columns(part.manifest)
    edges, ids = offsets_of(group.lengths)[rows], part.ids_of(group).astype(np.int32)
    labels = np.where(part.mask_of(group), ids, NO_LOSS) if part.manifest.masked else ids
    columns = {"input_ids": _lists(edges, ids), "labels": _lists(edges, labels)}
    if "seq_lengths" in names:
        columns["seq_lengths"] = _lists(rows, group.lengths.astype(np.int32))
    if "attention_mask" in names:
        columns["attention_mask"] = _lists(edges, np.ones(len(ids), np.int8))
    return pa.table(columns)


def _write_part(task: Part) -> None:
    part, path = task
    tables = (_table(part, group) for group in part.groups())
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, compression="zstd", use_dictionary=False, write_statistics=False) as file:
        file.write_table(first, len(first))
        for table in tables:
            file.write_table(table, len(table))


def _read_part(task: Part) -> None:
    part, path = task
    groups, names = list(part.groups()), _columns(part.manifest)
    with pq.ParquetFile(path) as file:
        if file.schema_arrow.names != names or file.num_row_groups != len(groups):
            raise CheckFailed(f"{path.name} should have the columns {', '.join(names)}, in {len(groups)} row groups.")
        for number, group in enumerate(groups):
            _compare(f"{path.name}, row group {number}", file.read_row_group(number, use_threads=False), part, group)


def _compare(place: str, table: pa.Table, part: DocumentRange, group: Spans) -> None:
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    values = {name: to_numpy(column.flatten()) for name, column in columns.items()}
    rows = _row_edges(part.manifest, group)
    for name, column in columns.items():
        edges = rows if name == "seq_lengths" else offsets_of(group.lengths)[rows]
        require_same(place, f"the start of {name} in row", [to_numpy(column.offsets)], [edges])
    ids, trained = values["input_ids"], values["labels"] != NO_LOSS
    require_same(place, "token", [ids], [part.ids_of(group)])
    require_same(place, "label", [trained], [part.mask_of(group)])
    require_same(place, "label", [values["labels"] * trained], [ids * trained])
    if "seq_lengths" in values:
        require_same(place, "length", [values["seq_lengths"]], [group.lengths])
    if "attention_mask" in values:
        require_same(place, "attention value", [values["attention_mask"]], [np.ones(len(ids), np.int8)])


def _on_parts(job: Job[Any], function: Callable[[Part], None], split: DocumentRange, folder: Path, label: str) -> None:
    parts = list(split.divide(FILE_TOKENS))
    tasks = [(part, folder / f"{split.split}-{number:05}.parquet") for number, part in enumerate(parts)]
    job.workers.map(function, tasks, label=label, costs=[part.tokens for part in parts])


def write(job: Job[Any], split: DocumentRange, folder: Path) -> None:
    require_int32(split)
    _on_parts(job, _write_part, split, folder, "writing")


def read_back(job: Job[Any], split: DocumentRange, folder: Path) -> None:
    _on_parts(job, _read_part, split, folder, "checking")


def config(manifest: ExportManifest, folders: ConfigPaths) -> list[str]:
    if not manifest.masked:
        settings = ["packing=True,", "packing_strategy='wrapped',", f"max_length={manifest.sequence_length},"]
    elif "seq_lengths" in _columns(manifest):
        settings = [
            "packing=False,  # packing again would discard seq_lengths",
            "max_length=None,  # the default of 1024 would cut rows short",
            "assistant_only_loss=False,  # the labels already say so",
            "# With FlashAttention, add padding_free=True. TRL 1.10 ignores seq_lengths without it.",
            "# Packing cannot keep conversations apart under context parallelism, nor in models that ignore position",
            "# ids, such as Mamba and Bloom. For those, export with `unpacked: true`.",
        ]
    else:
        settings = ["max_length=None,  # the default of 1024 would cut rows short"]
    return [
        "from datasets import load_dataset",
        "",
        "dataset = load_dataset('parquet', data_files={",
        *(f"    {split!r}: {f'{glob.escape(folders.export)}/{split}-*.parquet'!r}," for split in manifest.splits),
        "})",
        f"tokenizer_folder = {folders.tokenizer!r}",
        "sft_settings = dict(  # for trl.SFTConfig",
        *(f"    {line}" for line in settings),
        ")",
    ]


LAYOUT = Layout(write, read_back, config)
