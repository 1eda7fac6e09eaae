"""What a materialization shows in the UI."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dagster as dg

from corpus_assets.core.engine import Outcome, stage_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, CheckResult
from corpus_assets.core.markdown import printable
from corpus_assets.core.stage import Job
from corpus_assets.report.figures import flattened
from corpus_assets.report.location import page_path
from corpus_assets.report.model import Report
from corpus_assets.report.summary import as_markdown, checks_as_markdown

REPORT = "report"
REPORT_CHECK = "no_asset_failed"
_FAILED = " failed"


def metadata_of(job: Job[Any], asset: Asset, outcome: Outcome) -> dict[str, Any]:
    previews: dict[str, str] = {}
    with suppress(CorpusError, OSError):  # The asset is published, even if what it was made from has just gone.
        previews = stage_of(job.settings).preview(job, asset)
    common = {
        "sha256": dg.MetadataValue.text(asset.manifest.sha256),
        "status": outcome.status,
        "why": printable("; ".join(outcome.reasons)) or "nothing changed",
        "path": dg.MetadataValue.path(asset.folder),
        "seconds": outcome.seconds,
        "bytes": sum(file.bytes for file in asset.manifest.files.values()),
    }
    of_the_kind = {
        **dict(flattened(outcome.stats)),  # Dagster plots numbers over time, but only those at the top level
        **{key: amount for key, amount in outcome.work.items() if amount},  # every kind has the same keys
        **{title: dg.MetadataValue.md(text) for title, text in previews.items()},
    }
    return common | of_the_kind | common  # first in the list, and never overridden


def report_metadata(report: Report) -> dict[str, Any]:
    # The UI shows text in place, but Markdown behind a link and scrolled to its end.
    failures = {name + _FAILED: printable(message) for name, message in failures_of(report).items()}
    return {
        "verdict": report.verdict,
        **failures,
        "report": dg.MetadataValue.md(as_markdown(report)),
        "checks": dg.MetadataValue.md(checks_as_markdown(report)),
        "path": dg.MetadataValue.path(page_path(report.recipe.output)),
        "checks_passed": sum(result.passed for result in report.checks),
        "checks_failed": sum(not result.passed for result in report.checks),
    }


def failures_of(report: Report) -> dict[str, str]:
    return {entry.name: report.without_secrets(entry.failure) for entry in report.having("failed")}


def failures_in(report: dg.AssetMaterialization | None) -> dict[str, str]:
    """Reads back what `report_metadata` wrote."""
    metadata = report.metadata if report else {}
    return {key.removesuffix(_FAILED): str(value.value) for key, value in metadata.items() if key.endswith(_FAILED)}


def report_verdict(failures: Mapping[str, str]) -> CheckResult:
    lines = [f"{name}: {message}" for name, message in failures.items()]
    return CheckResult(not failures, True, "\n".join(lines) or "No asset has failed.")
