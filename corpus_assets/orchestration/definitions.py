"""A recipe as Dagster definitions."""

from __future__ import annotations

import dagster as dg

from corpus_assets.core.engine import Engine
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.assets import entry_asset, files_asset, report_asset
from corpus_assets.orchestration.run import RUN, run_resource
from corpus_assets.orchestration.schedules import jobs_for, schedules_for
from corpus_assets.orchestration.sensor import sensors_for


def assets_for(recipe: Recipe, engine: Engine | None = None) -> list[dg.SourceAsset | dg.AssetsDefinition]:
    steps = [*(entry_asset(recipe, name) for name in recipe.assets), report_asset()]
    files = [files_asset(recipe, name) for name, settings in recipe.assets.items() if settings.reads_files]
    return [*files, *dg.with_resources(steps, {RUN: run_resource(recipe, engine)})]


def definitions_for(recipe: Recipe) -> dg.Definitions:
    return dg.Definitions(
        assets=assets_for(recipe),
        jobs=jobs_for(recipe),
        schedules=list(schedules_for(recipe)),
        sensors=sensors_for(recipe),
        # A process for each step would cost a second a step; each asset has its own workers instead.
        executor=dg.in_process_executor,
    )
