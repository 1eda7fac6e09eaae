"""What `corpus-assets status` would say after a run, as far as can be told without reading large files."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from corpus_assets.core.checks import damage
from corpus_assets.core.engine import Engine, Outcome, pending_inputs, stage_of, status_of
from corpus_assets.core.freshness import KnownDigests
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job
from corpus_assets.report.details import UNREADABLE
from corpus_assets.sources.files.remote import is_url
from corpus_assets.sources.settings import Source


@dataclass(frozen=True)
class Standing:
    is_fresh: bool
    reasons: list[str]  # for a build to redo it
    error: str | None  # that such a build would meet
    damage: list[str]
    is_compared: bool  # false if a file was too large to read


def standings(engine: Engine, digests: KnownDigests, *, is_stopped: bool) -> dict[str, Standing]:
    statuses: dict[str, Outcome] = {}
    found = {}
    for name, settings in engine.recipe.assets.items():
        job, asset = replace(engine.job(name), digests=digests), engine.store.published(name)
        attempt = None if name in engine.verified else engine.outcomes.get(name)
        digests.unread.clear()
        problems = []
        if attempt and attempt.status in ("built", "reused"):
            status = Outcome("fresh", reasons=pending_inputs(job, stage_of(settings), statuses))
        else:
            problems = _damage(job, asset) if asset else []
            # A server that has just failed, or that the user would not wait for, is not asked again.
            if attempt or (is_stopped and isinstance(settings, Source) and any(map(is_url, settings.files))):
                status = Outcome("stale", reasons=attempt.reasons if attempt else [])
                status.reasons = status.reasons or ["the run did not compare it with its files"]
            else:
                status = _guarded_status(job, statuses)
        if asset and digests.unread:
            touched = format_list(list(dict.fromkeys(digests.unread)))
            status.reasons, status.error = [*status.reasons, f"touched, and too large to compare here: {touched}"], None
        status.status = "missing" if not asset else "stale" if status.reasons or status.error else "fresh"
        statuses[name] = status
        found[name] = Standing(status.status == "fresh", status.reasons, status.error, problems, not digests.unread)
    return found


def _damage(job: Job[Any], asset: Asset) -> list[str]:
    try:
        return damage(job, asset)
    except OSError as error:
        return [f"its files cannot be read ({error})"]


def _guarded_status(job: Job[Any], earlier: dict[str, Outcome]) -> Outcome:
    try:
        return status_of(job, earlier)
    except UNREADABLE as error:
        return Outcome("stale", reasons=[f"it could not be compared with its inputs ({error})"])
