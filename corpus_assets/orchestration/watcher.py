"""Asks `corpus-assets status` now and then, so that the UI knows what has happened to the files outside its runs."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import dagster as dg
import msgspec

from corpus_assets.core.checks import files_match_manifest
from corpus_assets.core.engine import Outcome
from corpus_assets.core.manifest import CheckResult
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.metadata import REPORT, REPORT_CHECK, failures_in, report_verdict
from corpus_assets.orchestration.notices import FAILED, Notice, known_failures, notices_for
from corpus_assets.orchestration.run import runs_in_progress
from corpus_assets.orchestration.verdicts import record_verdicts

PAUSE_SECONDS = 15
PAUSE_PER_SECOND_OF_WORK = 10  # new files are hashed each time until a build takes them up
GONE = CheckResult(False, True, "The asset is no longer in the output. Build again.")


class _Answer(msgspec.Struct):
    assets: dict[str, Outcome]
    error: str | None = None


class Watcher:
    """`status` gets a process of its own each time: no listing is then cached, and one that hangs blocks nothing."""

    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()
        self._subject: object = None
        self._started = self._due = 0.0

    def poll(self, recipe: Recipe) -> dict[str, Notice] | None:
        """The notices, if `status` has just answered. It never waits."""
        if runs_in_progress(self._instance):
            self._start_over(None)
            return None
        event = self._instance.get_latest_materialization_event(dg.AssetKey(REPORT))
        # Every run and `verify` ends in a report.
        if (subject := (recipe, event and event.timestamp)) != self._subject:
            self._start_over(subject)
        if not self._process:
            if time.monotonic() >= self._due:
                self._ask(recipe)
            return None
        if self._process.poll() is None:
            return None
        statuses = self._answer(recipe)
        self._due = time.monotonic() + max(PAUSE_SECONDS, PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - self._started))
        if list(statuses) != list(recipe.assets):  # the recipe was saved meanwhile
            return None
        notices = notices_for(recipe, statuses, failures_in(event and event.asset_materialization))
        self._turn_checks_red(statuses, notices)
        return notices

    def close(self) -> None:
        self._cleanup.close()
        self._process = None

    def _start_over(self, subject: object) -> None:
        self.close()
        self._subject, self._due = subject, 0.0

    def _ask(self, recipe: Recipe) -> None:
        self._started = time.monotonic()
        self._output = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-P", "-m", "corpus_assets", "status", str(recipe.path), "--json"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=self._output, stderr=subprocess.DEVNULL)
        self._process = self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)

    def _answer(self, recipe: Recipe) -> dict[str, Outcome]:
        self._output.seek(0)
        try:
            answer = msgspec.convert(json.loads(self._output.read()), _Answer)
        except (ValueError, msgspec.ValidationError):
            answer = _Answer({}, "The state is unknown, as `corpus-assets status` crashed. Run it to see why.")
        self.close()
        return dict.fromkeys(recipe.assets, Outcome("stale", error=answer.error)) if answer.error else answer.assets

    def _turn_checks_red(self, statuses: dict[str, Outcome], notices: dict[str, Notice]) -> None:
        for name, status in statuses.items():
            record_verdicts(self._instance, name, known_failures(status))
            if status.status == "missing" and self._instance.get_latest_materialization_event(dg.AssetKey(name)):
                record_verdicts(self._instance, name, {files_match_manifest.name: GONE})
        if failed := {name: notice.text for name, notice in notices.items() if notice.label == FAILED}:
            record_verdicts(self._instance, REPORT, {REPORT_CHECK: report_verdict(failed)})
