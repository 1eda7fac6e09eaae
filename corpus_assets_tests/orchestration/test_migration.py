"""The run history that release 0.1.0 wrote, on Dagster's own storage."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from itertools import count

import dagster as dg
import pytest
import yaml

from corpus_assets.core.errors import CorpusError
from corpus_assets.orchestration import migration
from corpus_assets.orchestration.home import prepared_home
from corpus_assets.orchestration.instance import open_instance
from corpus_assets.recipe import load_recipe
from corpus_assets_tests.release.released import released_project

# A sensor's tick as 0.1.0's daemon stored it. The released output was built without the daemon.
TICK = {
    "__class__": "TickData",
    "job_name": "rl_new_steps",
    "job_origin_id": "origin",
    "selector_id": "selector",
    "job_type": {"__enum__": "InstigatorType.SENSOR"},
    "status": {"__enum__": "TickStatus.SKIPPED"},
    "cursor": "59ef9ac7",
    "timestamp": 1799084822.391642,
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return released_project(tmp_path_factory.mktemp("released"))


@pytest.fixture
def recipe(released, project):
    shutil.copytree(released.output / ".dagster", project.output / ".dagster")
    shutil.copy(released.path, project.path)
    return load_recipe(project.path)


@pytest.fixture
def home(recipe):
    return recipe.output / ".dagster"


def rows(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


def dump(database):
    tables = rows(database, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name: rows(database, f"SELECT * FROM {name}") for (name,) in tables}


def new_databases(home):
    return [*home.glob("history/**/*.db"), *home.glob("schedules/*.db")]


def migrate(recipe):
    with prepared_home(recipe) as home:
        return {path.relative_to(home).as_posix(): dump(path) for path in new_databases(home)}


def test_runs_events_materializations_checks_and_ticks_are_kept(recipe, home):
    with closing(sqlite3.connect(home / "ticks.db")) as unfinished, unfinished:  # it stays in the write-ahead log
        columns = "job_origin_id, selector_id, status, type, tick_body"
        values = ["origin", "selector", "SKIPPED", "SENSOR", json.dumps(TICK)]
        unfinished.execute(f"INSERT INTO job_ticks ({columns}) VALUES (?, ?, ?, ?, ?)", values)
        unfinished.commit()
        before = {old: dump(home / old) for old in migration.DATABASES}
        migrated = migrate(recipe)
    assert {old: migrated[new] for old, new in migration.DATABASES.items()} == before

    with dg.DagsterInstance.local_temp(os.fspath(home)) as instance:  # as `dagster dev` opens it
        instance.upgrade()  # `dagster instance migrate`
        [run] = instance.get_runs()
        assert (run.is_success, len(instance.all_logs(run.run_id))) == (True, 648)
        shards = instance.get_latest_materialization_event(dg.AssetKey("shards"))
        assert (shards.run_id, shards.asset_materialization.metadata["status"].value) == (run.run_id, "built")
        check = dg.AssetCheckKey(dg.AssetKey("shards"), "files_match_manifest")
        assert instance.get_latest_asset_check_evaluation_record(check).evaluation.passed
        assert [tick.cursor for tick in instance.get_ticks("origin", "selector")] == [TICK["cursor"]]


def test_a_migration_that_is_cut_short_anywhere_is_done_again(released, recipe, home, monkeypatch):
    whole = migrate(recipe)
    for crash_at in count():
        shutil.rmtree(home)
        shutil.copytree(released.output / ".dagster", home)
        calls = count()

        def crash(*_, calls=calls, crash_at=crash_at):
            if next(calls) == crash_at:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(migration, "sync", crash)
            try:
                migrate(recipe)
                break
            except KeyboardInterrupt:
                pass
        if "instance_class" in (home / "dagster.yaml").read_text():
            for path in new_databases(home):  # a power cut keeps only some of what was not synced
                os.truncate(path, 5000)
        assert migrate(recipe) == whole
        assert not (home / migration.UNFINISHED).exists()
        assert not (home / "runs.db").exists()
    assert crash_at > 5


@pytest.mark.parametrize("spelling", ["as released", "rewritten"])
def test_a_dagster_home_with_a_copy_of_the_released_settings_keeps_the_users_own(recipe, home, monkeypatch, spelling):
    theirs = shutil.move(home, home.parent.parent / "theirs")
    text = (theirs / "dagster.yaml").read_text() + "# mine\nrun_retries: {enabled: true}\n"
    expected = {key: value for key, value in yaml.safe_load(text).items() if key != "instance_class"}
    (theirs / "dagster.yaml").write_text(text if spelling == "as released" else json.dumps(yaml.safe_load(text)))
    monkeypatch.setenv("DAGSTER_HOME", os.fspath(theirs))
    with open_instance(recipe) as instance:
        assert len(instance.get_runs()) == 1
    assert yaml.safe_load((theirs / "dagster.yaml").read_text()) == expected
    assert ("# mine" in (theirs / "dagster.yaml").read_text()) == (spelling == "as released")


def test_a_history_of_dagsters_own_is_never_overwritten(recipe, home):
    (home / "history").mkdir()
    (home / "history/runs.db").write_text("theirs")
    with pytest.raises(CorpusError, match="holds two run histories"):
        migrate(recipe)
    assert (home / "history/runs.db").read_text() == "theirs"


def test_a_damaged_history_is_explained(recipe, home):
    (home / "events.db").write_bytes(b"no database" * 100)
    with pytest.raises(CorpusError, match=r"cannot be migrated.*move that folder away"):
        migrate(recipe)
