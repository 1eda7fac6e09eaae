"""Follows rows upstream. A tokenizer or a benchmark is an input too, but none of an asset's rows come from it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from corpus_assets.core.manifest import Asset
from corpus_assets.core.settings import Recipe

_ROW_FIELDS = ("sources", "input", "shards", "packs")


def row_inputs(settings: Mapping[str, Any], inputs: Collection[str]) -> list[str]:
    """Those of its inputs whose rows or tokens it holds. Another package's kind may use such a field otherwise."""
    values = (settings.get(field) for field in _ROW_FIELDS)
    named = (name for value in values for name in (value if isinstance(value, list) else [value]))
    return [name for name in named if isinstance(name, str) and name in inputs]


def recorded_row_inputs(asset: Asset) -> list[str]:
    return row_inputs(asset.manifest.fingerprint.settings, asset.manifest.inputs)


def origins_of(recipe: Recipe, name: str) -> list[str]:
    """The entries that its rows first come from."""
    wanted, origins = {name}, []
    for each, settings in reversed(recipe.assets.items()):
        if each in wanted:
            wanted.update(inputs := row_inputs(dict(settings), recipe.assets))
            origins += [] if inputs else [each]
    return origins[::-1]
