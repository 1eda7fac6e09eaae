"""One Dagster asset, with its checks, for each entry of the recipe; the files behind them; and the report."""

import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from corpus_assets.core.cache import cache_key
from corpus_assets.core.checks import checks_of
from corpus_assets.core.engine import Engine, Outcome, stage_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.interrupts import insisting_again
from corpus_assets.core.manifest import listing_sha256
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.metadata import check_fields, metadata_of
from corpus_assets.orchestration.run import REPORT, RUN, STEP_SUFFIX, LogObserver, Run, run_resource


def assets_for(recipe: Recipe, engine: Engine | None = None) -> list[dg.SourceAsset | dg.AssetsDefinition]:
    steps = [*(entry_asset(recipe, name) for name in recipe.assets), report_asset()]
    files = [files_asset(recipe, name) for name, settings in recipe.assets.items() if settings.reads_files]
    return [*files, *dg.with_resources(steps, {RUN: run_resource(recipe, engine)})]


def files_key(name: str) -> dg.AssetKey:
    return dg.AssetKey([name, "files"])


def files_asset(recipe: Recipe, name: str) -> dg.SourceAsset:
    """The files behind an entry. Observing them makes the entry show as unsynced when their bytes have changed."""
    settings = recipe.assets[name]

    def observe(context: dg.OpExecutionContext) -> dg.ObserveResult:
        try:
            hashes = stage_of(settings).external_inputs(Engine(recipe, LogObserver(context.log)).job(name))
        except (CorpusError, OSError) as error:
            raise dg.Failure(printable(str(error)), allow_retries=False) from None
        return dg.ObserveResult(data_version=dg.DataVersion(listing_sha256(hashes)), metadata={"files": len(hashes)})

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        description = f"The files that `{name}` reads. Observe them to see whether their content has changed."
        return dg.observable_source_asset(key=files_key(name), group_name=settings.group, description=description)(
            observe
        )


def entry_asset(recipe: Recipe, name: str) -> dg.AssetsDefinition:
    settings = recipe.assets[name]
    stage, key = stage_of(settings), dg.AssetKey(name)
    upstream = [*map(dg.AssetKey, recipe.inputs_of(name)), *([files_key(name)] if settings.reads_files else [])]
    check_specs = [
        dg.AssetCheckSpec(check.name, asset=key, description=check.description, blocking=check.blocks(settings))
        for check in checks_of(settings)
    ]

    # Left to itself, Dagster names inputs and outputs after their assets, and refuses names such as `class`.
    @dg.multi_asset(
        name=name + STEP_SUFFIX,
        ins={f"input_{number}": dg.AssetIn(each, dagster_type=dg.Nothing) for number, each in enumerate(upstream)},
        outs={
            "result": dg.AssetOut(
                key=key,
                dagster_type=dg.Nothing,
                is_required=False,
                description=type(settings).__doc__,
                group_name=settings.group,
                kinds={settings.kind},
                code_version=cache_key(stage.version, settings.as_json(), stage.seeded and recipe.seed)[:16],
                metadata={"settings": dg.MetadataValue.json(settings.as_json())},
            )
        },
        check_specs=check_specs,
        can_subset=True,
        required_resource_keys={RUN},
    )
    def step(context: dg.AssetExecutionContext) -> Iterator[Any]:
        engine: Engine = getattr(context.resources, RUN).engine
        selected = {check.name for check in context.selected_asset_check_keys}
        try:
            with insisting_again():  # Dagster has put in its own handlers
                if key in context.selected_asset_keys:
                    outcome = engine.build(name)
                    events = [] if outcome.error else _materialization(engine, name, outcome)
                else:
                    outcome, events = engine.verify(name, selected), []
        except Exception:
            bug = f"corpus-assets has a bug. Please report this:\n{traceback.format_exc()}"
            engine.outcomes[name] = Outcome("failed", error=bug)
            raise
        yield from events
        for check, result in outcome.checks.items():
            if check in selected:
                yield dg.AssetCheckResult(**check_fields(name, check, result))
        if outcome.error:
            raise dg.Failure(printable(outcome.error), allow_retries=False)

    return step


def _materialization(engine: Engine, name: str, outcome: Outcome) -> list[Any]:
    job, asset = engine.as_published(name)
    events: list[Any] = []
    provenance = {}
    if job.settings.reads_files:
        hashes = asset.manifest.fingerprint.external_inputs
        version = listing_sha256(hashes)
        events.append(
            dg.AssetObservation(
                files_key(name), metadata={"files": len(hashes)}, tags={"dagster/data_version": version}
            )
        )
        # Dagster looked up the files' version before this step observed them, and would call the result unsynced.
        provenance[f"dagster/input_data_version/{files_key(name).to_user_string()}"] = version
    result: dg.MaterializeResult[Any] = dg.MaterializeResult(
        asset_key=name,
        data_version=dg.DataVersion(asset.manifest.sha256),
        metadata=metadata_of(job, asset, outcome),
        tags=provenance,
    )
    return [*events, result]


def report_asset() -> dg.AssetsDefinition:
    # A dependency on the entries would keep it from running after a failure. The lowest priority puts it last.
    @dg.multi_asset(
        name=REPORT,
        specs=[
            dg.AssetSpec(
                REPORT,
                description="Every asset's checks, sha256, lineage and row account, and what the last build changed.",
                group_name=REPORT,
                kinds={"html"},
            )
        ],
        op_tags={"dagster/priority": -1},
        required_resource_keys={RUN},
    )
    def step(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
        run: Run = getattr(context.resources, RUN)
        try:
            return dg.MaterializeResult(metadata=run.report())
        except (CorpusError, OSError) as error:
            raise dg.Failure(printable(f"The report could not be written: {error}"), allow_retries=False) from None

    return step
