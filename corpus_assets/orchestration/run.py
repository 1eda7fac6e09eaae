"""What the steps of one Dagster run share: an open engine, and a report that is written however the run ends."""

import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import dagster as dg
import psutil

from corpus_assets.core.engine import Engine
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.connections import pooled_connections
from corpus_assets.orchestration.home import own_home
from corpus_assets.orchestration.metadata import REPORT, REPORT_CHECK, failures_of, report_metadata, report_verdict
from corpus_assets.orchestration.notices import culprits_of
from corpus_assets.orchestration.verdicts import check_fields
from corpus_assets.report.model import Report
from corpus_assets.report.page import write_report

RUN = "corpus_run"
STEP_SUFFIX = "_build"  # whatever the entries are called, no step then has the name of another
PROCESS_TAG = ".dagster/corpus_assets_process"  # the prefix hides it in the UI
PROGRESS_SECONDS = 15


class LogObserver:
    """Notes, and now and then progress, in the run's log."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._label, self._started, self._logged = "", 0.0, 0.0

    def begin(self, name: str) -> None:
        self._label = name

    def note(self, text: str) -> None:
        self._log.info(printable(text))

    def progress(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if label != self._label or not done:
            self._label, self._started, self._logged = label, now, now
        elif now - self._logged > PROGRESS_SECONDS:
            self._logged = now
            self._log.info(
                f"{label}: {done / total:.0%}, about {(now - self._started) * (total / done - 1):,.0f} s left"
            )


class Run:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._reported: list[str] = []

    def report(self) -> Report:
        report = write_report(self.engine)
        self._reported = list(self.engine.outcomes)
        return report

    @property
    def is_reported(self) -> bool:
        return self._reported == list(self.engine.outcomes)


def report_check(report: Report) -> dict[str, Any]:
    return check_fields(REPORT, REPORT_CHECK, report_verdict(failures_of(report)))


def report_events(report: Report) -> list[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """For a report that is written outside its own step."""
    materialization = dg.AssetMaterialization(REPORT, metadata=report_metadata(report))
    return [materialization, dg.AssetCheckEvaluation(**report_check(report))]


def waiting_events(engine: Engine) -> Iterator[dg.AssetObservation]:
    """Dagster calls every asset failed that a failed run did not reach. These say which one is at fault."""
    failed = [name for name, outcome in engine.outcomes.items() if outcome.error]
    for name in engine.recipe.assets:
        if name not in engine.outcomes and (culprits := culprits_of(engine.recipe, name, failed)):
            yield dg.AssetObservation(name, f"Waits for {', '.join(culprits)}.", {"waits for": ", ".join(culprits)})


def run_resource(recipe: Recipe, engine: Engine | None) -> dg.ResourceDefinition:
    """Each run opens an engine of its own, unless the caller has one open."""

    @dg.resource(description="Holds the output's lock and the workers for the length of a run.")
    def open_run(context: dg.InitResourceContext) -> Iterator[Run]:
        instance = context.instance
        if instance and context.run:
            instance.add_run_tags(context.run.run_id, {PROCESS_TAG: _identity(os.getpid())})
            runs_in_progress(instance)
        observer = LogObserver(context.log or dg.get_dagster_logger())
        with ExitStack() as opened:
            if not engine:  # A caller that brings an engine has pooled them already.
                opened.enter_context(pooled_connections(own_home(recipe)))
            run = Run(engine or opened.enter_context(Engine(recipe, observer)))
            try:
                yield run
            finally:
                # The run was interrupted, or `report` was not selected. What it failed on matters more than this.
                with suppress(CorpusError, OSError):
                    if instance and not run.is_reported:
                        for event in (*report_events(run.report()), *waiting_events(run.engine)):
                            instance.report_runless_asset_event(event)

    return open_run


def runs_in_progress(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    """Our runs that are under way. Those whose process was killed are marked as failed, which it could not do."""
    alive = []
    for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
        process = run.tags.get(PROCESS_TAG, "")
        host, _, rest = process.partition(" ")
        if host != socket.gethostname():
            continue
        if _identity(int(rest.split()[0])).startswith(process):
            alive.append(run)
        else:
            instance.report_run_failed(run, "The run's process was killed. Finished work is kept.")
    return alive


def runs_queued(instance: dg.DagsterInstance, job: str | None = None) -> int:
    return instance.get_runs_count(dg.RunsFilter(job_name=job, statuses=[dg.DagsterRunStatus.QUEUED]))


def _identity(pid: int) -> str:
    """Empty if there is no such process. A pid alone will not do: a restarted container hands out the same ones."""
    try:
        started = psutil.Process(pid).create_time() - psutil.boot_time()  # setting the clock moves both
    except psutil.Error:
        return ""
    return f"{socket.gethostname()} {pid} {started:.2f}"
