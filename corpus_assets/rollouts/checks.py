"""Checks of rollout tables. They judge the published files alone, so they outlive the dump."""

from __future__ import annotations

import numpy as np
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, check
from corpus_assets.rollouts.format import read_dump, read_numbers, read_table
from corpus_assets.rollouts.settings import RolloutTables

CENTRED = 1e-3  # of a group's largest normalised reward, or of 1


def _place(asset: Asset, position: int) -> str:
    row = read_table(asset.folder, "samples", "rollout_id", "sample_index").slice(position, 1).to_pylist()[0]
    return f"Step {row['rollout_id']}, sample {row['sample_index']}"


def _steps(rollout_ids: Array) -> str:
    steps = np.unique(rollout_ids).tolist()
    return f"step{'s' * (len(steps) > 1)} {format_list(steps)}"


def _numbered(*columns: Array) -> Array:
    """A number for each row, from 0 and without gaps, that is equal where all columns are."""
    order = np.lexsort(columns[::-1])
    changes = np.zeros(len(order), bool)
    for column in columns:
        changes[1:] |= np.diff(column[order]) != 0
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(changes)
    return numbers


@check()
def tables_agree(_job: Job[RolloutTables], asset: Asset) -> str:
    """Every sample of every rollout file is in samples.parquet, and is counted once in its group and its step."""
    samples = read_numbers(asset.folder, "samples", "rollout_id", "evaluation")
    groups = read_numbers(asset.folder, "groups", "rollout_id", "evaluation", "n")
    steps = read_numbers(asset.folder, "steps", "rollout_id", "n_samples")
    files, count = read_dump(asset.folder).files, len(samples["rollout_id"])
    if not count == sum(file.samples for file in files) == len(read_table(asset.folder, "evidence", "copies")):
        raise CheckFailed(f"samples.parquet has {count:,} rows, which is not what the rollout files held.")
    if not all(np.array_equal(np.repeat(groups[key], groups["n"]), samples[key]) for key in samples):
        raise CheckFailed("The counts in groups.parquet are not those of samples.parquet.")
    trained = samples["rollout_id"][~samples["evaluation"]]
    if not np.array_equal(np.repeat(steps["rollout_id"], steps["n_samples"]), trained):
        raise CheckFailed("The counts in steps.parquet are not those of samples.parquet.")
    return f"{count:,} samples in {len(groups['n']):,} groups, from {len(files):,} rollout files."


@check(blocking=False)
def train_coverage_is_full(_job: Job[RolloutTables], asset: Asset) -> str:
    """Every sample of a training step has a train row. A live run's newest step lacks them for a while."""
    samples = read_numbers(asset.folder, "samples", "rollout_id", "evaluation", "dumped_rank")
    trained = ~samples["evaluation"]
    if not trained.any():
        raise CheckFailed(
            "The dump has no finished training step with samples. Is `path` right, and has the run begun?"
        )
    bare = trained & np.isnan(samples["dumped_rank"])
    if bare.any():
        raise CheckFailed(
            f"{bare.sum():,} of {trained.sum():,} samples have no train row, in {_steps(samples['rollout_id'][bare])}. "
            "Their train columns are null until the missing files arrive in train_data."
        )
    return f"All {trained.sum():,} training samples have a train row."


@check()
def replicas_agree(_job: Job[RolloutTables], asset: Asset) -> str:
    """Ranks that hold the same sample hold the same rewards and loss mask, and the same values for the same slice."""
    evidence = read_table(asset.folder, "evidence", "copies", "disagreement")
    if len(found := np.flatnonzero(to_numpy(evidence["disagreement"].is_valid()))):
        raise CheckFailed(
            f"{_place(asset, found[0])}: {evidence['disagreement'][found[0]].as_py()}. {len(found):,} samples are "
            "like that. If an earlier run left train files there, remove them."
        )
    return f"{np.count_nonzero(to_numpy(evidence['copies']) > 1):,} samples are in more than one train file."


