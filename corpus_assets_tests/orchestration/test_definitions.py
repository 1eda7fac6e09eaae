import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from corpus_assets import build_definitions
from corpus_assets.orchestration.home import SETTINGS, instance_home
from corpus_assets.orchestration.instance import open_instance
from corpus_assets.orchestration.run import PROCESS_TAG, runs_in_progress
from corpus_assets.recipe import load_recipe
from corpus_assets_tests.project import documents, shard_project

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@pytest.fixture
def instance(project):
    shard_project(project)
    with open_instance(load_recipe(project.path)) as opened:
        yield opened


def run(project, instance, job="build"):
    definition = build_definitions(project.path).resolve_job_def(job)
    return definition.execute_in_process(QUIET, instance, raise_on_error=False)


def materialized(result):
    return {
        event.asset_key.to_user_string(): event.materialization for event in result.get_asset_materialization_events()
    }


def verdicts(result):
    return {
        (each.asset_key.to_user_string(), each.check_name): each.passed for each in result.get_asset_check_evaluations()
    }


def unsynced(project, instance):
    """The entries whose last materialization had another code version, or other versions of its inputs."""
    graph = build_definitions(project.path).resolve_asset_graph()

    def latest_tags(key):
        if key in graph.materializable_asset_keys:
            return instance.get_latest_materialization_event(key).asset_materialization.tags
        return instance.fetch_observations(key, limit=1).records[0].asset_observation.tags

    def is_synced(node):
        now = {
            f"dagster/input_data_version/{key.to_user_string()}": latest_tags(key)["dagster/data_version"]
            for key in node.parent_keys
        }
        return (now | {"dagster/code_version": node.code_version}).items() <= latest_tags(node.key).items()

    return {node.key.to_user_string() for node in graph.asset_nodes if node.parent_keys and not is_synced(node)}


def observe(project, instance):
    job = build_definitions(project.path).resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(QUIET, instance, asset_selection=[dg.AssetKey(["web", "web_files"])]).success


def damage(path):
    data = bytearray(path.read_bytes())
    data[10] ^= 1
    path.write_bytes(data)


def test_the_graph(project):
    definitions = build_definitions(shard_project(project).path)
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    assert {
        node.key.to_user_string(): (sorted(key.to_user_string() for key in node.parent_keys), node.kinds)
        for node in graph.asset_nodes
    } == {
        "web/web_files": ([], set()),
        "web": (["web/web_files"], {"source"}),
        "bpe": (["web"], {"tokenizer"}),
        "shards": (["bpe", "web"], {"token_shards"}),
        "report": ([], {"html"}),
    }
    assert all(node.description and node.group_name != "default" for node in graph.asset_nodes)
    assert {key.name: graph.get_check_spec(key).blocking for key in graph.get(dg.AssetKey("web")).check_keys} == {
        "files_match_manifest": True,
        "rows_balance": True,
        "every_file_is_read": True,
        "samples_match_files": True,
        "most_rows_are_usable": False,
        "inputs_unchanged": False,
    }
    assert [job.name for job in definitions.jobs] == ["build", "verify"]
    assert not definitions.schedules
    assert not project.output.exists()


def test_materialize_and_the_implicit_job(project):
    definitions = build_definitions(shard_project(project).path)
    first = materialized(dg.materialize(definitions.assets, run_config=QUIET))
    again = materialized(definitions.resolve_implicit_global_asset_job_def().execute_in_process(QUIET))
    assert list(first) == list(again) == ["web", "bpe", "shards", "report"]
    sha256 = project.json("shards/asset.json")["sha256"]
    for events, status in ((first, "built"), (again, "reused")):
        assert events["shards"].metadata["status"].value == status
        assert events["shards"].metadata["sha256"].value == events["shards"].tags["dagster/data_version"] == sha256
        assert "rows_encoded" not in events["web"].metadata
        assert sha256 in events["report"].metadata["report"].value


def test_names_that_python_or_dagster_reserve(project):
    project.jsonl("raw/web.jsonl", documents(100))
    source = {"kind": "source", "files": "raw"}
    project.recipe(
        **dict.fromkeys(["2024", "class", "result", "class__files", "class_build"], source),
        context={"kind": "tokenizer", "train_on": ["2024", "class"], "vocab_size": 400},
        config={"kind": "token_shards", "sources": ["class", "class__files"], "tokenizer": "context"},
    )
    definitions = build_definitions(project.path)
    dg.Definitions.validate_loadable(definitions)
    for job in ("build", "verify"):
        assert definitions.resolve_job_def(job).execute_in_process(QUIET).success
    assert dg.materialize(definitions.assets, run_config=QUIET, selection=[dg.AssetKey("config")]).success


def test_only_changed_content_or_settings_show_as_unsynced(project, instance):
    assert run(project, instance).success
    assert unsynced(project, instance) == set()
    (project.root / "raw/web.jsonl").touch()
    observe(project, instance)
    assert unsynced(project, instance) == set()
    project.jsonl("raw/more.jsonl", documents(20, seed=1))
    observe(project, instance)
    assert unsynced(project, instance) == {"web"}  # outside `corpus-assets ui`, nothing carries this further
    project.jsonl("raw/more.jsonl", documents(20, seed=2))
    assert run(project, instance).success
    assert unsynced(project, instance) == set()
    project.edit("shards", context=32)
    assert unsynced(project, instance) == {"shards"}
    project.edit("shards", context=64)
    project.edit("bpe", vocab_size=400)
    assert unsynced(project, instance) == {"bpe", "shards"}
    project.edit("bpe", vocab_size=500)
    project.write("recipe.yaml", "output: other\n" + project.path.read_text())
    assert unsynced(project, instance) == {"web", "bpe", "shards"}


