import dagster as dg

from corpus_assets import build_definitions
from corpus_assets_tests.rollouts.dumps import cut_short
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
        run = repository.get_job(sensor.job_name).execute_in_process(asset_selection=request.asset_selection)
        assert all(check.passed for check in run.get_asset_check_evaluations())
        assert "data:image/svg+xml" in run.asset_materializations_for_node("build_rl")[0].metadata["reward_plot"].value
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
