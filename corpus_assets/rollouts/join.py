"""Joins a step's samples with the rows that its training ranks hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.rollouts.archive import Convert
from corpus_assets.rollouts.errors import DumpMismatch
from corpus_assets.rollouts.layout import StepFiles
from corpus_assets.rollouts.loading import RankRow, TrainFile, load_samples, load_train_file, well_formed
from corpus_assets.rollouts.samples import Sample, ids_of
from corpus_assets.rollouts.slices import assemble, cp_ranks_of

Key = tuple[int, int]  # a sample's index, and how many earlier samples of the file have that index
REPLICA_TOLERANCE = 1e-5  # ranks may add the same numbers in another order


@dataclass(frozen=True, eq=False)
class TrainRow:
    """The training side of one sample. `DumpReader` gives its vectors as torch tensors."""

    rank: int
    tokens: Any
    response_length: int
    total_length: int
    reward: float  # after normalisation
    raw_reward: float | None
    truncated: bool | None
    loss_mask: Any
    alignment_failed: bool
    copies: int  # how many rows of train files hold the sample
    disagreement: str | None  # how two of them differ where they should not
    log_probs: Any = None
    rollout_log_probs: Any = None
    ref_log_probs: Any = None
    entropy: Any = None
    ref_entropy: Any = None
    advantages: Any = None
    returns: Any = None


@dataclass(frozen=True, eq=False)
class JoinedStep:
    rollout_id: int
    evaluation: bool
    samples: list[Sample]
    keys: list[Key]  # of each sample
    ids: list[Array]  # each sample's tokens
    train_rows: dict[Key, TrainRow]

    @property
    def train_coverage(self) -> float:
        return len(self.train_rows) / len(self.samples) if self.samples else 0.0


def join_step(folder: Path, files: StepFiles, convert: Convert | None = None) -> JoinedStep:
    """`convert` is applied to the tensors within samples."""
    step = files.step
    samples = load_samples(folder / step.file, step.rollout_id, convert)
    train_files = [load_train_file(folder / name, step.rollout_id) for name in files.train]
    seen: Counter[int] = Counter()
    keys = []
    for sample in samples:
        keys.append((sample.index, seen[sample.index]))
        seen[sample.index] += 1
    try:
        with well_formed(folder / step.file):
            ids = [ids_of(sample) for sample in samples]
            raw_rewards = _raw_rewards(train_files, len(samples))
            rows = {
                keys[position]: _train_row(held, twinned, {name: raw[position] for name, raw in raw_rewards.items()})
                for position, (held, twinned) in sorted(_rows_by_position(samples, ids, train_files).items())
            }
    except DumpMismatch as error:
        raise DumpMismatch(
            f"{folder}, {step}: {error} If files of two runs are mixed there, remove those of the other run."
        ) from None
    return JoinedStep(step.rollout_id, step.evaluation, samples, keys, ids, rows)


def _raw_rewards(train_files: Sequence[TrainFile], count: int) -> dict[str, list[float | None]]:
    found = {file.name: file.raw_rewards for file in train_files if file.raw_rewards is not None}
    for name, rewards in found.items():
        if len(rewards) != count:
            raise DumpMismatch(f"{name} has a raw_reward of {len(rewards)} values for {count} samples.")
    return found


def _rows_by_position(
    samples: list[Sample], ids: list[Array], train_files: Sequence[TrainFile]
) -> dict[int, tuple[list[RankRow], bool]]:
    """Each sample's rows in rank order, and whether they fit another sample as well."""
    by_index: dict[int, list[int]] = {}
    for position, sample in enumerate(samples):
        by_index.setdefault(sample.index, []).append(position)
    by_tokens: dict[tuple[int, bytes], list[int]] = {}
    for position, sample in enumerate(samples):
        if len(by_index[sample.index]) > 1:
            by_tokens.setdefault((sample.index, ids[position].tobytes()), []).append(position)
    found: dict[int, tuple[list[RankRow], bool]] = {}
    for row in (row for file in train_files for row in file.rows):
        positions = by_index.get(row.index, [])
        if not positions:
            raise DumpMismatch(f"{row.file} has sample index {row.index} absent from the rollout file.")
        if row.position is not None:
            if not 0 <= row.position < len(samples) or samples[row.position].index != row.index:
                raise DumpMismatch(f"{row.file} has sample index {row.index} absent from position {row.position}.")
            positions = [row.position]
        elif len(positions) > 1:
            positions = by_tokens.get((row.index, row.tokens.astype(np.int64).tobytes()), positions[:1])
        differences = [_difference(row, samples[position], ids[position]) for position in positions]
        fitting = [position for position, differs in zip(positions, differences, strict=True) if not differs]
        if not fitting:
            raise DumpMismatch(
                f"rank {row.rank} ({row.file}) disagrees with the rollout file about the {differences[0]} "
                f"of sample {row.index}."
            )
        for position in fitting:
            found.setdefault(position, ([], len(fitting) > 1))[0].append(row)
    return found


