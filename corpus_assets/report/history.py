"""What the report remembers between runs: each asset's last two versions, and a failure until it is mended."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from corpus_assets.core.atomic import replacing
from corpus_assets.core.engine import Outcome
from corpus_assets.core.manifest import MANIFEST, Asset, CheckResult
from corpus_assets.core.output.versions import VERSIONS
from corpus_assets.report.details import Details, details_of

HISTORY = f"{VERSIONS}/history.json"
RELEASED_HISTORY = ".history.json"  # where release 0.1.0 kept it
STOPPED = "The run was stopped here. Build again; finished work is kept."


class Version(msgspec.Struct):
    sha256: str
    stats: dict[str, Any]
    built_at: float
    details: Details
    reasons: list[str] = []
    seconds: float | None = None


class Record(msgspec.Struct):
    version: Version | None = None
    previous: Version | None = None  # what `version` replaced
    checks: dict[str, CheckResult] = {}  # the latest verdicts on `version`
    error: str | None = None  # why the last attempt at a newer version failed
    rebuilt: bool = False  # by the latest run that built anything


def updated_history(
    output: Path, published: Mapping[str, Asset | None], outcomes: Mapping[str, Outcome]
) -> dict[str, Record]:
    """Take in a run's outcomes. The caller holds the output's lock."""
    latest = output / (HISTORY if (output / HISTORY).exists() else RELEASED_HISTORY)
    try:
        known = msgspec.convert(json.loads(latest.read_bytes()), dict[str, Record])
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        known = {}
    history = {name: known.get(name) or Record() for name in published}
    building = any(outcome.status in ("built", "reused") or _is_failed_build(outcome) for outcome in outcomes.values())
    for name, record in history.items():
        record.rebuilt &= not building
        _follow_folder(record, published[name], outcomes.get(name))
        if name in outcomes:
            _follow_run(record, outcomes[name])
    with replacing(output / HISTORY) as file:
        file.write(json.dumps(msgspec.to_builtins(history)).encode())  # unlike msgspec, it can write any file's name
    return history


def _follow_folder(record: Record, asset: Asset | None, outcome: Outcome | None) -> None:
    built = outcome if outcome and outcome.status == "built" else None
    if asset and not built and record.version and record.version.sha256 == asset.manifest.sha256:
        return
    record.previous, record.version, record.checks = record.version or record.previous, None, {}
    if asset:
        manifest = asset.manifest
        record.version = Version(
            manifest.sha256, manifest.stats, (asset.folder / MANIFEST).stat().st_mtime, details_of(asset)
        )
        record.checks, record.error = dict(manifest.checks), None
        if built:
            record.version.reasons, record.version.seconds, record.rebuilt = built.reasons, built.seconds, True


def _follow_run(record: Record, outcome: Outcome) -> None:
    if outcome.status in ("built", "reused"):
        record.checks, record.error = dict(outcome.checks), None
    elif _is_failed_build(outcome):
        record.error = outcome.error or STOPPED
    elif outcome.status == "passed" or any(result.blocking and not result.passed for result in outcome.checks.values()):
        record.checks |= outcome.checks  # any other verification was cut short, and holds the verdicts of the build


def _is_failed_build(outcome: Outcome) -> bool:
    """A verification that found nothing to verify has no sha256 either."""
    return not outcome.sha256 and "has not been built. Run" not in (outcome.error or "")
