"""Where a recipe's Dagster instance lives. Finding it does not import Dagster."""

from __future__ import annotations

import os
from pathlib import Path

from corpus_assets.core.atomic import replacing
from corpus_assets.core.settings import Recipe

SETTINGS = Path(__file__).with_name("dagster.yaml")


def instance_home(recipe: Recipe) -> Path:
    """`DAGSTER_HOME` where the user has one, else a folder in the output."""
    if home := os.environ.get("DAGSTER_HOME"):
        folder = Path(os.path.expanduser(home)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    folder = recipe.output / ".dagster"
    if not (folder / SETTINGS.name).exists():
        with replacing(folder / SETTINGS.name, durable=True) as file:
            file.write(SETTINGS.read_bytes())
    return folder
