"""The files of rollout tables: their columns, their one writer and their one reader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, offsets_of, strings, to_arrow, to_numpy
from corpus_assets.core.manifest import write_json

Row = dict[str, Any]
ROW_GROUP = 1 << 16
DUMP_JSON = "dump.json"
_INT, _FLOAT, _BOOL, _TEXT = pa.int64(), pa.float64(), pa.bool_(), pa.string()


def _columns(kind: pa.DataType, names: str) -> list[pa.Field]:
    """A name that ends in `?` can be null."""
    return [pa.field(name.removesuffix("?"), kind, nullable=name.endswith("?")) for name in names.split()]


STEP_KEY = _columns(_INT, "rollout_id") + _columns(_BOOL, "evaluation")
SUMMARY = pa.schema(
    _columns(_INT, "sample_index sample_occurrence group_index?")
    + _columns(_TEXT, "status")
    + _columns(_BOOL, "remove_sample")
    + _columns(_INT, "response_length total_length")
    + _columns(_FLOAT, "reward?")
    + _columns(_TEXT, "weight_version?")
    + _columns(_INT, "weight_version_min?")
    + _columns(_BOOL, "mixed_version?")
    + _columns(_INT, "staleness? turns? tool_calls?")
    + _columns(_FLOAT, "non_generation_time? spec_accept_rate? prefix_cache_hit_rate? raw_reward? normalized_reward?")
    + _columns(_BOOL, "truncated")
    + _columns(_INT, "dumped_rank?")
    + _columns(_FLOAT, "mean_entropy? max_entropy? ref_entropy_mean? mean_abs_lp_diff? max_abs_lp_diff?")
    + _columns(_FLOAT, "mean_imp_ratio? adv_mean? adv_std? return_mean?")
    + _columns(_BOOL, "alignment_failed")
)
GROUPS = pa.schema(
    _columns(_INT, "group_index? n")
    + _columns(_FLOAT, "reward_mean? reward_std? response_length_mean truncated_frac")
    + _columns(_BOOL, "zero_std")
)
STEPS = pa.schema(
    _columns(_INT, "rollout_id n_samples")
    + _columns(_FLOAT, "reward_mean? reward_std? response_length_mean? truncated_frac? zero_std_group_frac?")
    + _columns(_FLOAT, "mean_abs_lp_diff? mean_entropy? mixed_version_frac?")
)
# Row for row beside samples.parquet: what the checks and an `sft_pack` need to know of each sample.
EVIDENCE = pa.schema(
    _columns(_INT, "episode copies")
    + _columns(_TEXT, "disagreement?")
    + _columns(pa.list_(_FLOAT), "own_rewards")
    + _columns(_TEXT, "unfit?")
    + _columns(pa.uint64(), "text_hash? text_hash_low? key_hash")
    + _columns(pa.uint16(), "key_bucket")
)
TABLES = {
    "samples": pa.schema([*STEP_KEY, *SUMMARY]),
    "groups": pa.schema([*STEP_KEY, *GROUPS]),
    "steps": STEPS,
    "evidence": EVIDENCE,
}


class RolloutFile(msgspec.Struct):
    name: str  # below the dump folder, as the recipe spells that
    sha256: str
    bytes: int
    samples: int


class Dump(msgspec.Struct):
    """What an `sft_pack` needs to find the samples again."""

    files: list[RolloutFile]  # in the order of samples.parquet
    tokenizer: dict[str, str]  # name to sha256, of the files of the dump's own tokenizer
    validation: float
    test: float


def batch_of(rows: Sequence[Row], schema: pa.Schema) -> pa.RecordBatch:
    """Unlike `from_pylist`, this does not import pandas."""
    return pa.record_batch([_column([row.get(field.name) for row in rows], field.type) for field in schema], schema)


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_list(kind):
        offsets = to_arrow(offsets_of([len(value) for value in values]).astype(np.int32))
        return pa.ListArray.from_arrays(offsets, _column([item for value in values for item in value], kind.value_type))
    valid = np.array([value is not None for value in values], bool)
    if kind == _TEXT:
        texts = strings([(value or "").encode(errors="replace") for value in values]).cast(kind)
        return texts.take(to_arrow(np.arange(len(values)), valid))
    return to_arrow(np.array([0 if value is None else value for value in values], str(kind)), valid)


def write_table(folder: Path, name: str, batches: Iterable[pa.RecordBatch]) -> None:
    with pq.ParquetWriter(folder / f"{name}.parquet", TABLES[name], compression="zstd") as writer:
        pending, count = [], 0
        for batch in batches:
            pending.append(batch)
            count += len(batch)
            if count >= ROW_GROUP:
                writer.write_table(pa.Table.from_batches(pending))
                pending, count = [], 0
        if count:
            writer.write_table(pa.Table.from_batches(pending))


def read_table(folder: Path, name: str, *columns: str) -> pa.Table:
    with pq.ParquetFile(folder / f"{name}.parquet") as file:
        return file.read(list(columns) or None)


def read_numbers(folder: Path, name: str, *columns: str) -> Mapping[str, Array]:
    """Columns of numbers or booleans. One that can be null comes as floats, with NaN for null."""
    table, numbers = read_table(folder, name, *columns), {}
    for field in table.schema:
        column = table[field.name]
        if field.nullable:
            numbers[field.name] = np.full(len(column), np.nan)
            numbers[field.name][to_numpy(column.is_valid())] = to_numpy(column.drop_null())
        else:
            numbers[field.name] = to_numpy(column)
    return numbers


def write_dump(folder: Path, dump: Dump) -> None:
    write_json(folder / DUMP_JSON, dump)


def read_dump(folder: Path) -> Dump:
    return msgspec.json.decode((folder / DUMP_JSON).read_bytes(), type=Dump)
