import os
import shutil
import socket
from types import SimpleNamespace

import dagster as dg

from corpus_assets import build_definitions
from corpus_assets.orchestration.run import PROCESS_TAG
from corpus_assets_tests.rollouts.dumps import cut_short, rollout_project
from data.make_dump import random_samples, write_step


def test_the_sensor_materializes_the_tables_as_steps_finish(project):
    project.recipe(rl={"kind": "rollout_tables", "path": "dump"})
    dump, repository = project.root / "dump", build_definitions(project.path).get_repository_def()
    sensor = repository.get_sensor_def("rl_new_steps")
    assert sensor.default_status == dg.DefaultSensorStatus.RUNNING
    cursor = None

    def tick():
        """The steps that are published after the run that it asks for, or why it asks for none."""
        nonlocal cursor
        result = sensor.evaluate_tick(dg.build_sensor_context(cursor=cursor, repository_def=repository))
        cursor = result.cursor
        if not result.run_requests:
            return result.skip_message
        [request] = result.run_requests
        run = repository.get_job("build").execute_in_process(asset_selection=request.asset_selection)
        assert all(check.passed for check in run.get_asset_check_evaluations())
        assert (
            "data:image/svg+xml"
            in run.get_asset_materialization_events()[0].materialization.metadata["reward_plot"].value
        )
        return [row["rollout_id"] for row in project.table("rl/steps.parquet")]

    assert "is no folder" in tick()
    dump.mkdir()
    assert tick() == "No step has finished yet."
    write_step(dump, 0, random_samples(0))
    assert tick() == [0]
    write_step(dump, 1, random_samples(1))
    whole = cut_short(dump / "train_data/1_1.pt")
    assert tick() == "No new step or train file."
    (dump / "train_data/1_1.pt").write_bytes(whole)
    assert tick() == [0, 1]
    assert tick() == "No new step or train file."


def test_the_sensor_waits_for_a_run_in_progress(project):
    rollout_project(project, 1)
    repository = build_definitions(project.path).get_repository_def()
    sensor = repository.get_sensor_def("rl_new_steps")
    with dg.instance_for_test() as instance:
        tags = {PROCESS_TAG: f"{socket.gethostname()} {os.getpid()}"}
        run = instance.add_run(dg.DagsterRun("build", status=dg.DagsterRunStatus.STARTED, tags=tags))

        def tick():
            return sensor.evaluate_tick(
                dg.build_sensor_context(instance, repository_def=repository, instance_ref=instance.get_ref())
            )

        assert (tick().run_requests, tick().cursor) == ([], None)
        instance.report_run_failed(run)
        assert len(tick().run_requests) == 1


def test_the_sensor_catches_up_after_failed_runs_and_after_files_have_come_back(project, monkeypatch):
    dump = rollout_project(project, 2)
    repository = build_definitions(project.path).get_repository_def()
    cursor, clock = None, SimpleNamespace(time=lambda: 0)
    monkeypatch.setattr("corpus_assets.orchestration.sensor.time", clock)

    def asks_at(second):
        nonlocal cursor
        clock.time = lambda: second
        context = dg.build_sensor_context(cursor=cursor, repository_def=repository)
        result = repository.get_sensor_def("rl_new_steps").evaluate_tick(context)
        cursor = result.cursor
        assert not any(request.run_key for request in result.run_requests)  # Dagster would drop a repeated one
        return bool(result.run_requests)

    assert [second for second in range(0, 400, 30) if asks_at(second)] == [0, 30, 60, 150, 360]  # none publishes
    project.build()
    assert not asks_at(5000)

    away = dump.rename(project.root / "away")
    dump.mkdir()
    write_step(dump, 0, random_samples(0))
    project.build()
    shutil.rmtree(dump)
    away.rename(dump)
    assert asks_at(5030)
