"""Running checks, and the one check that every asset has."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from corpus_assets.core.errors import CheckFailed, CorpusError, InputChanged
from corpus_assets.core.manifest import Asset, CheckResult, listing_sha256
from corpus_assets.core.markdown import counted, format_list, singular
from corpus_assets.core.settings import Settings
from corpus_assets.core.stage import Check, Job, check

NOT_RERUN = "Not rerun, as an input has changed since the build. Then: "
WAITING = "Could not be judged, as it needs the damaged "
UNREAD = "unread"  # stands for the hash of a file that a quick look has not read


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
        if digest not in (files[name].sha256, UNREAD)
    ]
    if listing_sha256({name: record.sha256 for name, record in files.items()}) != asset.manifest.sha256:
        problems.append("asset.json disagrees with itself")
    return problems


def damage_message(problems: list[str]) -> str:
    return f"{format_list(problems)}. Build again to restore the asset."


@check()
def files_match_manifest(job: Job[Any], asset: Asset) -> str:
    """Every file has the size and sha256 that asset.json records."""
    if problems := damage(job, asset):
        raise CheckFailed(damage_message(problems))
    files = asset.manifest.files.values()
    return f"{counted(len(files), 'file')}, {counted(sum(record.bytes for record in files), 'byte')}."


def checks_of(settings: Settings) -> list[Check]:
    return [files_match_manifest, *resolve_name(settings.checks)]


def run_check(check: Check, job: Job[Any], asset: Asset) -> CheckResult:
    blocking = check.blocks(job.settings)
    try:
        return CheckResult(True, blocking, singular(check.run(job, asset)))
    except InputChanged as error:
        # A stale asset is not a damaged one: its bytes still are those that the check judged.
        if recorded := asset.manifest.checks.get(check.name):
            return CheckResult(recorded.passed, blocking, NOT_RERUN + recorded.message.removeprefix(NOT_RERUN))
        if asset.manifest.checks:  # A later release has added this check.
            return CheckResult(False, False, "Never run, as an input has changed since the build. Build again.")
        return CheckResult(False, blocking, str(error))
    except CorpusError as error:
        return CheckResult(False, blocking, singular(str(error)))
    except Exception as error:  # Damaged files break readers in any number of ways.
        return CheckResult(False, blocking, f"The asset could not be read: {type(error).__name__}: {error}")


def recheck(check: Check, job: Job[Any], asset: Asset) -> CheckResult:
    """Of a published asset. Most checks read its inputs too, and a damaged input is not this asset's fault."""
    result, recorded = run_check(check, job, asset), asset.manifest.checks.get(check.name)
    has_failed_before = recorded and recorded.blocking and not recorded.passed
    if result.passed or has_failed_before or check == files_match_manifest or not (culprits := damaged_inputs(job)):
        return result
    return CheckResult(False, False, f"{WAITING}{format_list(culprits)}. Build again. It saw: {result.message}")


def is_waiting(result: CheckResult) -> bool:
    return not result.passed and result.message.startswith(WAITING)


def damaged_inputs(job: Job[Any]) -> list[str]:
    """Also those further upstream, which may hold the rewritten texts of its rows."""
    if damaged_inputs not in job.memo:
        upstream = (job.store.published(name) for name in job.recipe.select([job.name], with_inputs=True))
        job.memo[damaged_inputs] = [
            each.name for each in upstream if each and each.name != job.name and damage(job, each)
        ]
    return list(job.memo[damaged_inputs])
