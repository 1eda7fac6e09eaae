"""What a materialization shows in the UI."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from corpus_assets.core.engine import Outcome, stage_of
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import printable
from corpus_assets.core.stage import Job

MOST_ENTRIES = 20  # a larger mapping is one JSON value, not a plot for each key


def metadata_of(job: Job[Any], asset: Asset, outcome: Outcome) -> dict[str, Any]:
    previews = stage_of(job.settings).preview(job, asset)
    return {
        "sha256": dg.MetadataValue.text(asset.manifest.sha256),
        "status": outcome.status,
        "why": printable("; ".join(outcome.reasons)) or "nothing changed",
        "path": dg.MetadataValue.path(asset.folder),
        "seconds": outcome.seconds,
        "bytes": sum(file.bytes for file in asset.manifest.files.values()),
        **dict(_flattened(outcome.stats)),
        **outcome.work,
        **{title: dg.MetadataValue.md(text) for title, text in previews.items()},
    }


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dagster plots numbers over time, but only those at the top level."""
    for key, value in values.items():
        if isinstance(value, dict) and len(value) <= MOST_ENTRIES:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
