"""One Dagster asset, with its checks, for each entry of the recipe; the files behind them; and the report."""

import traceback
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import dagster as dg

from corpus_assets.core.checks import checks_of
from corpus_assets.core.engine import Engine, Outcome, stage_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.interrupts import insisting_again
from corpus_assets.core.manifest import listing_sha256
from corpus_assets.core.markdown import code, format_list
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.failure import Failure
from corpus_assets.orchestration.metadata import REPORT, REPORT_CHECK, metadata_of, report_metadata
from corpus_assets.orchestration.notices import Notice, as_description
from corpus_assets.orchestration.run import (
    RUN,
    STEP_SUFFIX,
    LogObserver,
    Run,
    report_check,
    run_resource,
    waiting_events,
)
from corpus_assets.orchestration.verdicts import check_fields, verdicts_of
from corpus_assets.orchestration.versions import CODE_VERSION, DATA_VERSION, code_versions, files_key, input_version_tag

_PATH_FIELDS = ("files", "path", "episodes")


def assets_for(
    recipe: Recipe, names: Collection[str], notices: Mapping[str, Notice], engine: Engine | None = None
) -> list[dg.SourceAsset | dg.AssetsDefinition]:
    recorded, shown = code_versions(recipe), code_versions(recipe, stale=notices)
    entries = [entry_asset(recipe, name, notices.get(name), recorded[name], shown[name]) for name in names]
    files = [files_asset(recipe, name) for name in names if recipe.assets[name].reads_files]
    return [*files, *dg.with_resources([*entries, report_asset()], {RUN: run_resource(recipe, engine)})]


def files_asset(recipe: Recipe, name: str) -> dg.SourceAsset:
    """The files behind an entry. Observing them makes the entry show as unsynced when their bytes have changed."""
    settings = recipe.assets[name]
    written = [value for key, value in settings.as_json().items() if key in _PATH_FIELDS]
    paths = [code(path) for value in written for path in (value if isinstance(value, list) else [value])]

    def observe(context: dg.OpExecutionContext) -> dg.ObserveResult:
        try:
            hashes = stage_of(settings).external_inputs(Engine(recipe, LogObserver(context.log)).job(name))
        except (CorpusError, OSError) as error:
            raise Failure(str(error)) from None
        return dg.ObserveResult(data_version=dg.DataVersion(listing_sha256(hashes)), metadata={"files": len(hashes)})

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        description = format_list(paths, 10) or f"The files that `{name}` reads."
        return dg.observable_source_asset(key=files_key(name), group_name=settings.group, description=description)(
            observe
        )


def entry_asset(
    recipe: Recipe, name: str, notice: Notice | None, code_version: str, shown_version: str
) -> dg.AssetsDefinition:
    """The asset shows as unsynced for as long as `shown_version` is not the `code_version` that its runs record."""
    settings = recipe.assets[name]
    key = dg.AssetKey(name)
    upstream = [*map(dg.AssetKey, recipe.inputs_of(name)), *([files_key(name)] if settings.reads_files else [])]
    check_specs = [
        dg.AssetCheckSpec(each.name, asset=key, description=each.description, blocking=each.blocks(settings))
        for each in checks_of(settings)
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
                description=as_description(notice.text) if notice else type(settings).__doc__,
                group_name=(notice and notice.group) or settings.group,
                kinds={settings.kind, notice.label} if notice else {settings.kind},
                code_version=shown_version,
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
                    outcome = engine.outcomes.get(name) or engine.build(name)  # The command may have reused it.
                    events = [] if outcome.error else _materialization(engine, name, outcome, code_version)
                    verdicts = outcome.checks
                else:
                    outcome, events = engine.verify(name, selected), []
                    verdicts = verdicts_of(settings, outcome)
        except Exception:
            bug = f"corpus-assets has a bug. Please report this:\n{traceback.format_exc()}"
            engine.outcomes[name] = Outcome("failed", error=bug)
            raise
        yield from events
        for check, result in verdicts.items():
            if check in selected:
                yield dg.AssetCheckResult(**check_fields(name, check, result))
        if outcome.error:
            raise Failure(outcome.error)

    return step


def _materialization(engine: Engine, name: str, outcome: Outcome, code_version: str) -> list[Any]:
    job, asset = engine.as_published(name)
    events: list[Any] = []
    provenance = {CODE_VERSION: code_version}
    if job.settings.reads_files:
        hashes = asset.manifest.fingerprint.external_inputs
        version = listing_sha256(hashes)
        events.append(
            dg.AssetObservation(files_key(name), metadata={"files": len(hashes)}, tags={DATA_VERSION: version})
        )
        # Dagster looked up the files' version before this step observed them, and would call the result unsynced.
        provenance[input_version_tag(files_key(name))] = version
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
                skippable=True,
            )
        ],
        check_specs=[dg.AssetCheckSpec(REPORT_CHECK, asset=REPORT, description="No asset of the recipe has failed.")],
        can_subset=True,
        op_tags={"dagster/priority": -1},
        required_resource_keys={RUN},
    )
    def step(context: dg.AssetExecutionContext) -> Iterator[Any]:
        run: Run = getattr(context.resources, RUN)
        try:
            report = run.report()
        except (CorpusError, OSError) as error:
            raise Failure(f"The report could not be written: {error}") from None
        yield from waiting_events(run.engine)
        if context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=REPORT, metadata=report_metadata(report))
        if context.selected_asset_check_keys:
            yield dg.AssetCheckResult(**report_check(report))

    return step
