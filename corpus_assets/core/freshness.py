"""Whether a published asset can be reused and, if not, why."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from corpus_assets.core.checks import damage
from corpus_assets.core.manifest import Asset, Fingerprint
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, Stage


def fingerprint_of(job: Job[Any], stage: Stage[Any]) -> Fingerprint:
    return Fingerprint(stage.version, job.settings.as_json(), job.seed, stage.external_inputs(job))


def reasons_to_rebuild(job: Job[Any], stage: Stage[Any], now: Fingerprint, published: Asset) -> list[str]:
    """Empty when the published asset is what a build would give."""
    then = published.manifest.fingerprint
    reasons = []
    if job.retrain and stage.frozen:
        reasons.append("--retrain was given")
    if then.version != now.version:
        reasons.append("this release builds it differently")
    if stage.seeded and then.seed != now.seed:
        reasons.append(f"seed changed from {then.seed} to {now.seed}")
    recorded = job.settings.as_recorded(then.settings)
    for key in recorded | now.settings:
        before, after = recorded.get(key), now.settings.get(key)
        if before != after:
            reasons.append(f"{key} changed from {json.dumps(before)} to {json.dumps(after)}")
    reasons += external_changes(then.external_inputs, now.external_inputs)
    if not stage.frozen:
        old = published.manifest.inputs
        reasons += [f"input {name} changed" for name, sha256 in job.input_hashes.items() if old.get(name) != sha256]
        reasons += [f"input {name} was removed" for name in old if name not in job.recipe.inputs_of(job.name)]
    reasons = reasons or [f"damaged: {problem}" for problem in damage(job, published)]
    if reasons:
        return reasons
    if (choice := stage.choice(job, published)) and job.lock.value(job.name) not in (None, choice.value):
        return [f"{job.lock.folder.name} holds another choice"]
    return stage.outdated(job, published)


def external_changes(then: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    changes = {
        "added": [name for name in now if name not in then],
        "changed": [name for name in now if then.get(name, now[name]) != now[name]],
        "removed": [name for name in then if name not in now],
    }
    return (f"{verb}: {format_list(names)}" for verb, names in changes.items() if names)
