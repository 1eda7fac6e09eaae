import base64
import re
import shutil
from xml.etree import ElementTree

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from corpus_assets.core.parallel import workers
from corpus_assets.rollouts import DumpReader, build
from corpus_assets.rollouts.plots import preview
from corpus_assets_tests.project import Project
from corpus_assets_tests.rollouts.dumps import aged, cut_short, edited, rollout_project
from data.make_dump import Ranks, random_samples, sample, write_rollout, write_step


def steps(project):
    return [row["rollout_id"] for row in project.table("rl/steps.parquet")]


def warnings(outcome):
    return {name: result.message for name, result in outcome.checks.items() if not result.passed}


def test_the_tables_are_the_readers_and_the_dump_is_left_alone(project):
    dump = rollout_project(project, ranks=Ranks(context=2, tensor=2))
    write_step(dump, 10, random_samples(10), Ranks(slime=True))
    write_rollout(dump, 1, random_samples(7), evaluation=True)
    reader = DumpReader(aged(dump))
    before = {path: path.stat().st_mtime_ns for path in [dump, *dump.rglob("*")]}
    outcome = project.build()["rl"]
    assert not warnings(outcome)
    assert [outcome.stats[key] for key in ("rows_kept", "steps", "eval_steps")] == [32, 3, 1]
    assert project.table("rl/dropped.parquet") == []
    for name, frame in (("samples", reader.summary), ("groups", reader.groups)):
        table = pd.read_parquet(project.output / f"rl/{name}.parquet").set_index(["rollout_id", "evaluation"])
        assert table.index.unique().tolist() == [(0, False), (1, False), (10, False), (1, True)]
        for step, evaluation in table.index.unique():
            expected = frame(step, evaluation=evaluation)
            found = table.loc[[(step, evaluation)]].reset_index(drop=True).astype(expected.dtypes)
            pd.testing.assert_frame_equal(found, expected)
    pd.testing.assert_frame_equal(pd.read_parquet(project.output / "rl/steps.parquet"), reader.step_aggregates())
    assert before == {path: path.stat().st_mtime_ns for path in [dump, *dump.rglob("*")]}


def test_the_deviation_of_one_token_is_null(project):
    write_step(rollout_project(project, 0), 0, [sample(0, 0, [1], [2])])
    project.build()
    [row] = project.table("rl/samples.parquet")
    assert row["adv_std"] is None
    assert row["adv_mean"] > 0


def test_only_new_steps_and_steps_with_a_late_rank_are_joined(project):
    dump = rollout_project(project, 3)
    late = (dump / "train_data/2_1.pt").rename(project.root / "late")
    outcome = project.build()["rl"]
    assert outcome.work["steps_joined"] == 3
    assert "4 of 24 samples have no train row, in step 2" in warnings(outcome)["train_coverage_is_full"]
    assert project.build()["rl"].status == "reused"
    late.rename(dump / "train_data/2_1.pt")
    write_step(dump, 3, random_samples(3))
    assert project.status()["rl"].status == "stale"
    outcome = project.build()["rl"]
    assert (outcome.work["steps_joined"], warnings(outcome)) == (2, {})
    shutil.rmtree(project.output)
    assert project.build()["rl"].sha256 == outcome.sha256


def test_worker_processes_give_the_same_bytes(project, monkeypatch):
    rollout_project(project)
    sha256 = project.build()["rl"].sha256
    shutil.rmtree(project.output)
    project.recipe({"workers": 2}, rl={"kind": "rollout_tables", "path": "dump"})
    monkeypatch.setattr(workers, "INLINE_COST", 0)
    assert project.build()["rl"].sha256 == sha256


def test_a_published_step_stays_whatever_its_mtime(project, tmp_path):
    dump = rollout_project(project, 1)
    write_rollout(dump, 1, random_samples(1))
    write_rollout(dump, 0, random_samples(5), evaluation=True)
    assert project.build()["rl"].stats["rows_kept"] == 8
    aged(dump)
    assert project.build()["rl"].stats["rows_kept"] == 24
    copy = Project(shutil.copytree(project.root, tmp_path / "copy", copy_function=shutil.copyfile))
    assert copy.build()["rl"].status == "reused"


