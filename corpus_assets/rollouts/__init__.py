"""RL rollout dumps, joined into tables."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from corpus_assets.rollouts.errors import DumpMismatch, DumpStillWriting, DumpUnreadable

if TYPE_CHECKING:
    from corpus_assets.rollouts.reader import DumpReader

__all__ = ["DumpMismatch", "DumpReader", "DumpStillWriting", "DumpUnreadable"]


def __getattr__(name: str) -> Any:
    # Reading a recipe imports this package for its settings, and must not wait for NumPy and Arrow.
    if name == "DumpReader":
        return import_module("corpus_assets.rollouts.reader").DumpReader
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
