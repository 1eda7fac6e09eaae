"""Loads a step's files, whichever of miles and slime wrote them, and says why when it cannot."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.rollouts.archive import Convert, NotAllowed, load_archive
from corpus_assets.rollouts.errors import DumpMismatch, DumpStillWriting, DumpUnreadable
from corpus_assets.rollouts.layout import WRITING_SECONDS, age
from corpus_assets.rollouts.samples import Sample, sample_of

PER_TOKEN = ("log_probs", "rollout_log_probs", "ref_log_probs", "entropy", "ref_entropy", "advantages", "returns")
_REQUIRED = ("sample_indices", "response_lengths", "total_lengths", "tokens", "loss_masks", "rewards")
_OPTIONAL = ("truncated", "max_seq_lens", *PER_TOKEN)


@dataclass(frozen=True, slots=True)
class RankRow:
    """What one rank holds of one sample."""

    file: str
    rank: int
    cp_rank: int | None  # None in dumps that do not record it
    cp_size: int
    padded_length: int | None  # what context parallelism cuts up, where that is not the total length
    position: int | None  # in the rollout file, where the dump records it
    index: int
    response_length: int
    total_length: int
    tokens: Array
    loss_mask: Array
    reward: float
    truncated: bool | None
    slices: dict[str, Array]  # those of PER_TOKEN that the rank has


@dataclass(frozen=True)
class TrainFile:
    name: str
    rows: list[RankRow]
    raw_rewards: list[float | None] | None  # of the whole batch, in rollout order


def load_samples(path: Path, rollout_id: int, convert: Convert | None = None) -> list[Sample]:
    saved = _load(path, convert)
    with well_formed(path):
        _require_step(path, saved, rollout_id)
        return [sample_of(sample) for sample in saved["samples"]]


def load_train_file(path: Path, rollout_id: int) -> TrainFile:
    saved = _load(path)
    with well_formed(path):
        _require_step(path, saved, rollout_id)
        per_rank = "rollout_data" in saved
        rows = list((_rows_of_rank if per_rank else _rows_of_slime)(path.name, saved))
        raw = (saved["rollout_data"] if per_rank else saved).get("raw_reward")
        return TrainFile(path.name, rows, None if raw is None else [None if x is None else float(x) for x in raw])


@contextmanager
def well_formed(place: object) -> Iterator[None]:
    """A file may hold any value under any key. One that the block cannot use is the file's fault."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DumpUnreadable(
            f"{place} is not what miles or slime write: {reason}. Move the file out of the dump."
        ) from error


def _load(path: Path, convert: Convert | None = None) -> Any:
    try:
        return load_archive(path, convert)
    except (OSError, ImportError, MemoryError):
        raise
    except NotAllowed as error:  # Its checksum held, so waiting would not help.
        raise DumpUnreadable(
            f"{path} names {error}, which is not on the allow-list: loading it could run code. "
            "Have the run save plain values, tensors or numeric arrays there, or move the file out of the dump."
        ) from None
    except Exception as error:  # Damaged bytes break an unpickler in any number of ways.
        if age(path) < WRITING_SECONDS:
            raise DumpStillWriting(f"{path} is still being written. Try again shortly.") from error
        raise DumpUnreadable(
            f"{path} is corrupt or cut short ({type(error).__name__}: {error}). Restore it, or move it out of the dump."
        ) from error


def _require_step(path: Path, saved: Mapping[str, Any], rollout_id: int) -> None:
    if saved["rollout_id"] != rollout_id:
        raise DumpMismatch(
            f"{path} holds rollout_id {saved['rollout_id']}, not {rollout_id}. Give the file its own name back."
        )


def _rows_of_rank(file: str, saved: Mapping[str, Any]) -> Iterator[RankRow]:
    data = saved["rollout_data"]
    columns = {name: data[name] for name in _REQUIRED}
    columns |= {name: data[name] for name in _OPTIONAL if data.get(name) is not None}
    count = len(columns["sample_indices"])
    for name, column in columns.items():
        if len(column) != count:
            raise ValueError(f"`{name}` has {len(column)} entries for {count} rows")
    cp_rank = None if saved.get("cp_rank") is None else int(saved["cp_rank"])
    cp_size = int(saved.get("cp_size") or 1)
    padded = saved.get("qkv_format") == "bshd" and cp_size > 1
    for row in zip(*columns.values(), strict=True):
        values = dict(zip(columns, row, strict=True))
        padded_length = int(values["max_seq_lens"]) if padded else None
        yield _row(values, values["sample_indices"], file, int(saved["rank"]), cp_rank, cp_size, padded_length)


def _rows_of_slime(file: str, saved: Mapping[str, Any]) -> Iterator[RankRow]:
    """slime gathers all ranks into one file, with context-parallel slices already joined."""
    if saved["format_version"] != 2:
        raise ValueError(f"its format_version is {saved['format_version']}, and only 2 is known")
    ranks = {shard["data_parallel_rank"]: shard["rank"] for shard in saved.get("dp_shards") or ()}
    for values in saved["samples"]:
        rank = ranks.get(values.get("data_parallel_rank"), saved["rank"])
        yield _row(values, values["sample_index"], file, int(rank), cp_rank=0, cp_size=1, padded_length=None)


def _row(
    values: Mapping[str, Any],
    index: Any,
    file: str,
    rank: int,
    cp_rank: int | None,
    cp_size: int,
    padded_length: int | None,
) -> RankRow:
    position, truncated = values.get("rollout_position"), values.get("truncated")
    return RankRow(
        file,
        rank,
        cp_rank,
        cp_size,
        padded_length,
        position=None if position is None else int(position),
        index=int(index),
        response_length=int(values["response_lengths"]),
        total_length=int(values["total_lengths"]),
        tokens=_vector(values["tokens"]),
        loss_mask=_vector(values["loss_masks"]),
        reward=float(values["rewards"]),
        truncated=None if truncated is None else bool(truncated),
        slices={name: _vector(values[name]) for name in PER_TOKEN if values.get(name) is not None},
    )


def _vector(saved: object) -> Array:
    vector = np.asarray(saved).reshape(-1)
    if vector.dtype.kind not in "biuf":
        raise ValueError("a per-token column does not hold numbers")
    return vector
