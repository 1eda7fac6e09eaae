"""Whether a published asset can be reused and, if not, why."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from corpus_assets.core.checks import UNREAD, damage
from corpus_assets.core.digests import Digests, sha256_of, stamp
from corpus_assets.core.manifest import Asset, Fingerprint
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, Stage


class KnownDigests(Digests):
    """For a quick look: the hashes that others remember, and those of a few more bytes. The rest are UNREAD."""

    def __init__(self, others: Sequence[Digests], most_bytes: int) -> None:
        super().__init__(None, 1)
        self._others, self._most_bytes = others, most_bytes
        self.unread: list[str] = []

    def recall(self, key: str) -> str | None:
        return super().recall(key) or next(filter(None, (other.recall(key) for other in self._others)), None)

    def of_all(self, paths: Sequence[str | Path]) -> list[str]:
        return [self.recall(stamp(path)) or self._hash_if_small(path) for path in paths]

    def _hash_if_small(self, path: str | Path) -> str:
        if self.bytes_read + (size := os.path.getsize(path)) > self._most_bytes:
            self.unread.append(os.path.basename(path))
            return UNREAD
        self.bytes_read += size
        self.remember(stamp(path), digest := sha256_of(path))
        return digest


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
        "changed": [name for name in now if name in then and now[name] not in (then[name], UNREAD)],
        "removed": [name for name in then if name not in now],
    }
    return (f"{verb}: {format_list(names)}" for verb, names in changes.items() if names)
