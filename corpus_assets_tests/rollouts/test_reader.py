import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_assets.rollouts import DumpMismatch, DumpReader, DumpStillWriting, DumpUnreadable
from corpus_assets.rollouts.slices import held_ranges
from corpus_assets_tests.rollouts.dumps import aged, cut_short, edited
from data.make_dump import PER_TOKEN, Ranks, random_samples, sample, write_rollout, write_step

LAYOUTS = [
    Ranks(data=1),
    Ranks(data=3, tensor=4),
    Ranks(pipeline=2, tensor=2),
    Ranks(context=2, tensor=2, pipeline=2),
    Ranks(context=4),
    Ranks(context=2, qkv_format="bshd"),
    Ranks(context=2, tensor=2, records_cp_rank=False),
    Ranks(tensor=2, records_cp_rank=False),
    Ranks(slime=True),
]


def assert_joined(step, samples, written):
    assert step.train_coverage == 1.0
    for key, saved, columns in zip(step.keys, samples, written, strict=True):
        row = step.train_rows[key]
        assert (row.tokens.tolist(), row.response_length) == (saved["tokens"], saved["response_length"])
        assert (row.raw_reward, row.reward) == (saved["reward"], columns["rewards"])
        assert torch.equal(row.loss_mask, columns["loss_masks"])
        assert all(torch.equal(getattr(row, name), columns[name]) for name in PER_TOKEN)
        assert not row.alignment_failed
        assert row.disagreement is None


@pytest.mark.parametrize("ranks", LAYOUTS, ids=str)
def test_each_sample_gets_its_own_train_row(tmp_path, ranks):
    samples = random_samples(3)
    written = write_step(tmp_path, 3, samples, ranks)
    assert_joined(DumpReader(tmp_path).load_joined(3), samples, written)


@pytest.mark.parametrize("ranks", [Ranks(), Ranks(context=2), Ranks(slime=True)], ids=str)
def test_repeated_indices_are_told_apart(tmp_path, ranks):
    samples = [saved | {"index": saved["index"] % 3} for saved in random_samples(0)]
    written = write_step(tmp_path, 0, samples, ranks)
    step = DumpReader(tmp_path).load_joined(0)
    assert list(step.train_rows) == [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1), (0, 2), (1, 2)]
    assert_joined(step, samples, written)


def test_slime_positions_tell_apart_even_equal_samples(tmp_path):
    samples = [sample(0, 0, [1], [2, 3], reward=reward) for reward in (0.0, 1.0)]
    written = write_step(tmp_path, 0, samples, Ranks(slime=True, tensor=4))
    step = DumpReader(tmp_path).load_joined(0)
    assert_joined(step, samples, written)
    assert {row.rank for row in step.train_rows.values()} == {0, 4}
    with edited(tmp_path / "train_data/0.pt") as saved:
        for entry in saved["samples"]:
            del entry["rollout_position"]
    rows = DumpReader(tmp_path).load_joined(0).train_rows.values()
    assert [(row.raw_reward, row.disagreement) for row in rows] == [(0.0, None), (1.0, None)]


