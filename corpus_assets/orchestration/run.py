"""What the steps of one Dagster run share: an open engine, and a report that is written however the run ends."""

import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

import dagster as dg
import psutil

from corpus_assets.core.engine import Engine
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.metadata import report_metadata
from corpus_assets.report.page import write_report

RUN = "corpus_run"
REPORT = "report"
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

    def report(self) -> dict[str, Any]:
        """Write the report, and return the metadata of its asset."""
        report = write_report(self.engine)
        self._reported = list(self.engine.outcomes)
        return report_metadata(report)

    @property
    def is_reported(self) -> bool:
        return self._reported == list(self.engine.outcomes)


def run_resource(recipe: Recipe, engine: Engine | None) -> dg.ResourceDefinition:
    """Each run opens an engine of its own, unless the caller has one open."""

    @dg.resource(description="Holds the output's lock and the workers for the length of a run.")
    def open_run(context: dg.InitResourceContext) -> Iterator[Run]:
        instance = context.instance
        if instance and context.run:
            instance.add_run_tags(context.run.run_id, {PROCESS_TAG: _identity(os.getpid())})
            runs_in_progress(instance)
        observer = LogObserver(context.log or dg.get_dagster_logger())
        with nullcontext(engine) if engine else Engine(recipe, observer) as opened:
            run = Run(opened)
            try:
                yield run
            finally:
                # The run was interrupted, or `report` was not selected. What it failed on matters more than this.
                with suppress(CorpusError, OSError):
                    if instance and not run.is_reported:
                        instance.report_runless_asset_event(dg.AssetMaterialization(REPORT, metadata=run.report()))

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


def _identity(pid: int) -> str:
    """Empty if there is no such process. A pid alone will not do: a restarted container hands out the same ones."""
    try:
        started = psutil.Process(pid).create_time() - psutil.boot_time()  # setting the clock moves both
    except psutil.Error:
        return ""
    return f"{socket.gethostname()} {pid} {started:.2f}"
