"""Where a recipe's Dagster instance lives. Finding it does not import Dagster."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corpus_assets.core.atomic import replacing
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.migration import migrate_released_history

SETTINGS = Path(__file__).with_name("dagster.yaml")


def own_home(recipe: Recipe) -> Path:
    return recipe.output / ".dagster"


def instance_home(recipe: Recipe) -> Path:
    """`DAGSTER_HOME` where the user has one, else a folder in the output."""
    home = os.environ.get("DAGSTER_HOME")
    return Path(os.path.expanduser(home)).absolute() if home else own_home(recipe)


@contextmanager
def prepared_home(recipe: Recipe) -> Iterator[Path]:
    """The instance's folder, made or migrated so that Dagster can open it."""
    home = instance_home(recipe)
    home.mkdir(parents=True, exist_ok=True)
    if (home / SETTINGS.name).exists():
        migrate_released_history(home / SETTINGS.name)
    elif home == own_home(recipe):
        with replacing(home / SETTINGS.name, durable=True) as file:
            file.write(SETTINGS.read_bytes())
    if not set("?%*[").intersection(str(home)):
        yield home
        return
    # Dagster puts the path into URLs and globs without escaping it, so it gets a link with a plain name.
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "home")
        link.symlink_to(home)
        yield link
