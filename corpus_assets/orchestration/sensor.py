"""Sensors that keep rollout tables up with a live run."""

import os
import time
from contextlib import closing

import dagster as dg

from corpus_assets.core.cache import cache_key
from corpus_assets.core.engine import Engine
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.core.stage import Job
from corpus_assets.orchestration.run import LogObserver, runs_in_progress, runs_queued
from corpus_assets.rollouts.build import file_hashes, finished_files
from corpus_assets.rollouts.layout import steps_among
from corpus_assets.rollouts.settings import RolloutTables

INTERVAL_SECONDS = 30
LONGEST_PAUSE_SECONDS = 3600  # between the runs for files that fail every time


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
            job = Engine(recipe, LogObserver(context.log)).job(name)
            with closing(job.digests):
                names = finished_files(job)
                # Sizes and times are enough to ask for a run. The run decides by content what to redo.
                stats = [os.stat(folder / file) for file in names]
                listing = cache_key(names, [(stat.st_size, stat.st_mtime_ns) for stat in stats])
                attempts, retry_at = _attempts_at(listing, context.cursor)
                is_published = attempts and _is_published(job, names)
        except (CorpusError, OSError) as error:  # The run may not have made its folder yet.
            return dg.SkipReason(printable(str(error)))
        if not steps_among(names):
            return dg.SkipReason("No step has finished yet.")
        if is_published:
            context.update_cursor(listing)
            return dg.SkipReason("No new step or train file.")
        if context.instance_ref and (runs_in_progress(context.instance) or runs_queued(context.instance)):
            return dg.SkipReason("Another run is using the output. New steps wait for it.")
        if (wait := retry_at - time.time()) > 0:
            return dg.SkipReason(f"{attempts} runs have not published these steps. The next is in {wait:,.0f} s.")
        pause = min(INTERVAL_SECONDS * (2**attempts - 1), LONGEST_PAUSE_SECONDS)
        context.update_cursor(f"{listing} {attempts + 1} {int(time.time()) + pause}")
        return dg.RunRequest()  # with a run key, Dagster would never run for the same files again

    return new_steps


def _attempts_at(listing: str, cursor: str | None) -> tuple[int, int]:
    """How many runs were asked for these files, and the earliest time for another."""
    seen, *retry = (cursor or "").split(" ")
    if seen != listing:
        return 0, 0
    return (int(retry[0]), int(retry[1])) if retry else (1, 0)


def _is_published(job: Job[RolloutTables], names: list[str]) -> bool:
    asset = job.store.published(job.name)
    published = asset.manifest.fingerprint.external_inputs if asset else {}
    # The names come first, so that a tick never spends its time on hashing new steps.
    return published.keys() == set(names) and published == file_hashes(job)