@settings(max_examples=300)
@given(st.integers(1, 60), st.data(), st.integers(2, 4), st.integers(0, 9))
def test_a_rank_holds_the_tokens_that_its_chunks_predict(total, data, size, padding):
    response = data.draw(st.integers(0, total))
    chunk = -(-(total + padding) // (2 * size))
    for rank in range(size):
        expected = [j for j in range(response) if (total - response - 1 + j) // chunk in (rank, 2 * size - 1 - rank)]
        assert [j for held in held_ranges(total, response, rank, size, total + padding) for j in held] == expected


def test_without_a_prompt_the_first_token_comes_back_as_zero(tmp_path):
    [written] = write_step(tmp_path, 0, [sample(0, 0, [], [1, 2, 3, 4, 5])], Ranks(data=1, context=2))
    assert DumpReader(tmp_path).load_joined(0).train_rows[0, 0].entropy.tolist() == [0, *written["entropy"][1:]]


def test_the_lowest_rank_wins_in_numeric_order(tmp_path):
    [written] = write_step(tmp_path, 0, [sample(0, 0, [1], [2, 3])], Ranks(data=1, tensor=11))
    for rank in (0, 1, *range(3, 10)):
        (tmp_path / f"train_data/0_{rank}.pt").unlink()
    with edited(tmp_path / "train_data/0_10.pt") as saved:
        saved["rollout_data"]["entropy"][0] += 1
        saved["rollout_data"]["raw_reward"] = [7.0]
    row = DumpReader(tmp_path).load_joined(0).train_rows[0, 0]
    assert (row.rank, row.raw_reward) == (2, 7.0)
    assert torch.equal(row.entropy, written["entropy"])


@pytest.mark.parametrize("records_cp_rank", [True, False])
def test_a_missing_context_rank_fails_alignment(tmp_path, records_cp_rank):
    write_step(tmp_path, 0, [sample(0, 0, [1] * 4, [2] * 12)], Ranks(1, context=2, records_cp_rank=records_cp_rank))
    (tmp_path / "train_data/0_1.pt").unlink()
    row = DumpReader(tmp_path).load_joined(0).train_rows[0, 0]
    assert (row.alignment_failed, row.log_probs, row.reward) == (True, None, 0.0)


def test_slices_that_cannot_be_told_apart_are_not_taken_for_replicas(tmp_path):
    write_step(tmp_path, 0, [sample(0, 0, [1] * 4, [2] * 12)], Ranks(1, context=2, records_cp_rank=False))
    for path in (tmp_path / "train_data").iterdir():
        with edited(path) as saved:
            del saved["rollout_data"]["rollout_log_probs"]
    row = DumpReader(tmp_path).load_joined(0).train_rows[0, 0]
    assert (row.alignment_failed, row.entropy, row.disagreement) == (True, None, None)


def test_optional_columns_half_precision_and_numpy_columns(tmp_path):
    samples = random_samples(0)
    write_step(tmp_path, 0, samples, Ranks(data=1, context=2))
    for path in (tmp_path / "train_data").iterdir():
        with edited(path) as saved:
            data = saved["rollout_data"]
            for name in ("entropy", "raw_reward", "truncated"):
                del data[name]
            data["rollout_log_probs"] = [values.bfloat16() for values in data["rollout_log_probs"]]
            data["sample_indices"] = np.array(data["sample_indices"])
            data["rewards"] = list(np.array(data["rewards"], np.float32))
            data["rollout_mask_sums"] = torch.ones(3)
    row = DumpReader(tmp_path).load_joined(0).train_rows[0, 0]
    assert (row.entropy, row.raw_reward, row.alignment_failed) == (None, None, False)
    assert row.rollout_log_probs.dtype == torch.bfloat16
    assert torch.equal(row.rollout_log_probs, torch.tensor(samples[0]["rollout_log_probs"]).bfloat16())


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("sample_indices", lambda index: 999, "999 absent"),
        ("response_lengths", lambda length: length - 1, "rank 1 .* disagrees .* response length"),
        ("total_lengths", lambda length: length + 1, "rank 1 .* disagrees .* total length"),
        ("tokens", lambda tokens: tokens + 1, "rank 1 .* disagrees .* tokens"),
        ("loss_masks", lambda mask: mask[1:], "loss mask"),
        ("entropy", lambda values: torch.ones(len(values) + 1), "0_1.pt has .* entropy .* wide"),
    ],
)
def test_a_train_row_that_does_not_fit_is_refused(tmp_path, column, change, message):
    write_step(tmp_path, 0, random_samples(0), Ranks(context=2))
    with edited(tmp_path / "train_data/0_1.pt") as saved:
        saved["rollout_data"][column][0] = change(saved["rollout_data"][column][0])
    with pytest.raises(DumpMismatch, match=message):
        DumpReader(tmp_path).load_joined(0)


def test_files_of_another_step_or_batch_are_refused(tmp_path):
    for step in range(3):
        write_step(tmp_path, step, random_samples(step))
    (tmp_path / "train_data/0_0.pt").rename(tmp_path / "train_data/1_0.pt")
    (tmp_path / "rollout_data/0.pt").rename(tmp_path / "rollout_data/5.pt")
    with edited(tmp_path / "train_data/2_0.pt") as saved:
        saved["rollout_data"]["raw_reward"].pop()
    for step, message in ((1, "1_0.pt holds rollout_id 0"), (5, "5.pt holds rollout_id 0"), (2, "7 values for 8")):
        with pytest.raises(DumpMismatch, match=message):
            DumpReader(tmp_path).summary(step)


