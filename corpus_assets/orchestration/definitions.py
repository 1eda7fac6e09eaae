"""A recipe as Dagster definitions."""

from __future__ import annotations

from collections.abc import Iterator

import dagster as dg

from corpus_assets.core.engine import Engine
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.assets import ENGINE, LogObserver, entry_asset, files_asset

BUILD_JOB = "build"


def definitions_for(recipe: Recipe, engine: Engine | None = None) -> dg.Definitions:
    """Each run opens an engine of its own, unless the caller has one open."""

    @dg.resource(description="Holds the output's lock and the workers for the length of a run.")
    def run_engine(context: dg.InitResourceContext) -> Iterator[Engine]:
        if engine:
            yield engine
        else:
            with Engine(recipe, LogObserver(context.log or dg.get_dagster_logger())) as opened:
                yield opened

    entries = [entry_asset(recipe, name) for name in recipe.assets]
    files = [files_asset(recipe, name) for name, settings in recipe.assets.items() if settings.reads_files]
    return dg.Definitions(
        assets=[*files, *dg.with_resources(entries, {ENGINE: run_engine})],
        jobs=[
            dg.define_asset_job(
                BUILD_JOB,
                dg.AssetSelection.assets(*recipe.assets),
                description="Rebuilds what has changed, and reuses the rest.",
            )
        ],
        # A process for each step would cost a second a step; each asset has its own workers instead.
        executor=dg.in_process_executor,
    )
