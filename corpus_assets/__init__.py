"""Training corpora as Dagster assets, built from one recipe file."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from dagster import Definitions

__version__ = "0.2.0"
__all__ = ["__version__", "build_definitions"]


def build_definitions(recipe: str | PathLike[str]) -> Definitions:
    """The Dagster assets, checks and jobs of the recipe file at this path."""
    # Imported here so that loaders, workers and `--help` never pay for Dagster.
    from corpus_assets.orchestration.definitions import definitions_for
    from corpus_assets.recipe import load_recipe

    return definitions_for(load_recipe(recipe))
