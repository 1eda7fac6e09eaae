"""What the report remembers between runs: each asset's last two versions, and a failure until it is mended."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from corpus_assets.core.atomic import replacing
from corpus_assets.core.checks import checks_of
from corpus_assets.core.engine import Engine, Outcome
from corpus_assets.core.manifest import MANIFEST, Asset, CheckResult
from corpus_assets.core.output.versions import VERSIONS
from corpus_assets.core.settings import Recipe
from corpus_assets.report.details import Details, details_of
from corpus_assets.report.origins import origins_of
from corpus_assets.report.samples.shapes import Samples, TokenRate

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
    samples: Samples = msgspec.field(default_factory=Samples)
    token_rates: dict[str, TokenRate] = {}  # of a tokenizer, by source


class Record(msgspec.Struct):
    version: Version | None = None
    previous: Version | None = None  # what `version` replaced
    checks: dict[str, CheckResult] = {}  # the latest verdicts on `version`
    error: str | None = None  # why the last attempt at a newer version failed
    rebuilt: bool = False  # by the latest run that changed anything
    removed: bool = False  # from the recipe, since the run before that one
    manifest_ns: int = 0  # when asset.json was written, as last seen
    verified_at: float | None = None  # when `verify` last ran all of its checks


def read_history(output: Path) -> dict[str, Record]:
    latest = output / (HISTORY if (output / HISTORY).exists() else RELEASED_HISTORY)
    try:
        return msgspec.convert(json.loads(latest.read_bytes()), dict[str, Record])
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        return {}


def write_history(output: Path, history: Mapping[str, Record]) -> None:
    """The caller holds the output's lock."""
    with replacing(output / HISTORY) as file:
        file.write(json.dumps(msgspec.to_builtins(history)).encode())  # Unlike msgspec, it can write any file's name.


def updated_history(engine: Engine, published: Mapping[str, Asset | None], now: float) -> dict[str, Record]:
    """With a run's outcomes taken in. Entries that have left the recipe follow the others."""
    known = read_history(engine.store.output)
    history = {name: known[name] if name in known and not known[name].removed else Record() for name in published}
    gone = {name: record for name, record in known.items() if name not in published and record.version}
    built = {
        name: outcome
        for name, outcome in engine.outcomes.items()
        if outcome.status == "built" and not _has_version(history[name], outcome)
    }
    is_news = bool(built) or not all(record.removed for record in gone.values())
    for name, record in history.items():
        record.rebuilt &= not is_news
        _follow_folder(record, published[name], built.get(name), engine.recipe)
        if name in engine.verified:
            _follow_verification(name, record, engine, now)
        elif name in engine.outcomes:
            _follow_build(record, engine.outcomes[name])
    for name, record in gone.items():
        if not (is_news and record.removed):
            history[name] = Record(_without_samples(record.version), removed=True)
    return history


def _has_version(record: Record, built: Outcome) -> bool:
    """A run may write its report twice, and its second must not take the first one's version for an earlier one."""
    version = record.version
    return version is not None and (version.sha256, version.seconds, version.reasons) == (
        built.sha256,
        built.seconds,
        built.reasons,
    )


def _without_samples(version: Version | None) -> Version | None:
    return Version(version.sha256, version.stats, version.built_at, Details()) if version else None


def _follow_folder(record: Record, asset: Asset | None, built: Outcome | None, recipe: Recipe) -> None:
    written = (asset.folder / MANIFEST).stat() if asset else None
    if asset and not built and record.version and record.version.sha256 == asset.manifest.sha256:
        if written and written.st_mtime_ns != record.manifest_ns:  # A run that wrote no report may have found damage.
            record.checks |= {name: result for name, result in asset.manifest.checks.items() if not result.passed}
    else:
        record.previous = _without_samples(record.version) or record.previous
        record.version, record.checks, record.verified_at = None, {}, None
        if asset and written:
            details = details_of(asset, origins_of(recipe, asset.name))
            record.version = Version(asset.manifest.sha256, asset.manifest.stats, written.st_mtime, details)
            record.checks, record.error = dict(asset.manifest.checks), None
            if built:
                record.version.reasons, record.version.seconds, record.rebuilt = built.reasons, built.seconds, True
    record.manifest_ns = written.st_mtime_ns if written else 0


def _follow_build(record: Record, outcome: Outcome) -> None:
    if outcome.status in ("built", "reused"):
        record.checks, record.error = dict(outcome.checks), None
    elif re.match(r"The input \w+ is damaged", outcome.error or ""):
        record.checks |= outcome.checks  # That input is at fault, and shows as such.
    elif outcome.sha256 and any(result.blocking and not result.passed for result in outcome.checks.values()):
        record.checks |= outcome.checks  # The published version was to be reused, and failed.
    else:
        record.error = outcome.error or STOPPED


def _follow_verification(name: str, record: Record, engine: Engine, now: float) -> None:
    outcome = engine.outcomes[name]
    if outcome.sha256:
        is_whole_run = all(check.name in outcome.checks for check in checks_of(engine.recipe.assets[name]))
        record.checks = dict(outcome.checks) if is_whole_run else record.checks | outcome.checks
        record.verified_at = now if is_whole_run else record.verified_at
    elif outcome.error and record.previous and not record.version:
        record.error = record.error or (
            f"{name} was published as {record.previous.sha256[:12]}, but its folder or its asset.json is gone or "
            "unreadable. Build again to restore it."
        )
