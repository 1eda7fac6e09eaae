"""A build's part in the versions and the lock: recording what it publishes, and removing what nobody needs."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from corpus_assets.core.checks import damage
from corpus_assets.core.digests import stamp
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, CheckResult
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, Stage


def update_lock(job: Job[Any], stage: Stage[Any], asset: Asset) -> None:
    if not (choice := stage.choice(job, asset)):
        return
    try:
        job.lock.record(job.name, choice)
    except OSError as error:
        if job.lock.value(job.name) not in (None, choice.value):
            raise CorpusError(f"{job.lock.folder} has to change, and cannot be written: {error}.") from error
        job.observer.note(f"{job.lock.folder} cannot be written ({error}), so a build elsewhere may give other bytes.")


def ensure_version(job: Job[Any], asset: Asset) -> None:
    """For a published asset that has no whole version: one from release 0.1.0, or after a crash or damage."""
    version = job.store.versions.get(asset.name, asset.manifest.sha256)
    if (not version or damage(job, version)) and not damage(job, asset):
        add_version(job, asset)


def add_version(job: Job[Any], asset: Asset) -> None:
    with job.store.staging() as scratch:
        job.store.versions.add(asset, scratch)
    # A new link changes a file's stamp, and its hash would be forgotten.
    for folder in (asset.folder, job.store.versions.folder(asset.name, asset.manifest.sha256)):
        for name, record in asset.manifest.files.items():
            job.digests.remember(stamp(folder / name), record.sha256)


def remove_surplus(job: Job[Any], stage: Stage[Any], asset: Asset) -> None:
    versions = job.store.versions
    surplus = versions.surplus(asset.name, asset.manifest.sha256)
    if surplus and stage.has_outside_readers:
        size = sum(file.bytes for version in surplus for file in version.manifest.files.values())
        job.observer.note(
            f"Older versions hold {size / 1e6:,.1f} MB. Once no trainer reads them, `corpus-assets clean` removes them."
        )
        return
    freed = {name for version in surplus for name, _ in versions.record(version).needs}
    for version in surplus:
        versions.remove(version)
    for name in freed:
        with suppress(CorpusError):
            published = job.store.published(name)
            for version in versions.surplus(name, published.manifest.sha256 if published else None):
                versions.remove(version)


def verify_versions(job: Job[Any], published: Asset) -> dict[str, CheckResult]:
    """A warning if a kept version is damaged, unless that is only the damage of the published files over again."""
    damaged = [version for version in job.store.versions.of(job.name) if damage(job, version)]
    for version in damaged:
        job.store.versions.distrust(version)
    if damage(job, published):
        damaged = [version for version in damaged if version.manifest.sha256 != published.manifest.sha256]
    if not damaged:
        return {}
    message = (
        f"Damaged, and refused by loaders: {format_list([version.folder for version in damaged])}. A build restores "
        f"the current version; restore an earlier one from a backup, or remove it with `clean`."
    )
    return {"kept_versions_are_whole": CheckResult(False, False, message)}
