"""Reward, length and log-probability drift over the steps of a run, as images in Markdown."""

from __future__ import annotations

import base64

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job
from corpus_assets.rollouts.format import read_numbers
from corpus_assets.rollouts.settings import RolloutTables

PLOTS = {
    "reward_plot": ("reward_mean", "Mean raw reward"),
    "response_length_plot": ("response_length_mean", "Mean response length, in tokens"),
    "log_prob_drift_plot": ("mean_abs_lp_diff", "Mean log-probability drift between trainer and sampler"),
}
MOST_POINTS = 400  # Dagster stores the metadata of every materialization
WIDTH, HEIGHT = 640, 240
LEFT, RIGHT, TOP, BOTTOM = 70, 615, 40, 205


def preview(_job: Job[RolloutTables], asset: Asset) -> dict[str, str]:
    steps = read_numbers(asset.folder, "steps")
    return {key: _image(title, steps["rollout_id"], steps[column]) for key, (column, title) in PLOTS.items()}


def _image(title: str, steps: Array, values: Array) -> str:
    known = np.isfinite(values)
    if not known.any():
        return f"{title}: no step has a value yet."
    svg = _line_chart(f"{title}, by step", steps[known], values[known])
    return f"![{title}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"


def _line_chart(title: str, steps: Array, values: Array) -> str:
    first, last = int(steps[0]), int(steps[-1])
    # A long run is drawn from the means of neighbouring steps.
    x, y = (
        np.array([part.mean() for part in np.array_split(series, min(len(steps), MOST_POINTS))])
        for series in (steps, values)
    )
    low, high = y.min(), y.max()
    parts = [f'<text x="{LEFT}" y="22" font-size="14" font-weight="bold">{title}</text>']
    for level in np.unique(np.linspace(low, high, 4)):
        at = _placed(level, low, high, BOTTOM, TOP)
        parts.append(f'<path d="M{LEFT} {at:.1f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{at + 4:.1f}" text-anchor="end">{level:.4g}</text>')
    for step in np.unique(np.linspace(first, last, 6).round()):
        at = _placed(step, first, last, LEFT, RIGHT)
        parts.append(f'<text x="{at:.1f}" y="{BOTTOM + 20}" text-anchor="middle">{step:,.0f}</text>')
    points = [
        f"{_placed(step, first, last, LEFT, RIGHT):.1f},{_placed(value, low, high, BOTTOM, TOP):.1f}"
        for step, value in zip(x, y, strict=True)
    ]
    line = 'fill="none" stroke="#4f43dd" stroke-linecap="round" stroke-linejoin="round"'
    parts.append(f'<polyline points="{" ".join(points)}" {line} stroke-width="2"/>')
    parts.append(f'<path d="M{points[-1]}h0" {line} stroke-width="7"/>')  # This draws a dot on the latest step.
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" '
        f'font-size="12" fill="#333"><rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
    )


def _placed(value: float, low: float, high: float, start: int, end: int) -> float:
    return start + (end - start) * ((value - low) / (high - low) if high > low else 0.5)
