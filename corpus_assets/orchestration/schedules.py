"""The jobs, and the recipe's schedules for them."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.metadata import REPORT
from corpus_assets.orchestration.run import runs_in_progress, runs_queued
from corpus_assets.orchestration.verification import VERIFY_JOB, verify_job

BUILD_JOB = "build"


def jobs_for(recipe: Recipe) -> list[Any]:
    entries, report = dg.AssetSelection.assets(*recipe.assets), dg.AssetSelection.assets(REPORT)
    return [
        dg.define_asset_job(BUILD_JOB, entries | report, description="Rebuilds what has changed, and reuses the rest."),
        verify_job(recipe),
    ]


def schedules_for(recipe: Recipe) -> Iterator[dg.ScheduleDefinition]:
    for job, cron in ((BUILD_JOB, recipe.schedule), (VERIFY_JOB, recipe.verify_schedule)):
        if cron:
            yield _schedule(job, cron)


def _schedule(job: str, cron: str) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        # Runs that outlast the interval would otherwise pile up behind the output's lock.
        if runs_queued(context.instance, job) or any(run.job_name == job for run in runs_in_progress(context.instance)):
            return dg.SkipReason(f"The last {job} is still running.")
        return dg.RunRequest()

    return dg.ScheduleDefinition(
        name=f"{job}_schedule",
        job_name=job,
        cron_schedule=cron,
        execution_timezone="UTC",
        execution_fn=tick,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
