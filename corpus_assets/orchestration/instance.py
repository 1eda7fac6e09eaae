"""The Dagster instance that the command line and the UI share, and runs on it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import dagster as dg
import yaml
from sqlalchemy.exc import DBAPIError

from corpus_assets.core.engine import Engine
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.interrupts import is_interrupt
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.assets import assets_for
from corpus_assets.orchestration.home import SETTINGS, instance_home
from corpus_assets.orchestration.run import REPORT, STEP_SUFFIX
from corpus_assets.orchestration.schedules import BUILD_JOB


@contextmanager
def open_instance(recipe: Recipe) -> Iterator[dg.DagsterInstance]:
    home, ours = instance_home(recipe), yaml.safe_load(SETTINGS.read_bytes())
    overrides = {key: ours[key] for key in ("telemetry", "compute_logs")}  # in a user's own instance too
    try:
        with dg.DagsterInstance.local_temp(os.fspath(home), overrides) as instance:
            yield instance
    except DBAPIError as error:
        raise CorpusError(_unwritable(home, error.orig)) from error


def _unwritable(home: Path, cause: object) -> str:
    return (
        f"Dagster's run history in {home} cannot be written: {cause}. If the disk is full, free some space; "
        "if the history is damaged, move that folder away. Then build again; finished work is kept."
    )


def materialize(engine: Engine, names: list[str], ready: Callable[[], None]) -> None:
    """Run the named entries, which include their inputs, and the report as one Dagster run.

    What became of each is in `engine.outcomes`.
    """
    # It logs a traceback for an interrupt that comes while it closes a connection, and then raises it again.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    selection = dg.AssetSelection.assets(*names, REPORT)
    wanted = replace(engine.recipe, assets={name: engine.recipe.assets[name] for name in names})
    definitions = dg.Definitions(assets_for(wanted, engine), jobs=[dg.define_asset_job(BUILD_JOB, selection)])
    job = definitions.resolve_job_def(BUILD_JOB)
    with open_instance(engine.recipe) as instance:
        ready()
        quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
        result = job.execute_in_process(quiet, instance, raise_on_error=False)
    for event in result.all_events:
        # A run that failed for a step's sake repeats that step's error.
        if event.is_failure and not getattr(event.event_specific_data, "first_step_failure_event", None):
            _raise_unless_in_outcomes(engine, event)


def _raise_unless_in_outcomes(engine: Engine, event: dg.DagsterEvent) -> None:
    error = getattr(event.event_specific_data, "error", None)
    outcome = engine.outcomes.get((event.step_key or "").removesuffix(STEP_SUFFIX))
    if error is None or (outcome and outcome.error):
        return
    if is_interrupt(error.cls_name):
        raise KeyboardInterrupt
    if error.cls_name == "Failure":
        raise CorpusError(event.step_failure_data.user_failure_data.description)  # type: ignore[union-attr]
    if "sqlite3." in (text := error.to_string()):
        raise CorpusError(_unwritable(instance_home(engine.recipe), text.split("sqlite3.")[1].splitlines()[0]))
    raise CorpusError(f"corpus-assets has a bug. Please report this:\n{text}")
