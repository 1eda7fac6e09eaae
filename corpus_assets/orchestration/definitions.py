"""A recipe as Dagster definitions."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import dagster as dg

from corpus_assets.core.errors import RecipeError
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.assets import assets_for
from corpus_assets.orchestration.failure import Failure
from corpus_assets.orchestration.notices import FAILED, NOTICES_VARIABLE, Notice, as_description, read_notices
from corpus_assets.orchestration.schedules import jobs_for, schedules_for
from corpus_assets.orchestration.sensor import sensors_for
from corpus_assets.recipe import load_recipe


def definitions_for(recipe: Recipe, notices: Mapping[str, Notice] | None = None) -> dg.Definitions:
    return dg.Definitions(
        assets=assets_for(recipe, recipe.assets, notices or {}),
        jobs=jobs_for(recipe),
        schedules=list(schedules_for(recipe)),
        sensors=sensors_for(recipe),
        # A process for each step would cost a second a step; each asset has its own workers instead.
        executor=dg.in_process_executor,
    )


def served_definitions(path: str) -> dg.Definitions:
    """For Dagster's own processes, whether `corpus-assets ui` or `dagster dev` started them."""
    notices = os.environ.get(NOTICES_VARIABLE)
    try:
        recipe = load_recipe(path)
    except RecipeError as error:
        if not notices:  # Nothing reloads the graph, so this may be a run that was launched from the earlier one.
            raise Failure(str(error)) from None
        return _mistakes(str(error).replace(path, os.path.basename(path)))
    return definitions_for(recipe, read_notices(notices))


def _mistakes(message: str) -> dg.Definitions:
    """A graph of one node with the message. Definitions that fail to load would leave an empty graph, and no word."""
    line = re.search(r":(\d+):\d+: ", message)
    name = f"mend_line_{line[1]}_of_the_recipe" if line else "mend_the_recipe"

    @dg.asset(name=name, description=as_description(message), kinds={FAILED})
    def mistakes() -> None:
        raise Failure(message)

    return dg.Definitions(assets=[mistakes], executor=dg.in_process_executor)
