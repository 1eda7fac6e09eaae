"""Stats and sizes in words, for the report and the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from corpus_assets.core.manifest import CheckResult

MOST_ENTRIES = 20
_HEADLINES = {"tokens": "tokens", "vocab_size": "entries"}


def headline(stats: Mapping[str, Any]) -> str:
    parts = [f"{stats[key]:,} {unit}" for key, unit in _HEADLINES.items() if key in stats]
    if "rows_kept" in stats:
        parts.append(f"{stats['rows_kept']:,} rows" + (f" (dropped {dropped(stats)})" if stats["dropped"] else ""))
    elif "rows" in stats:
        parts.append(f"{stats['rows']:,} rows")
    return ", ".join(parts)


def dropped(stats: Mapping[str, Any]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in stats["dropped"].items())


def difference(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    units = _HEADLINES | {"rows_kept" if "rows_kept" in after else "rows": "rows"}
    both = [key for key in units if key in before and key in after and before[key] != after[key]]
    return ", ".join(f"{after[key] - before[key]:+,} {units[key]}" for key in both)


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys joined by dots. A large mapping stays one value."""
    for key, value in values.items():
        if isinstance(value, dict) and len(value) <= MOST_ENTRIES:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def share(fraction: float) -> str:
    """Never rounded to all or nothing: one row in a million is still a row."""
    return f"{min(max(fraction, 0.001), 0.999) if 0 < fraction < 1 else fraction:.1%}"


def verdict(result: CheckResult) -> str:
    return "passed" if result.passed else "failed" if result.blocking else "warning"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
