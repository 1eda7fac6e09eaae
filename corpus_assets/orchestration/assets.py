"""One Dagster asset, with its checks, for each entry of the recipe."""

import logging
import time
import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from corpus_assets.core.cache import cache_key
from corpus_assets.core.checks import checks_of
from corpus_assets.core.engine import Engine, Outcome, stage_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import listing_sha256
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.metadata import metadata_of

ENGINE = "corpus_engine"
PROGRESS_SECONDS = 15


class LogObserver:
    """Notes, and now and then progress, in the run's log."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._label, self._started, self._logged = "", 0.0, 0.0

    def begin(self, name: str) -> None:
        self._label = name

    def note(self, text: str) -> None:
        self._log.info(printable(text))

    def progress(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if label != self._label or not done:
            self._label, self._started, self._logged = label, now, now
        elif now - self._logged > PROGRESS_SECONDS:
            self._logged = now
            self._log.info(
                f"{label}: {done / total:.0%}, about {(now - self._started) * (total / done - 1):,.0f} s left"
            )


def files_key(name: str) -> dg.AssetKey:
    return dg.AssetKey([name, "files"])


def files_asset(recipe: Recipe, name: str) -> dg.SourceAsset:
    """The files behind an entry. Observing them makes the entry show as unsynced when their bytes have changed."""
    settings = recipe.assets[name]

    def observe(context: dg.OpExecutionContext) -> dg.ObserveResult:
        try:
            hashes = stage_of(settings).outside(Engine(recipe, LogObserver(context.log)).job(name))
        except CorpusError as error:
            raise dg.Failure(printable(str(error))) from None
        return dg.ObserveResult(data_version=dg.DataVersion(listing_sha256(hashes)), metadata={"files": len(hashes)})

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        description = f"The files that {name} reads, by content."
        return dg.observable_source_asset(key=files_key(name), group_name=settings.group, description=description)(
            observe
        )


def entry_asset(recipe: Recipe, name: str) -> dg.AssetsDefinition:
    settings = recipe.assets[name]
    stage, key = stage_of(settings), dg.AssetKey(name)
    spec = dg.AssetSpec(
        key,
        deps=[*settings.inputs, *([files_key(name)] if settings.reads_files else [])],
        description=type(settings).__doc__,
        group_name=settings.group,
        kinds={settings.kind},
        code_version=cache_key(stage.version, settings.as_json(), stage.seeded and recipe.seed)[:16],
        metadata={"settings": dg.MetadataValue.json(settings.as_json())},
        skippable=True,
    )
    check_specs = [
        dg.AssetCheckSpec(check.name, asset=key, description=check.description, blocking=check.blocks(settings))
        for check in checks_of(settings)
    ]

    @dg.multi_asset(
        name=f"build_{name}", specs=[spec], check_specs=check_specs, can_subset=True, required_resource_keys={ENGINE}
    )
    def run(context: dg.AssetExecutionContext) -> Iterator[Any]:
        engine: Engine = getattr(context.resources, ENGINE)
        selected = {check.name for check in context.selected_asset_check_keys}
        if key in context.selected_asset_keys:
            outcome = engine.build(name)
            if not outcome.error:
                yield from _materialization(engine, name, outcome)
        else:
            outcome = engine.verify(name, selected)
        results = {check: result for check, result in outcome.checks.items() if check in selected}
        for check, result in results.items():
            yield dg.AssetCheckResult(
                asset_key=key,
                check_name=check,
                passed=result.passed,
                severity=dg.AssetCheckSeverity.ERROR if result.blocking else dg.AssetCheckSeverity.WARN,
                metadata={"message": dg.MetadataValue.text(printable(result.message))},
            )
        if outcome.error:
            raise dg.Failure(printable(outcome.error), allow_retries=False)

    return run


def _materialization(engine: Engine, name: str, outcome: Outcome) -> Iterator[Any]:
    job, asset = engine.as_published(name)
    if job.settings.reads_files:
        hashes = asset.manifest.fingerprint.outside
        tags = {"dagster/data_version": listing_sha256(hashes)}
        yield dg.AssetObservation(files_key(name), metadata={"files": len(hashes)}, tags=tags)
    yield dg.MaterializeResult(
        asset_key=name, data_version=dg.DataVersion(asset.manifest.sha256), metadata=metadata_of(job, asset, outcome)
    )
