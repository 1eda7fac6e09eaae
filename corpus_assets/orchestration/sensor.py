"""Sensors that keep rollout tables up with a live run."""

import os

import dagster as dg

from corpus_assets.core.cache import cache_key
from corpus_assets.core.engine import Engine
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.run import LogObserver, runs_in_progress
from corpus_assets.rollouts.build import finished_files
from corpus_assets.rollouts.layout import steps_among
from corpus_assets.rollouts.settings import RolloutTables

INTERVAL_SECONDS = 30


def sensors_for(recipe: Recipe) -> list[dg.SensorDefinition]:
    return [
        _new_steps_sensor(recipe, name, settings)
        for name, settings in recipe.assets.items()
        if isinstance(settings, RolloutTables)
    ]


def _new_steps_sensor(recipe: Recipe, name: str, settings: RolloutTables) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{name}_new_steps",
        asset_selection=dg.AssetSelection.assets(name),
        minimum_interval_seconds=INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Materializes {name} when a step of its run finishes, or a late rank's file arrives.",
    )
    def new_steps(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        folder = recipe.resolve(settings.path)
        try:
            names = finished_files(Engine(recipe, LogObserver(context.log)).job(name))
            stats = [os.stat(folder / file) for file in names]
        except (CorpusError, OSError) as error:  # the run may not have made its folder yet
            return dg.SkipReason(printable(str(error)))
        if not steps_among(names):
            return dg.SkipReason("No step has finished yet.")
        # Sizes and times are enough to ask for a run. The run decides by content what to redo.
        listing = cache_key(names, [(stat.st_size, stat.st_mtime_ns) for stat in stats])
        if listing == context.cursor:
            return dg.SkipReason("No new step or train file.")
        if context.instance_ref and runs_in_progress(context.instance):
            return dg.SkipReason("Another run is using the output. New steps wait for it.")
        context.update_cursor(listing)
        return dg.RunRequest(run_key=listing)

    return new_steps
