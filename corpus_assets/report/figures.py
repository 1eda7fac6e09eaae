"""Stats and sizes in words, for the report and the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from corpus_assets.core.checks import is_waiting
from corpus_assets.core.manifest import CheckResult
from corpus_assets.core.markdown import counted, format_list

MOST_ENTRIES = 20
MOST_REASONS = 6


def training_tokens(stats: Mapping[str, Any]) -> int | None:
    """`stats.tokens` also counts the splits that are held out."""
    train = stats.get("splits", {}).get("train")
    return train.get("tokens") if isinstance(train, dict) else stats.get("train_tokens")


def split_rows(stats: Mapping[str, Any]) -> dict[str, int]:
    splits = stats.get("splits", {}).items()
    return {name: count["documents"] if isinstance(count, dict) else count for name, count in splits}


def _amounts(stats: Mapping[str, Any]) -> dict[str, int]:
    tokens = training_tokens(stats)
    amounts = {
        "training token": tokens,
        "token": stats.get("tokens") if tokens is None else None,
        "entry": stats.get("vocab_size"),
        "row": stats.get("rows_kept", stats.get("rows")),
    }
    return {unit: amount for unit, amount in amounts.items() if amount is not None}


def headline(stats: Mapping[str, Any]) -> str:
    amounts = ", ".join(counted(amount, unit) for unit, amount in _amounts(stats).items())
    return f"{amounts} (dropped {dropped(stats)})" if stats.get("dropped") else amounts


def dropped(stats: Mapping[str, Any]) -> str:
    """The most frequent reasons first."""
    ranked = sorted(stats["dropped"].items(), key=lambda item: -item[1])
    return format_list([f"{count:,} {reason}" for reason, count in ranked], MOST_REASONS)


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The change in the totals, in each source's tokens, and in the rows dropped for each reason."""
    found = [f"{sign}{counted(size, unit)}" for unit, sign, size in _changes(_amounts(before), _amounts(after))]
    tokens = [stats.get("source_tokens", {}) for stats in (before, after)]
    if len(tokens[0] | tokens[1]) > 1:
        found += [f"{sign}{counted(size, 'token')} of {source}" for source, sign, size in _changes(*tokens)]
    reasons = _changes(before.get("dropped", {}), after.get("dropped", {}))
    return found + [f"{sign}{size:,} dropped as {reason}" for reason, sign, size in reasons]


def _changes(before: Mapping[str, int], after: Mapping[str, int]) -> Iterator[tuple[str, str, int]]:
    for key in {**after, **before}:
        if change := after.get(key, 0) - before.get(key, 0):
            yield key, "+" if change > 0 else "-", abs(change)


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
    if is_waiting(result):
        return "blocked"
    return "passed" if result.passed else "failed" if result.blocking else "warning"
