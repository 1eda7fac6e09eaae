"""What workspace.yaml serves."""

import os

from corpus_assets import build_definitions

defs = build_definitions(os.environ.get("CORPUS_ASSETS_RECIPE", "data/recipe.yaml"))
