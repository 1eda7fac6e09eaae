"""The keys and versions by which Dagster tells whether an asset is in sync."""

from __future__ import annotations

import os
from collections.abc import Collection

import dagster as dg

from corpus_assets.core.cache import cache_key
from corpus_assets.core.engine import stage_of
from corpus_assets.core.settings import Recipe

CODE_VERSION = "dagster/code_version"
DATA_VERSION = "dagster/data_version"


def input_version_tag(key: dg.AssetKey) -> str:
    return f"dagster/input_data_version/{key.to_user_string()}"


def files_key(name: str) -> dg.AssetKey:
    """The graph shows only a key's last part, so that part names the entry too."""
    return dg.AssetKey([name, f"{name}_files"])


def code_versions(recipe: Recipe, stale: Collection[str] = ()) -> dict[str, str]:
    """Each covers those of its inputs, because Dagster marks only one step downstream of a change.

    The versions of `stale` entries, and of all that follows them, are ones that no materialization records.
    """
    output = os.path.relpath(recipe.output, recipe.path.parent)
    versions: dict[str, str] = {}
    for name, settings in recipe.assets.items():
        stage, inputs = stage_of(settings), [versions[key] for key in recipe.inputs_of(name)]
        own = [stage.version, settings.as_json(), stage.seeded and recipe.seed]
        versions[name] = cache_key(own, inputs, output, name in stale)[:16]
    return versions
