"""Each signal's histogram, with its thresholds and the rows just either side. It is written once, at build time."""

from __future__ import annotations

import re
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array, to_numpy
from corpus_assets.core.manifest import Asset, write_json
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Table
from corpus_assets.curation.filter.rules import SIGNAL
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.signals import Scorer, is_number
from corpus_assets.curation.filter.thresholds import DISTRIBUTIONS, signal_of
from corpus_assets.sources.row_set import RowSet

BINS = 40
QUANTILE_ROWS = 100_000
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


def write_distributions(settings: Filter, folder: Path, rows: RowSet, signals: Table, scorer: Scorer) -> None:
    some, step = next(signals.frames()), 1 + signals.max_rows // QUANTILE_ROWS
    names = [name for name in some.names if name.startswith(SIGNAL) and is_number(some.column(name).type)]
    sample = signals.map(lambda frame: frame[frame["position"] % step == 0].select(*names)).read()
    limits = {name: _thresholds(settings, name.removeprefix(SIGNAL)) for name in names}
    axes = {name: _axis(name, values, limits[name]) for name in names if len(values := _finite(sample, name)[1])}
    candidates: dict[str, list[Frame]] = {name: [] for name in axes}
    for found in signals.results(partial(_summaries, deepcopy(axes))):
        for name, (counts, near) in found.items():
            axes[name].counts = (axes[name].counts + counts).tolist()
            candidates[name].append(near)
    near_limits = {name: Frame.concat(own) for name, own in candidates.items()}
    shown = {
        name: own[_either_side(own["value"], own["kept"], axes[name].thresholds)] for name, own in near_limits.items()
    }
    texts = iter(scorer.excerpts(Frame.concat(shown.values())))
    for name, own in shown.items():
        for number in range(len(own)):
            value, kept = float(own["value"][number]), bool(own["kept"][number])
            axes[name].neighbours.append(Neighbour(rows.place(own, number), value, kept, next(texts, "")))
    write_json(folder / DISTRIBUTIONS, list(axes.values()))


def _finite(rows: Frame, name: str) -> tuple[Frame, Array]:
    """The rows that have a number for this signal, and those numbers."""
    values = to_numpy(rows.column(name).drop_null()).astype(np.float64)
    return rows[to_numpy(rows.column(name).is_valid())][np.isfinite(values)], values[np.isfinite(values)]


def _axis(name: str, values: Array, thresholds: list[float]) -> Distribution:
    """An empty histogram over nearly all values, and over the thresholds that lie anywhere near them."""
    low, high = np.quantile(values, [0.005, 0.995]).tolist()
    near = [limit for limit in thresholds if low - 5 * (high - low) <= limit <= high + 5 * (high - low)] or thresholds
    low, high = min([low, *near]), max([high, *near])
    high += (high - low) / BINS or 1
    return Distribution(name.removeprefix(SIGNAL), low, high, [0] * BINS, near, [])


def _summaries(axes: dict[str, Distribution], frame: Frame) -> dict[str, tuple[Array, Frame]]:
    """For each signal, these rows' share of its histogram, and those that may be the nearest to a threshold."""
    summaries = {}
    for name, axis in axes.items():
        rows, values = _finite(frame, name)
        near = []
        for limit in axis.thresholds:
            for side in (values < limit, values == limit, values > limit, (values < limit) & rows["kept"]):
                near += _nearest(np.flatnonzero(side), np.abs(values[side] - limit))
        counts = np.histogram(np.clip(values, axis.low, axis.high), BINS, (axis.low, axis.high))[0]
        candidates = (rows.select("file", "row", "kept") | {"value": values})[np.unique(np.array(near, np.int64))]
        summaries[name] = counts, candidates.loaded()
    return summaries


def _either_side(values: Array, kept: Array, thresholds: list[float]) -> Array:
    found = set()
    for limit in thresholds:
        # A value on the threshold passes, so it belongs with the side on which rows are kept.
        is_maximum = kept[values < limit].any() or not np.any(values < limit)
        below = values <= limit if is_maximum else values < limit
        for side in (below, ~below):
            found.update(_nearest(np.flatnonzero(side), np.abs(values[side] - limit)))
    return np.array(sorted(found, key=lambda at: (values[at], at)), np.int64)


def _nearest(candidates: Array, distances: Array) -> list[int]:
    found = []
    for _ in range(min(NEIGHBOURS, len(candidates))):
        found.append(int(candidates[nearest := distances.argmin()]))
        distances[nearest] = np.inf
    return found


def preview(_job: Job[Any], asset: Asset) -> dict[str, str]:
    dropped = sorted(asset.manifest.stats["dropped"].items(), key=lambda item: -item[1])
    return {"dropped_by_rule": markdown.table(("rule", "rows"), dropped)} if dropped else {}
