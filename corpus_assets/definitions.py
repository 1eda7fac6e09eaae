"""What workspace.yaml and `corpus-assets ui` serve."""

import os

from corpus_assets.core.process import tune_process

tune_process()  # Dagster loads this module in processes of its own, one for each run

from corpus_assets.orchestration.definitions import served_definitions  # noqa: E402

defs = served_definitions(os.environ.get("CORPUS_ASSETS_RECIPE", "data/recipe.yaml"))