def test_the_verify_job_checks_every_asset_past_a_damaged_one(project, instance):
    built = verdicts(run(project, instance))
    assert verdicts(run(project, instance, "verify")) == built
    damage(project.output / "web/rows.parquet")
    damage(project.output / "shards/train-00000.bin")
    result = run(project, instance, "verify")
    assert not result.success
    assert verdicts(result).keys() == built.keys()
    assert not verdicts(result)["web", "files_match_manifest"]
    assert not verdicts(result)["shards", "files_match_manifest"]
    assert list(materialized(result)) == ["report"]
    assert materialized(result)["report"].metadata["verdict"].value == "web, shards failed"


def test_a_check_runs_alone_and_the_report_follows(project, instance):
    run(project, instance)
    damage(project.output / "shards/train-00000.bin")
    alone = dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("shards"), "files_match_manifest"))
    assets = build_definitions(project.path).assets
    result = dg.materialize(assets, QUIET, instance, selection=alone, raise_on_error=False)
    assert verdicts(result) == {("shards", "files_match_manifest"): False}
    assert not materialized(result)
    latest = instance.get_latest_materialization_event(dg.AssetKey("report")).asset_materialization
    assert latest.metadata["verdict"].value == "shards failed"
    assert "train-00000.bin has another sha256" in (project.output / "report.html").read_text()


def test_the_report_comes_last_in_a_failed_run(project, instance):
    project.write("bad/rows.jsonl", "{broken\n")
    project.edit("bad", kind="source", files="bad")
    project.edit("blocked", kind="token_shards", sources=["bad"], tokenizer="bpe")
    result = run(project, instance)
    assert not result.success
    assert list(materialized(result)) == ["web", "bpe", "shards", "report"]
    assert materialized(result)["report"].metadata["verdict"].value == "bad failed"
    assert not verdicts(result)["report", "no_asset_failed"]
    [waiting] = instance.fetch_observations(dg.AssetKey("blocked"), limit=5).records
    assert waiting.asset_observation.description == "Waits for bad."
    [failure] = result.get_step_failure_events()
    assert failure.step_failure_data.error.stack == []
    assert getattr(sys, "tracebacklimit", None) is None


def test_schedules_are_on_and_wait_for_a_live_run_but_not_a_killed_one(project, instance):
    project.write("recipe.yaml", 'schedule: "0 3 * * *"\nverify_schedule: "0 5 * * 0"\n' + project.path.read_text())
    definitions = build_definitions(project.path)
    assert [(each.job_name, each.cron_schedule, each.default_status.name) for each in definitions.schedules] == [
        ("build", "0 3 * * *", "RUNNING"),
        ("verify", "0 5 * * 0", "RUNNING"),
    ]

    def requests(schedule):
        context = dg.build_schedule_context(instance, repository_def=definitions.get_repository_def())
        return len(definitions.schedules[schedule].evaluate_tick(context).run_requests)

    ours = run(project, instance).dagster_run.tags[PROCESS_TAG]
    assert requests(0) == 1
    started = instance.create_run_for_job(
        definitions.resolve_job_def("build"), status=dg.DagsterRunStatus.STARTED, tags={PROCESS_TAG: ours}
    )
    assert (requests(0), requests(1)) == (0, 1)
    instance.add_run_tags(started.run_id, {PROCESS_TAG: f"{ours.split()[0]} {2**22 + 1}"})  # past the highest pid
    assert requests(0) == 1
    assert instance.get_run_by_id(started.run_id).status == dg.DagsterRunStatus.FAILURE


def test_a_killed_run_is_not_taken_for_a_later_process_with_its_pid(project, instance):
    """As in a container, where each start hands out the same few pids."""
    ours = run(project, instance).dagster_run.tags[PROCESS_TAG]
    job = build_definitions(project.path).resolve_job_def("build")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as later:
        host, _, *rest = ours.split()
        tags = {PROCESS_TAG: " ".join([host, str(later.pid), *rest])}
        instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=tags)
        assert runs_in_progress(instance) == []


def test_a_dagster_home_whose_tilde_names_no_user(project, monkeypatch):
    monkeypatch.chdir(shard_project(project).root)
    monkeypatch.setenv("DAGSTER_HOME", "~history")
    assert instance_home(load_recipe(project.path)) == project.root / "~history"


def test_dagster_can_migrate_the_history(project, instance):
    run(project, instance)
    instance.upgrade()
    assert run(project, instance).success
    assert len(instance.fetch_materializations(dg.AssetKey("shards"), limit=5).records) == 2


def test_dagster_dev_in_the_checkout_has_the_same_settings(instance):
    assert not instance.telemetry_enabled
    assert (Path(__file__).parents[2] / "dagster.yaml").read_text() == SETTINGS.read_text()
