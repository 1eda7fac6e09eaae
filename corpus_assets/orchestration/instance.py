"""The Dagster instance that the command line and the UI share, and runs on it."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import dagster as dg

from corpus_assets.core.atomic import replacing
from corpus_assets.core.engine import Engine
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.definitions import BUILD_JOB, definitions_for

# Capturing stdout would start two processes for every step, and take the terminal from the progress bars.
INSTANCE_SETTINGS = """\
telemetry:
  enabled: false
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


def instance_home(recipe: Recipe) -> Path:
    """`DAGSTER_HOME` where the user has one, else a folder in the output."""
    if home := os.environ.get("DAGSTER_HOME"):
        return Path(home).expanduser()
    folder = recipe.output / ".dagster"
    if not (folder / "dagster.yaml").exists():
        with replacing(folder / "dagster.yaml") as file:
            file.write(INSTANCE_SETTINGS.encode())
    return folder


def materialize(engine: Engine, names: list[str], ready: Callable[[], None]) -> None:
    """Run the named entries as one Dagster run. What became of each is in `engine.outcomes`."""
    job = definitions_for(engine.recipe, engine).resolve_job_def(BUILD_JOB)
    with dg.DagsterInstance.from_config(str(instance_home(engine.recipe))) as instance:
        ready()
        result = job.execute_in_process(
            run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=instance,
            asset_selection=[dg.AssetKey(name) for name in names] if len(names) < len(engine.recipe.assets) else None,
            raise_on_error=False,
        )
    for event in result.get_step_failure_events():
        error = event.step_failure_data.error
        outcome = engine.outcomes.get((event.step_key or "").removeprefix("build_"))
        if error and "Interrupt" in error.to_string().partition("Stack Trace")[0]:
            raise KeyboardInterrupt
        if error and not (outcome and outcome.error):
            raise RuntimeError(f"corpus-assets has a bug. Please report this:\n{error.to_string()}")