@pytest.mark.parametrize("name", ["rollout_data/1.pt", "train_data/1_1.pt"])
def test_a_half_written_step_waits_and_a_corrupt_one_fails(project, name):
    dump = rollout_project(project)
    whole = cut_short(dump / name)
    project.build()
    assert steps(project) == [0]
    aged(dump)
    assert f"{name} is corrupt" in project.error()
    assert steps(project) == [0]
    (dump / name).write_bytes(whole)
    project.build()
    assert steps(project) == [0, 1]


def test_a_late_rank_that_is_being_written_leaves_its_published_step_listed(project):
    dump = rollout_project(project)
    project.build()
    (dump / "train_data/1_2.pt").write_bytes(b"PK")
    assert project.build()["rl"].status == "reused"


def test_a_dump_may_grow_during_a_build(project, monkeypatch):
    dump, write_dump = rollout_project(project), build.write_dump

    def meanwhile(*arguments):
        write_step(dump, 2, random_samples(2))
        (dump / "train_data/1_2.pt").write_bytes(b"PK")
        write_dump(*arguments)

    monkeypatch.setattr(build, "write_dump", meanwhile)
    project.build()
    assert steps(project) == [0, 1]


def test_an_empty_folder_and_an_empty_step_give_tables_with_every_column(project):
    dump = rollout_project(project, 0)
    assert list(warnings(project.build()["rl"])) == ["train_coverage_is_full"]
    assert "no step has a value" in preview(*project.engine().as_published("rl"))["reward_plot"]
    schema = pq.read_schema(project.output / "rl/samples.parquet")
    aged(write_rollout(dump, 0, []))
    write_step(dump, 2, random_samples(2))
    assert not warnings(project.build()["rl"])
    assert [row["n_samples"] for row in project.table("rl/steps.parquet")] == [0, 8]
    assert pq.read_schema(project.output / "rl/samples.parquet") == schema


@pytest.mark.parametrize(("path", "message"), [("dmup", "is no folder"), ("dump/rollout_data", "folder above it")])
def test_a_wrong_path_is_explained(project, path, message):
    rollout_project(project, 1)
    project.edit("rl", path=path)
    assert message in project.error()


JUNK = ["text", -1, 2**70, float("nan"), [None], {"a": [1]}, None, torch.ones(2, 2)]


@pytest.mark.parametrize("junk", [JUNK[0], *(pytest.param(junk, marks=pytest.mark.slow) for junk in JUNK[1:])], ids=str)
def test_any_value_under_any_key_gives_tables_or_a_message(project, junk):
    dump = rollout_project(project, 0)
    write_step(dump, 0, random_samples(0, 1), Ranks(data=1))
    rollout, train = dump / "rollout_data/0.pt", dump / "train_data/0_0.pt"
    places = [
        (rollout, lambda saved: saved),
        (rollout, lambda saved: saved["samples"][0]),
        (train, lambda saved: saved),
        (train, lambda saved: saved["rollout_data"]),
    ]
    for path, part in places:
        whole = path.read_bytes()
        for key in part(torch.load(path)):
            with edited(path) as saved:
                part(saved)[key] = junk
            error = project.attempt()["rl"].error
            assert not error or "dump" in error or "Step 0" in error
            path.write_bytes(whole)


@pytest.mark.parametrize("column", ["rewards", "loss_masks", "log_probs", "raw_reward"])
def test_replicas_that_disagree_are_not_published(project, column):
    dump = rollout_project(project, ranks=Ranks(tensor=2, context=2))
    with edited(dump / "train_data/1_0.pt") as saved:
        saved["rollout_data"][column] = [value + 1 for value in saved["rollout_data"][column]]
    assert re.search(rf"replicas_agree failed: Step 1, .*1_1.pt disagrees with 1_0.pt about {column}", project.error())
    assert not (project.output / "rl").exists()


def test_raw_rewards_in_another_order_are_not_published(project):
    with edited(rollout_project(project, 1, Ranks(data=1)) / "train_data/0_0.pt") as saved:
        saved["rollout_data"]["raw_reward"].reverse()
    assert "rewards_belong_to_samples failed: Step 0, sample 0 has the raw reward" in project.error()


