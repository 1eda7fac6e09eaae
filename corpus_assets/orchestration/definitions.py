"""A recipe as Dagster definitions."""

from __future__ import annotations

import dagster as dg

from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.assets import assets_for
from corpus_assets.orchestration.schedules import jobs_for, schedules_for
from corpus_assets.orchestration.sensor import sensors_for


def definitions_for(recipe: Recipe) -> dg.Definitions:
    return dg.Definitions(
        assets=assets_for(recipe),
        jobs=jobs_for(recipe),
        schedules=list(schedules_for(recipe)),
        sensors=sensors_for(recipe),
        # A process for each step would cost a second a step; each asset has its own workers instead.
        executor=dg.in_process_executor,
    )
