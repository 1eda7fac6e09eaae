"""The rows of the summary, groups and steps tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.rollouts.format import SUMMARY, Row
from corpus_assets.rollouts.join import JoinedStep, TrainRow
from corpus_assets.rollouts.samples import Sample, Status, numeric_reward, weight_versions

ZERO_STD = 1e-12


def summary_rows(step: JoinedStep) -> list[Row]:
    rows = []
    for sample, key in zip(step.samples, step.keys, strict=True):
        row: Row = dict.fromkeys(SUMMARY.names) | {"sample_index": key[0], "sample_occurrence": key[1]}
        row |= _sample_columns(sample) | _version_columns(sample, step.rollout_id)
        if train := step.train_rows.get(key):
            row |= _train_columns(train)
        rows.append(row)
    return rows


def group_rows(summary: Sequence[Row], *, evaluation: bool) -> list[Row]:
    """Samples without a group count as one, which comes first."""
    members: dict[int | None, list[Row]] = {}
    for row in summary:
        members.setdefault(row["group_index"], []).append(row)
    rows = []
    for group in sorted(members, key=lambda group: (group is not None, group)):
        mean, std = _mean_and_std(members[group], "reward" if evaluation else "raw_reward")
        rows.append(
            {
                "group_index": group,
                "n": len(members[group]),
                "reward_mean": mean,
                "reward_std": std,
                "response_length_mean": _mean(members[group], "response_length"),
                "truncated_frac": _mean(members[group], "truncated"),
                "zero_std": mean is not None and (std is None or std <= ZERO_STD),
            }
        )
    return rows


def step_row(rollout_id: int, summary: Sequence[Row], groups: Sequence[Row]) -> Row:
    mean, std = _mean_and_std(summary, "raw_reward")
    return {
        "rollout_id": rollout_id,
        "n_samples": len(summary),
        "reward_mean": mean,
        "reward_std": std,
        "response_length_mean": _mean(summary, "response_length"),
        "truncated_frac": _mean(summary, "truncated"),
        "zero_std_group_frac": _mean(groups, "zero_std"),
        "mean_abs_lp_diff": _mean(summary, "mean_abs_lp_diff"),
        "mean_entropy": _mean(summary, "mean_entropy"),
        "mixed_version_frac": _mean(summary, "mixed_version"),
    }


def _sample_columns(sample: Sample) -> Row:
    prompt, spec, cache = sample.prompt, sample.spec_info or {}, sample.prefix_cache_info or {}
    roles = [turn.get("role") for turn in prompt if isinstance(turn, dict)] if isinstance(prompt, list) else None
    return {
        "group_index": None if sample.group_index is None else int(sample.group_index),
        "status": sample.status.value,
        "remove_sample": bool(sample.remove_sample),
        "response_length": int(sample.response_length),
        "total_length": len(sample.tokens),
        "reward": numeric_reward(sample),
        "tool_calls": None if roles is None else roles.count("tool"),
        "non_generation_time": None if sample.non_generation_time is None else float(sample.non_generation_time),
        "spec_accept_rate": _rate(spec, "spec_num_correct_drafts", "spec_num_proposed_drafts")
        if "spec_num_proposed_drafts" in spec
        else _rate(spec, "spec_accept_token_num", "spec_draft_token_num"),
        "prefix_cache_hit_rate": _rate(cache, "cached_tokens", "total_prompt_tokens"),
        "truncated": sample.status is Status.TRUNCATED,
        "alignment_failed": False,
    }


def _rate(counts: Mapping[str, Any], part: str, whole: str) -> float | None:
    return counts.get(part, 0) / counts[whole] if counts.get(whole) else None


def _version_columns(sample: Sample, rollout_id: int) -> Row:
    versions = weight_versions(sample)
    # A longer run of digits is a hash or a timestamp, and would not fit the column.
    oldest = min((int(version) for version in versions if version.isdecimal() and len(version) <= 18), default=None)
    return {
        "weight_version": versions[-1] if versions else None,
        "weight_version_min": oldest,
        "mixed_version": len(set(versions)) > 1 if versions else None,
        "staleness": None if oldest is None else rollout_id - oldest,
        "turns": len(sample.weight_versions or ()) or None,
    }


def _train_columns(train: TrainRow) -> Row:
    row: Row = {
        "raw_reward": train.raw_reward,
        "normalized_reward": train.reward,
        "dumped_rank": train.rank,
        "alignment_failed": train.alignment_failed,
    }
    if train.truncated is not None:
        row["truncated"] = train.truncated
    with np.errstate(all="ignore"):  # A diverged run gives inf and NaN, which the tables should show.
        return row | {name: float(np.float32(value)) for name, value in _statistics(train).items()}


def _statistics(train: TrainRow) -> dict[str, float]:
    """Summed in float64 and rounded to float32 afterwards, so that the order of a CPU's additions does not show."""
    mask = train.loss_mask > 0
    count = np.count_nonzero(mask)

    def masked(values: Array) -> Array:
        return (values if count == len(mask) else values[mask]).astype(np.float64)

    found: dict[str, float] = {}
    if not count:
        return found
    if train.entropy is not None:
        entropy = masked(train.entropy)
        found |= {"mean_entropy": entropy.sum() / count, "max_entropy": entropy.max()}
    if train.ref_entropy is not None:
        found["ref_entropy_mean"] = masked(train.ref_entropy).sum() / count
    if train.log_probs is not None and train.rollout_log_probs is not None:
        drift = masked(np.subtract(train.log_probs, train.rollout_log_probs, dtype=np.float32))
        size = np.abs(drift)
        found |= {"mean_abs_lp_diff": size.sum() / count, "max_abs_lp_diff": size.max()}
        found["mean_imp_ratio"] = np.exp(drift).sum() / count
    if train.advantages is not None:
        advantages = masked(train.advantages)
        found["adv_mean"] = advantages.sum() / count
        if count > 1:
            found["adv_std"] = np.sqrt(np.square(advantages - found["adv_mean"]).sum() / (count - 1))
    if train.returns is not None:
        found["return_mean"] = masked(train.returns).sum() / count
    return found


def _present(rows: Iterable[Row], column: str) -> list[float]:
    return [row[column] for row in rows if row[column] is not None]


def _mean(rows: Iterable[Row], column: str) -> float | None:
    values = _present(rows, column)
    return sum(values) / len(values) if values else None


def _mean_and_std(rows: Sequence[Row], column: str) -> tuple[float | None, float | None]:
    values, mean = _present(rows, column), _mean(rows, column)
    if mean is None or len(values) < 2:
        return mean, None
    # Measured from the first value, equal rewards give exactly zero, however their sum rounds.
    shifted = [value - values[0] for value in values]
    centre = sum(shifted) / len(values)
    return mean, math.sqrt(sum((value - centre) * (value - centre) for value in shifted) / (len(values) - 1))
