"""Leaves out of a command's run the assets of which Dagster would learn nothing new.

Recording an asset and its checks takes some thirty events, which is far longer than finding that it can be reused.
"""

from __future__ import annotations

from contextlib import suppress

import dagster as dg

from corpus_assets.core.engine import Engine, stage_of
from corpus_assets.core.freshness import fingerprint_of, reasons_to_rebuild
from corpus_assets.core.manifest import Asset, listing_sha256
from corpus_assets.orchestration.verdicts import ShownVerdicts
from corpus_assets.orchestration.versions import CODE_VERSION, DATA_VERSION, code_versions, files_key, input_version_tag


def reuse_unchanged(engine: Engine, instance: dg.DagsterInstance, names: list[str]) -> list[str]:
    """Reuse the entries that the history already shows as they are. Return those that need a step."""
    published = {name: asset for name in names if (asset := engine.store.published(name))}
    versions, events = code_versions(engine.recipe), _latest_materializations(instance, list(published))
    verdicts = ShownVerdicts(instance, {name: asset.manifest.checks for name, asset in published.items()})
    remaining: list[str] = []
    for name in names:
        if not (
            name in events
            and not set(engine.recipe.inputs_of(name)).intersection(remaining)
            and _describes(events[name], engine, instance, published[name], versions[name])
            and _reuses(engine, published[name])
            and all(verdicts.has(name, *verdict) for verdict in engine.outcomes[name].checks.items())
        ):
            remaining.append(name)
    return remaining


def _latest_materializations(instance: dg.DagsterInstance, names: list[str]) -> dict[str, dg.AssetMaterialization]:
    """Without those of assets that a later run has failed to materialize."""
    records = instance.get_asset_records([dg.AssetKey(name) for name in names]) if names else []
    return {
        entry.asset_key.to_user_string(): event.asset_materialization
        for entry in (record.asset_entry for record in records)
        if (event := entry.last_materialization) and event.asset_materialization and event.run_id == entry.last_run_id
    }


def _describes(
    shown: dg.AssetMaterialization, engine: Engine, instance: dg.DagsterInstance, asset: Asset, code_version: str
) -> bool:
    job = engine.job(asset.name)
    tags = {CODE_VERSION: code_version, DATA_VERSION: asset.manifest.sha256}
    tags |= {input_version_tag(dg.AssetKey(key)): sha256 for key, sha256 in job.input_hashes.items()}
    if job.settings.reads_files:
        key, version = files_key(asset.name), listing_sha256(asset.manifest.fingerprint.external_inputs)
        tags[input_version_tag(key)] = version
        observations = [record.asset_observation for record in instance.fetch_observations(key, limit=1).records]
        if [each.tags.get(DATA_VERSION) for each in observations if each] != [version]:
            return False
    is_same_folder = shown.metadata.get("path") == dg.MetadataValue.path(asset.folder)
    return is_same_folder and tags.items() <= (shown.tags or {}).items()


def _reuses(engine: Engine, asset: Asset) -> bool:
    """A build is begun only for an asset that is fresh, as real work belongs in a step, where the UI shows it."""
    job = engine.job(asset.name)
    stage = stage_of(job.settings)
    if engine.retrain and stage.frozen:
        return False
    with suppress(Exception):  # The step meets the same error, and reports it.
        if not reasons_to_rebuild(job, stage, fingerprint_of(job, stage), asset):
            return engine.build(asset.name).status == "reused"
    engine.outcomes.pop(asset.name, None)
    return False
