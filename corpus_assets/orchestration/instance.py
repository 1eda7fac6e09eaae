"""The Dagster instance that the command line and the UI share, and runs on it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import yaml
from sqlalchemy.exc import DBAPIError

from corpus_assets.core.engine import Engine
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.interrupts import is_interrupt
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.assets import assets_for
from corpus_assets.orchestration.connections import pooled_connections
from corpus_assets.orchestration.home import SETTINGS, instance_home, prepared_home
from corpus_assets.orchestration.metadata import REPORT
from corpus_assets.orchestration.run import STEP_SUFFIX, report_events
from corpus_assets.orchestration.schedules import BUILD_JOB
from corpus_assets.orchestration.unchanged import reuse_unchanged
from corpus_assets.orchestration.verdicts import record_verdicts, verdicts_of
from corpus_assets.report.model import Report


@contextmanager
def open_instance(recipe: Recipe) -> Iterator[dg.DagsterInstance]:
    # It logs a traceback for an interrupt that comes while it closes a connection, and then raises it again.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    ours = yaml.safe_load(SETTINGS.read_bytes())
    overrides = {key: ours[key] for key in ("telemetry", "compute_logs")}  # in a user's own instance too
    try:
        with (
            prepared_home(recipe) as home,
            pooled_connections(home),
            dg.DagsterInstance.local_temp(os.fspath(home), overrides) as instance,
        ):
            yield instance
    except DBAPIError as error:
        raise CorpusError(_unwritable(instance_home(recipe), error.orig)) from error


def _unwritable(home: Path, cause: object) -> str:
    return (
        f"Dagster's run history in {home} cannot be written: {cause}. If the disk is full, free some space; "
        "if the history is damaged, move that folder away. Then build again; finished work is kept."
    )


def materialize(engine: Engine, names: list[str], ready: Callable[[], None]) -> None:
    """Run the named entries, which include their inputs, and the report as one Dagster run.

    What became of each is in `engine.outcomes`.
    """
    with open_instance(engine.recipe) as instance:
        ready()
        steps = reuse_unchanged(engine, instance, names)
        build = dg.define_asset_job(BUILD_JOB, dg.AssetSelection.assets(*steps, REPORT))
        job = dg.Definitions(assets_for(engine.recipe, steps, {}, engine), jobs=[build]).resolve_job_def(BUILD_JOB)
        quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
        result = job.execute_in_process(quiet, instance, raise_on_error=False)
    for event in result.all_events:
        # A run that failed for a step's sake repeats that step's error.
        if event.is_failure and not getattr(event.event_specific_data, "first_step_failure_event", None):
            _raise_unless_in_outcomes(engine, event)


def record_verification(engine: Engine, report: Report | None) -> None:
    """Let the UI show what the command `verify` has found, which starts no run."""
    with open_instance(engine.recipe) as instance:
        for name, outcome in engine.outcomes.items():
            record_verdicts(instance, name, verdicts_of(engine.recipe.assets[name], outcome))
        for event in report_events(report) if report else ():
            instance.report_runless_asset_event(event)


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