@check()
def rewards_belong_to_samples(_job: Job[RolloutTables], asset: Asset) -> str:
    """Each reward, and each raw reward from the train side, is one that its sample was given in the rollout file."""
    raw, reward = read_numbers(asset.folder, "samples", "raw_reward", "reward").values()
    own = read_table(asset.folder, "evidence", "own_rewards")["own_rewards"]
    counts, values = to_numpy(pc.list_value_length(own)), to_numpy(pc.list_flatten(own))
    owners = np.repeat(np.arange(len(raw)), counts)
    astray = ~np.isnan(reward) & (counts > 0)
    astray[owners[reward[owners] == values]] = False
    if astray.any():
        raise CheckFailed(f"{_place(asset, int(astray.argmax()))} has a reward that is not its own.")
    compared = ~np.isnan(raw) & (counts > 0)
    wrong = compared.copy()
    # The tolerance allows for one side being float32.
    wrong[owners[np.isclose(raw[owners], values, rtol=1e-6, atol=1e-9)]] = False
    if len(found := np.flatnonzero(wrong)):
        raise CheckFailed(
            f"{_place(asset, found[0])} has the raw reward {raw[found[0]]:g}, but the rollout file gives it "
            f"{format_list(own[found[0]].as_py())}. {len(found):,} samples are like that. "
            "The train files are of another run, or the run changes raw rewards without saving them as `raw_reward` "
            "in each sample's metadata."
        )
    return f"{compared.sum():,} raw rewards equal their samples' own."


@check(blocking=False)
def context_parallel_slices_align(_job: Job[RolloutTables], asset: Asset) -> str:
    """The ranks' slices of every per-token field make up the whole response."""
    samples = read_numbers(asset.folder, "samples", "rollout_id", "alignment_failed")
    if (failed := samples["alignment_failed"]).any():
        raise CheckFailed(
            f"The slices of {failed.sum():,} samples do not add up, in {_steps(samples['rollout_id'][failed])}. "
            "Their statistics are null. Is the file of a context-parallel rank missing?"
        )
    return "Every per-token field covers its response."


@check(blocking=False)
def groups_are_mean_centred(_job: Job[RolloutTables], asset: Asset) -> str:
    """The normalised rewards of each whole group average zero, as under GRPO, and rank its samples as rewards do."""
    columns = ("rollout_id", "evaluation", "group_index", "reward", "normalized_reward")
    samples = {**read_numbers(asset.folder, "samples", *columns), **read_numbers(asset.folder, "evidence", "episode")}
    grouped = ~samples["evaluation"] & ~np.isnan(samples["group_index"])
    step, _, index, reward, value, episode = (samples[name][grouped] for name in (*columns, "episode"))
    group = _numbered(step, index)
    turn = _numbered(group, episode)
    scale = np.ones(group.max(initial=-1) + 1)
    np.fmax.at(scale, group, np.abs(value))
    # Newer runs give each episode one vote, however many samples it has; older ones each sample.
    means = [
        np.bincount(group, value * votes) / np.bincount(group, votes)
        for votes in (np.ones(len(group)), 1 / np.bincount(turn)[turn])
    ]
    mean = np.minimum(*np.abs(means))  # NaN for a group that lacks a train row
    if (off := mean > CENTRED * scale).any():
        raise CheckFailed(
            f"{off.sum():,} of {len(mean):,} groups are not mean-centred, in {_steps(step[off[group]])}. "
            "That is expected only if the run does not normalise rewards by group."
        )
    order = np.lexsort((value, reward, group))
    inverted = (np.diff(group[order]) == 0) & (np.diff(reward[order]) > 0) & (np.diff(value[order]) < -CENTRED)
    if inverted.any():
        raise CheckFailed(
            f"In {_steps(step[order[1:][inverted]])}, a sample has a higher reward than another of its group but a "
            "lower normalised one. That is expected only if the run reshapes rewards."
        )
    return f"{np.count_nonzero(~np.isnan(mean)):,} groups are mean-centred."


@check(blocking=False)
def most_groups_have_variance(_job: Job[RolloutTables], asset: Asset) -> str:
    """At most half of the training groups have one reward throughout, which leaves nothing to learn from them."""
    groups = read_numbers(asset.folder, "groups", "evaluation", "reward_mean", "zero_std")
    flat = groups["zero_std"][~groups["evaluation"] & ~np.isnan(groups["reward_mean"])]
    summary = f"{flat.sum():,} of {len(flat):,} groups have zero variance"
    if flat.sum() > len(flat) / 2:
        raise CheckFailed(f"{summary}. The prompts may be too easy or too hard.")
    return f"{summary}."


CHECKS = [
    tables_agree,
    train_coverage_is_full,
    replicas_agree,
    rewards_belong_to_samples,
    context_parallel_slices_align,
    groups_are_mean_centred,
    most_groups_have_variance,
]