def _difference(row: RankRow, sample: Sample, ids: Array) -> str | None:
    if row.total_length != len(ids):
        return "total length"
    if row.response_length != sample.response_length or not 0 <= row.response_length <= row.total_length:
        return "response length"
    if len(row.loss_mask) != row.response_length:
        return "length of the loss mask"
    return None if np.array_equal(row.tokens, ids) else "tokens"


def _train_row(rows: list[RankRow], twinned: bool, raw_rewards: dict[str, float | None]) -> TrainRow:
    first, layout = rows[0], cp_ranks_of(rows)
    fields = assemble(rows, *layout) if layout else {}
    # Samples with the same index and tokens share their rows, which then are no replicas of each other.
    replicas = [] if twinned else rows
    # An older dump that looks unsliced may only lack the column that tells slices apart.
    cp_ranks = layout[0] if layout and (first.cp_rank is not None or layout[1] > 1) else None
    return TrainRow(
        rank=first.rank,
        tokens=first.tokens,
        response_length=first.response_length,
        total_length=first.total_length,
        reward=first.reward,
        raw_reward=next(reversed(raw_rewards.values()), None),
        truncated=first.truncated,
        loss_mask=first.loss_mask,
        alignment_failed=layout is None or any(values is None for values in fields.values()),
        copies=len(rows),
        disagreement=_disagreement(replicas, cp_ranks, raw_rewards),
        **fields,
    )


def _disagreement(rows: list[RankRow], cp_ranks: list[int] | None, raw_rewards: dict[str, float | None]) -> str | None:
    """The first value that two files should both hold and do not."""
    held: list[tuple[str, int, str, Any]] = [("raw_reward", 0, file, raw) for file, raw in raw_rewards.items()]
    for number, row in enumerate(rows):
        unsliced = {"rewards": row.reward, "truncated": row.truncated, "loss_masks": row.loss_mask}
        held += [(name, 0, row.file, value) for name, value in unsliced.items()]
        # Where the layout is unknown, only a whole response is sure to be a replica.
        held += [
            (name, cp_ranks[number] if cp_ranks else 0, row.file, values)
            for name, values in row.slices.items()
            if cp_ranks or len(values) == row.response_length
        ]
    firsts: dict[tuple[str, int], tuple[str, Any]] = {}
    for name, part, file, value in held:
        if value is not None:
            first_file, first = firsts.setdefault((name, part), (file, value))
            if first is not value and not _same(first, value):
                return f"{file} disagrees with {first_file} about {name}"
    return None


def _same(one: Any, other: Any) -> bool:
    if not isinstance(one, np.ndarray):
        return bool(one == other or np.isclose(one, other, rtol=1e-6, atol=0, equal_nan=True))
    return one.shape == other.shape and (
        one.tobytes() == other.tobytes()
        or np.allclose(one, other, REPLICA_TOLERANCE, REPLICA_TOLERANCE, equal_nan=True)
    )
