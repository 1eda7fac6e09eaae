"""What the commands leave in the history that the UI shows."""

import shutil
import sqlite3
from contextlib import closing

import dagster as dg
import pytest
import sqlalchemy

from corpus_assets.cli.runs import run_verify
from corpus_assets.orchestration.connections import pooled_connections
from corpus_assets.orchestration.instance import materialize, open_instance
from corpus_assets.orchestration.notices import notices_for
from corpus_assets.recipe import load_recipe
from corpus_assets_tests.project import documents, shard_project


def build(project):
    """The assets that the run was about."""
    with project.engine() as engine:
        materialize(engine, list(engine.recipe.assets), ready=lambda: None)
    with open_instance(engine.recipe) as instance:
        events = instance.all_logs(instance.get_runs(limit=1)[0].run_id)
    return [event.asset_materialization.asset_key.path[0] for event in events if event.asset_materialization]


def red_checks(project, name, *checks):
    with open_instance(load_recipe(project.path)) as instance:
        keys = [dg.AssetCheckKey(dg.AssetKey(name), check) for check in checks]
        latest = [instance.get_latest_asset_check_evaluation_record(key).evaluation for key in keys]
    return {each.check_name: each.metadata["message"].value for each in latest if not each.passed}


@pytest.mark.slow
def test_a_build_records_only_what_is_news(project):
    shard_project(project)
    assert build(project) == ["web", "bpe", "shards", "report"]
    assert build(project) == ["report"]
    project.edit("shards", context=32)
    project.build()  # behind Dagster's back
    assert build(project) == ["shards", "report"]


@pytest.mark.slow
def test_a_build_records_again_what_the_history_shows_wrongly(project):
    everything = build(shard_project(project))
    recipe = load_recipe(project.path)
    red = dg.AssetCheckEvaluation(dg.AssetKey("shards"), "ids_in_range", passed=False)
    observed = dg.AssetObservation(["web", "web_files"], tags={"dagster/data_version": "files that went again"})
    for mislead, recorded in (
        (lambda instance: instance.report_runless_asset_event(red), everything[2:]),
        (lambda instance: instance.wipe_assets([dg.AssetKey("bpe")]), everything[1:]),
        (lambda instance: instance.report_runless_asset_event(observed), everything),
    ):
        with open_instance(recipe) as instance:
            mislead(instance)
        assert build(project) == recorded
    bad = project.write("raw/bad.jsonl", "{broken\n")
    assert build(project) == ["report"]
    bad.unlink()
    assert build(project) == everything
    assert build(project) == ["report"]


@pytest.mark.slow
def test_the_command_verify_turns_checks_red_and_green(project):
    build(shard_project(project))
    shard = project.output / "shards/train-00000.bin"
    whole = shard.read_bytes()

    def verify():
        run_verify(load_recipe(project.path), ["shards"], as_json=True)
        report = red_checks(project, "report", "no_asset_failed")
        return report | red_checks(project, "shards", "files_match_manifest", "ids_in_range")

    shard.write_bytes(b"\xff\xff" + whole[2:])
    red = verify()
    assert len(red) == 3
    assert all("Build again to restore the asset." in message for message in red.values())
    shard.write_bytes(whole)
    assert verify() == {}
    shutil.rmtree(shard.parent)
    assert "has not been built" in verify()["files_match_manifest"]


def test_the_asset_at_fault_is_told_from_those_that_wait_and_those_that_are_stale(project):
    shard_project(project).build()

    def notices(**failures):
        return notices_for(load_recipe(project.path), project.status(), failures)

    assert notices() == {}
    added = project.jsonl("raw/more.jsonl", documents(5, seed=1))
    assert notices()["web"] == ("stale", "To build: added: raw/more.jsonl.", None)
    assert notices(web="A bad line.")["web"] == ("FAILED", "A bad line.", "FAILED_web")
    added.unlink()

    (project.output / "web/rows.parquet").write_text("damaged")
    assert notices()["web"].text.endswith("Build again to restore the asset.")
    assert notices()["shards"] == ("waiting", "Waits for web.", "waiting_for_web")


def test_a_pooled_connection_sees_what_others_have_written_since(tmp_path):
    def connect():
        return sqlalchemy.create_engine(f"sqlite:///{tmp_path}/a.db", poolclass=sqlalchemy.NullPool).begin()

    with pooled_connections(tmp_path):
        with connect() as first:
            first.exec_driver_sql("CREATE TABLE numbers AS SELECT 1 UNION SELECT 2 UNION SELECT 3")
            unread, reused = first.exec_driver_sql("SELECT * FROM numbers"), first.connection.driver_connection
            assert unread.fetchone() == (1,)
        with closing(sqlite3.connect(tmp_path / "a.db")) as other, other:
            other.execute("INSERT INTO numbers VALUES (4)")
        with connect() as second:
            assert second.connection.driver_connection is reused
            assert second.exec_driver_sql("SELECT count(*) FROM numbers").scalar() == 4
    assert [path.name for path in tmp_path.iterdir()] == ["a.db"]
