"""Running checks, and the one check that every asset has."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from corpus_assets.core.errors import CheckFailed, CorpusError, InputChanged
from corpus_assets.core.manifest import Asset, CheckResult, listing_sha256
from corpus_assets.core.markdown import format_list
from corpus_assets.core.settings import Settings
from corpus_assets.core.stage import Check, Job, check

NOT_RERUN = "Not rerun, as an input has changed since the build. Then: "


def damage(job: Job[Any], asset: Asset) -> list[str]:
    """How the asset's files differ from its manifest."""
    files = asset.manifest.files
    problems, to_hash = [], []
    for name, record in files.items():
        path = asset.folder / name
        if not path.is_file():
            problems.append(f"{name} is missing")
        elif path.stat().st_size != record.bytes:
            problems.append(f"{name} has {path.stat().st_size:,} bytes, not {record.bytes:,}")
        else:
            to_hash.append(name)
    hashes = job.digests.of_all([asset.folder / name for name in to_hash])
    problems += [
        f"{name} has another sha256"
        for name, digest in zip(to_hash, hashes, strict=True)
        if digest != files[name].sha256
    ]
    if listing_sha256({name: record.sha256 for name, record in files.items()}) != asset.manifest.sha256:
        problems.append("asset.json disagrees with itself")
    return problems


@check()
def files_match_manifest(job: Job[Any], asset: Asset) -> str:
    """Every file has the size and sha256 that asset.json records."""
    if problems := damage(job, asset):
        raise CheckFailed(f"{format_list(problems)}. Build again to restore the asset.")
    files = asset.manifest.files.values()
    return f"{len(files):,} files, {sum(record.bytes for record in files):,} bytes."


def checks_of(settings: Settings) -> list[Check]:
    return [files_match_manifest, *resolve_name(settings.checks)]


def run_check(check: Check, job: Job[Any], asset: Asset) -> CheckResult:
    blocking = check.blocks(job.settings)
    try:
        return CheckResult(True, blocking, check.run(job, asset))
    except InputChanged as error:
        # A stale asset is not a damaged one: its bytes still are those that the check judged.
        if recorded := asset.manifest.checks.get(check.name):
            return CheckResult(recorded.passed, blocking, NOT_RERUN + recorded.message.removeprefix(NOT_RERUN))
        if asset.manifest.checks:  # a later release has added this check
            return CheckResult(False, False, "Never run, as an input has changed since the build. Build again.")
        return CheckResult(False, blocking, str(error))
    except CorpusError as error:
        return CheckResult(False, blocking, str(error))
    except Exception as error:  # damaged files break readers in any number of ways
        return CheckResult(False, blocking, f"The asset could not be read: {type(error).__name__}: {error}")
