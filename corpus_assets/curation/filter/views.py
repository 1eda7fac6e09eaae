"""Each signal's histogram, with its thresholds and the rows just either side. It is written once, at build time."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array, to_numpy
from corpus_assets.core.manifest import Asset, write_json
from corpus_assets.core.stage import Job
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.signals import Scorer
from corpus_assets.curation.filter.thresholds import DISTRIBUTIONS, signal_of
from corpus_assets.sources.ledger import DropLedger

BINS = 40
NEIGHBOURS = 2  # on each side of a threshold


class Neighbour(msgspec.Struct):
    place: str
    value: float
    kept: bool
    text: str = ""


class Distribution(msgspec.Struct):
    signal: str
    low: float
    high: float
    counts: list[int]  # the first and the last also hold what lies beyond them
    thresholds: list[float]
    neighbours: list[Neighbour]


def _thresholds(settings: Filter, signal: str) -> list[float]:
    found = [limit for rule, limit in settings.rules.items() if signal_of(rule) == signal]
    if signal == "language_score" and settings.min_language_score:
        found.append(settings.min_language_score)
    compared = re.findall(
        rf"(?i)(?<![\w.]){re.escape(signal)}\s*[<>]=?\s*(-?\d*\.?\d+(?:e-?\d+)?)", settings.where or ""
    )
    return sorted({*found, *map(float, compared)})


def write_distributions(settings: Filter, folder: Path, ledger: DropLedger, scorer: Scorer) -> None:
    distributions, kept = [], ledger.kept
    shown: list[tuple[int, Neighbour]] = []
    for name, column in scorer.signals.items():
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            values = to_numpy(column.drop_null()).astype(np.float64)
            positions = np.flatnonzero(to_numpy(column.is_valid()))[np.isfinite(values)]
            if len(positions):
                values = values[np.isfinite(values)]
                distributions.append(found := _histogram(name, values, _thresholds(settings, name)))
                for at in _either_side(values, kept[positions], found.thresholds):
                    position = int(positions[at])
                    found.neighbours.append(
                        Neighbour(ledger.rows.place(position), float(values[at]), bool(kept[position]))
                    )
                    shown.append((position, found.neighbours[-1]))
    texts = scorer.excerpts([position for position, _ in shown])
    for position, neighbour in shown:
        neighbour.text = texts.get(position, "")
    write_json(folder / DISTRIBUTIONS, distributions)


def _histogram(name: str, values: Array, thresholds: list[float]) -> Distribution:
    """Of nearly all values, and of the thresholds that lie anywhere near them."""
    low, high = np.quantile(values[:: 1 + len(values) // 100_000], [0.005, 0.995]).tolist()
    near = [limit for limit in thresholds if low - 5 * (high - low) <= limit <= high + 5 * (high - low)] or thresholds
    low, high = min([low, *near]), max([high, *near])
    high += (high - low) / BINS or 1
    return Distribution(
        name, low, high, np.histogram(np.clip(values, low, high), BINS, (low, high))[0].tolist(), near, []
    )


def _either_side(values: Array, kept: Array, thresholds: list[float]) -> list[int]:
    found = set()
    for limit in thresholds:
        # A value on the threshold passes, so it belongs with the side on which rows are kept.
        is_maximum = kept[values < limit].any() or values.min() >= limit
        below = values <= limit if is_maximum else values < limit
        for side in (below, ~below):
            found.update(_nearest(np.flatnonzero(side), np.abs(values[side] - limit)))
    return sorted(found, key=lambda at: (values[at], at))


def _nearest(candidates: Array, distances: Array) -> list[int]:
    found = []
    for _ in range(min(NEIGHBOURS, len(candidates))):
        found.append(int(candidates[nearest := distances.argmin()]))
        distances[nearest] = np.inf
    return found


def preview(_job: Job[Any], asset: Asset) -> dict[str, str]:
    dropped = sorted(asset.manifest.stats["dropped"].items(), key=lambda item: -item[1])
    return {"dropped_by_rule": markdown.table(("rule", "rows"), dropped)} if dropped else {}
