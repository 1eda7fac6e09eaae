"""Check results in Dagster's terms, and those that were reached outside a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from corpus_assets.core.checks import checks_of, files_match_manifest
from corpus_assets.core.engine import Outcome
from corpus_assets.core.manifest import CheckResult
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Settings
from corpus_assets.orchestration.notices import with_fixes


def check_fields(name: str, check: str, result: CheckResult) -> dict[str, Any]:
    """What Dagster's check results and check evaluations both take."""
    return {
        "asset_key": dg.AssetKey(name),
        "check_name": check,
        "passed": result.passed,
        "severity": dg.AssetCheckSeverity.ERROR if result.blocking else dg.AssetCheckSeverity.WARN,
        "metadata": {"message": dg.MetadataValue.text(printable(result.message))},
    }


def verdicts_of(settings: Settings, verified: Outcome) -> dict[str, CheckResult]:
    """The results of the checks that Dagster knows. An asset that is gone must not keep its green checks."""
    if verified.error and not verified.checks:
        return {files_match_manifest.name: CheckResult(False, True, verified.error)}
    declared = {check.name for check in checks_of(settings)}
    return {check: result for check, result in with_fixes(verified.checks).items() if check in declared}


class ShownVerdicts:
    """The latest result in the history of each of these checks, by asset name. One query reads them all."""

    def __init__(self, instance: dg.DagsterInstance, checks: Mapping[str, Iterable[str]]) -> None:
        keys = [dg.AssetCheckKey(dg.AssetKey(name), each) for name, names in checks.items() for each in names]
        self._records = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)

    def has(self, name: str, check: str, result: CheckResult) -> bool:
        record = self._records.get(dg.AssetCheckKey(dg.AssetKey(name), check))
        if not record or not isinstance(record.evaluation, dg.AssetCheckEvaluation):  # A run may only have planned it.
            return False
        return all(getattr(record.evaluation, key) == value for key, value in check_fields(name, check, result).items())


def record_verdicts(instance: dg.DagsterInstance, name: str, verdicts: Mapping[str, CheckResult]) -> None:
    shown = ShownVerdicts(instance, {name: verdicts})
    for check, result in verdicts.items():
        if not shown.has(name, check, result):
            instance.report_runless_asset_event(dg.AssetCheckEvaluation(**check_fields(name, check, result)))