def test_steps_are_listed_once_old_or_trained_on(tmp_path):
    reader = DumpReader(tmp_path)
    assert reader.rollout_ids() == ([], [])
    for step in (10, 2, 11, 12):
        write_rollout(tmp_path, step, [])
    write_rollout(tmp_path, 2, [], evaluation=True)
    for stray in ("notes.pt", "02.pt", "3.pt.tmp", "eval_x.pt", ".4.pt", "٣.pt"):
        (reader.rollout_dir / stray).touch()
    (reader.rollout_dir / "7.pt").mkdir()
    aged(tmp_path, 11)
    for young in ("11.pt", "12.pt"):
        (reader.rollout_dir / young).touch()
    write_rollout(tmp_path, 12, [], evaluation=True)
    reader.train_dir.mkdir()
    (reader.train_dir / "12_3.pt").touch()
    (reader.train_dir / "11_x.pt").touch()
    ids = reader.rollout_ids()
    assert (ids.train, ids.eval) == ([2, 10, 12], [2])
    assert reader.load_joined(11).train_coverage == 0.0
    with pytest.raises(FileNotFoundError, match=r"5\.pt"):
        reader.load_joined(5)


@pytest.mark.parametrize("name", ["rollout_data/0.pt", "train_data/0_1.pt"])
def test_a_cut_file_is_still_writing_for_a_minute_and_then_corrupt(tmp_path, name):
    write_step(tmp_path, 0, random_samples(0))
    cut_short(tmp_path / name)
    with pytest.raises(DumpStillWriting, match=name):
        DumpReader(aged(tmp_path, 40)).load_joined(0)
    with pytest.raises(DumpUnreadable, match=f"{name} is corrupt"):
        DumpReader(aged(tmp_path, 61)).load_joined(0)


def test_statistics_are_those_of_torch_over_the_loss_mask(tmp_path):
    masks = [None, [1, 0, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]]
    written = write_step(tmp_path, 0, [sample(n, 0, [1], [2, 3, 4, 5], loss_mask=m) for n, m in enumerate(masks)])
    summary = DumpReader(tmp_path).summary(0)
    for position, columns in enumerate(written[:3]):
        values = {name: columns[name][columns["loss_masks"] > 0] for name in PER_TOKEN}
        drift = values["log_probs"] - values["rollout_log_probs"]
        expected = {
            "mean_entropy": values["entropy"].mean(),
            "max_entropy": values["entropy"].max(),
            "ref_entropy_mean": values["ref_entropy"].mean(),
            "mean_abs_lp_diff": drift.abs().mean(),
            "max_abs_lp_diff": drift.abs().max(),
            "mean_imp_ratio": drift.exp().mean(),
            "adv_mean": values["advantages"].mean(),
            "return_mean": values["returns"].mean(),
        } | ({"adv_std": values["advantages"].std()} if len(drift) > 1 else {})
        assert summary.loc[position, list(expected)].tolist() == pytest.approx(list(map(float, expected.values())))
    assert pd.isna(summary.loc[2, "adv_std"])
    assert summary.loc[3, "mean_entropy":"return_mean"].isna().all()


def spans(*versions):
    return [{"version": version, "abs_start": 1, "abs_end": 2} for version in versions]


VERSIONS = ["weight_version", "weight_version_min", "mixed_version", "staleness", "turns"]


@pytest.mark.parametrize(
    ("keys", "columns", "expected"),
    [
        ({"weight_versions": ["10", "9", "v2"]}, VERSIONS, ["v2", 9, True, 3, 3]),
        ({"weight_versions": [spans("4", "5"), spans("5")]}, VERSIONS, ["5", 4, True, 8, 2]),
        ({"weight_versions": [{"spans": spans("4"), "output_start": 1}]}, VERSIONS, ["4", 4, False, 8, 1]),
        ({"weight_versions": ["default"]}, VERSIONS, ["default", None, False, None, 1]),
        ({"weight_versions": []}, VERSIONS, [None] * 5),
        ({"spec_info": {"spec_accept_token_num": 1, "spec_draft_token_num": 4}}, ["spec_accept_rate"], [0.25]),
        ({"spec_info": {"spec_num_correct_drafts": 3, "spec_num_proposed_drafts": 4}}, ["spec_accept_rate"], [0.75]),
        ({"prefix_cache_info": {"cached_tokens": 1, "total_prompt_tokens": 2}}, ["prefix_cache_hit_rate"], [0.5]),
        ({}, ["spec_accept_rate", "prefix_cache_hit_rate", "tool_calls", "total_length"], [None, None, None, 2]),
        ({"prompt": [{"role": "user"}, {"role": "tool"}, {"role": "tool"}]}, ["tool_calls"], [2]),
        ({"reward": {"score": 1.0}, "status": "truncated"}, ["reward", "truncated"], [None, True]),
        ({"reward": 2, "unknown": 1}, ["reward", "raw_reward", "alignment_failed"], [2.0, None, False]),
    ],
)
def test_columns_from_the_sample(tmp_path, keys, columns, expected):
    write_rollout(tmp_path, 12, [sample(0, 0, [1], [2], **keys)])
    row = DumpReader(tmp_path).summary(12).iloc[0]
    assert [None if pd.isna(row[column]) else row[column] for column in columns] == expected