def test_raw_rewards_may_come_from_metadata_or_a_dict(project):
    samples = random_samples(0)
    samples[0]["metadata"], samples[1]["reward"] = {"raw_reward": 9.0}, {"score": 0.25, "why": "close"}
    write_step(rollout_project(project, 0), 0, samples)
    assert not warnings(project.build()["rl"])
    assert [row["raw_reward"] for row in project.table("rl/samples.parquet")[:2]] == [9.0, 0.25]


def test_a_missing_context_rank_is_a_warning(project):
    (rollout_project(project, ranks=Ranks(context=2)) / "train_data/1_3.pt").unlink()
    assert list(warnings(project.build()["rl"])) == ["context_parallel_slices_align"]


def test_flat_groups_are_a_warning(project):
    write_step(rollout_project(project, 0), 0, [saved | {"reward": 1.0} for saved in random_samples(0)])
    assert list(warnings(project.build()["rl"])) == ["most_groups_have_variance"]


def test_a_group_is_centred_over_episodes(project):
    dump = rollout_project(project, 0)
    episodes = [(7, 1.0), (7, 1.0), (8, 0.0)]
    samples = [sample(n, 0, [1], [n], rollout_id=episode, reward=r) for n, (episode, r) in enumerate(episodes)]
    write_step(dump, 0, samples, Ranks(slime=True))
    with edited(dump / "train_data/0.pt") as saved:
        for entry, (_, reward) in zip(saved["samples"], episodes, strict=True):
            entry["rewards"] = reward - 0.5
    assert not warnings(project.build()["rl"])


@pytest.mark.parametrize(
    ("table", "column", "damage", "check"),
    [
        ("groups", "n", lambda values: [n + 1 for n in values], "tables_agree"),
        ("steps", "rollout_id", lambda values: values[::-1], "tables_agree"),
        ("samples", "dumped_rank", lambda values: [None, *values[1:]], "train_coverage_is_full"),
        ("evidence", "disagreement", lambda values: ["two files differ", *values[1:]], "replicas_agree"),
        ("samples", "raw_reward", lambda values: values[::-1], "rewards_belong_to_samples"),
        ("samples", "alignment_failed", lambda values: [True, *values[1:]], "context_parallel_slices_align"),
        ("samples", "normalized_reward", lambda values: [value + 0.1 for value in values], "groups_are_mean_centred"),
        ("samples", "normalized_reward", lambda values: [-value for value in values], "groups_are_mean_centred"),
        ("groups", "zero_std", lambda values: [True] * len(values), "most_groups_have_variance"),
    ],
)
def test_each_check_notices_damage_without_the_dump(project, table, column, damage, check):
    dump = rollout_project(project)
    project.build()
    shutil.rmtree(dump)
    assert not project.failed_checks("rl")
    path = project.output / f"rl/{table}.parquet"
    saved = pq.read_table(path).to_pydict()
    pq.write_table(pa.table(saved | {column: damage(saved[column])}, pq.read_schema(path)), path)
    assert set(project.failed_checks("rl")) == {"files_match_manifest", check}


def test_the_plots_have_a_point_for_each_step(project):
    rollout_project(project, 3)
    project.build()
    plots = preview(*project.engine().as_published("rl"))
    assert list(plots) == ["reward_plot", "response_length_plot", "log_prob_drift_plot"]
    rows = project.table("rl/steps.parquet")
    for plot, column in zip(plots.values(), ("reward_mean", "response_length_mean", "mean_abs_lp_diff"), strict=True):
        svg = ElementTree.fromstring(base64.b64decode(re.fullmatch(r"!\[.*\]\(data:.*;base64,(.*)\)", plot)[1]))
        depths = [float(point.split(",")[1]) for point in svg.find("{*}polyline").get("points").split()]
        assert sorted(range(3), key=lambda step: -depths[step]) == sorted(range(3), key=lambda step: rows[step][column])


def test_the_command_line_builds_and_reports_the_tables(project):
    (rollout_project(project) / "train_data/1_0.pt").unlink()
    result = project.cli("build")
    assert result.returncode == 0, result.stderr
    assert "16 rows" in result.stdout
    assert "train_coverage_is_full" in result.stdout + result.stderr
