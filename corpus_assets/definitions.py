"""What workspace.yaml and `corpus-assets ui` serve."""

import os

from corpus_assets import build_definitions
from corpus_assets.core.process import tune_process

tune_process()  # Dagster loads this module in processes of its own, one for each run
defs = build_definitions(os.environ.get("CORPUS_ASSETS_RECIPE", "data/recipe.yaml"))