def test_groups_and_steps(tmp_path):
    rewards = [(5, 0.0), (5, 1.0), (2, 0.1), (2, 0.1), (2, 0.1), (None, 4.0)]
    samples = [sample(n, group, [1], [2] * (n + 1), reward=reward) for n, (group, reward) in enumerate(rewards)]
    samples[0] |= {"status": "truncated", "weight_versions": ["1", "2"]}
    samples[1] |= {"metadata": {"raw_reward": 2.0}, "weight_versions": ["1"]}
    write_step(tmp_path, 0, samples)
    write_rollout(tmp_path, 0, samples, evaluation=True)
    reader = DumpReader(aged(tmp_path))
    assert reader.groups(0).astype(object).where(pd.notna, None).values.tolist() == [
        [None, 1, 4.0, None, 6.0, 0.0, True],
        [2, 3, pytest.approx(0.1), 0.0, 4.0, 0.0, True],
        [5, 2, 1.0, 2**0.5, 1.5, 0.5, False],
    ]
    assert reader.groups(0, evaluation=True)["reward_mean"].iloc[-1] == 0.5
    joined = reader.load_joined(0, evaluation=True)
    assert (joined.evaluation, joined.train_rows, joined.samples[0].status.name) == (True, {}, "TRUNCATED")
    summary, raw = reader.summary(0), [0, 2, 0.1, 0.1, 0.1, 4]
    means = summary[["mean_abs_lp_diff", "mean_entropy"]].mean().tolist()
    [step] = reader.step_aggregates().values.tolist()
    assert step == pytest.approx([0, 6, np.mean(raw), np.std(raw, ddof=1), 3.5, 1 / 6, 2 / 3, *means, 0.5])


def test_partial_coverage_gives_nulls_and_every_step_the_same_types(tmp_path):
    for step in range(2):
        write_step(tmp_path, step, random_samples(step))
    (tmp_path / "train_data/1_0.pt").unlink()
    write_rollout(tmp_path, 2, [])
    write_rollout(tmp_path, 3, [{"index": 0, "status": "aborted"}])
    reader = DumpReader(tmp_path)
    partial = reader.summary(1)
    assert reader.load_joined(1).train_coverage == 0.5
    assert partial["dumped_rank"].isna().sum() == partial["raw_reward"].isna().sum() == 4
    assert partial["raw_reward"].dropna().equals(partial["reward"][partial["raw_reward"].notna()])
    for table in (reader.summary, reader.groups):
        assert all(table(step).dtypes.equals(table(0).dtypes) for step in (1, 2, 3))
    assert DumpReader(tmp_path / "nowhere").step_aggregates().dtypes.equals(reader.step_aggregates().dtypes)


def test_settings_import_nothing_heavy_and_a_build_imports_no_torch(project):
    write_step(project.root / "dump", 0, random_samples(0))
    project.recipe(rl={"kind": "rollout_tables", "path": "dump"})
    script = f"""
import sys, corpus_assets.rollouts.settings
assert "numpy" not in sys.modules
from corpus_assets_tests.project import Project
Project({str(project.root)!r}).build()
assert not {{"torch", "pandas"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("position", [1, -8, 8])
def test_a_slime_position_that_holds_another_index_is_refused(tmp_path, position):
    write_step(tmp_path, 0, random_samples(0), Ranks(slime=True))
    with edited(tmp_path / "train_data/0.pt") as saved:
        saved["samples"][0]["rollout_position"] = position
    with pytest.raises(DumpMismatch, match=f"index 0 absent from position {position}"):
        DumpReader(tmp_path).load_joined(0)


def test_a_repeated_index_with_the_tokens_of_none_of_its_samples_is_refused(tmp_path):
    write_step(tmp_path, 0, [sample(0, 0, [1], [token]) for token in (2, 3)])
    with edited(tmp_path / "train_data/0_1.pt") as saved:
        saved["rollout_data"]["tokens"][0][1] = 4
    with pytest.raises(DumpMismatch, match="about the tokens of sample 0"):
        DumpReader(tmp_path).load_joined(0)
