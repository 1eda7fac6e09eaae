"""Builds, checks and publishes one asset at a time. Dagster and the command line report what it does."""

from __future__ import annotations

import errno
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from threading import Thread
from typing import Any

from corpus_assets.core.atomic import replacing, sync
from corpus_assets.core.checks import checks_of, damaged_inputs, files_match_manifest, is_waiting, recheck, run_check
from corpus_assets.core.digests import Digests, stamp
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.freshness import KnownDigests, fingerprint_of, reasons_to_rebuild
from corpus_assets.core.manifest import (
    FORMAT_VERSION,
    Asset,
    CheckResult,
    FileRecord,
    Fingerprint,
    Manifest,
    listing_sha256,
)
from corpus_assets.core.output.lock import Lock
from corpus_assets.core.output.retention import (
    add_version,
    ensure_version,
    remove_surplus,
    update_lock,
    verify_versions,
)
from corpus_assets.core.output.store import Store
from corpus_assets.core.parallel.local_pool import local_cores
from corpus_assets.core.parallel.workers import INLINE_COST, Observer, Workers
from corpus_assets.core.settings import Recipe, Settings
from corpus_assets.core.stage import Check, Job, Stage, Stats


@dataclass
class Outcome:
    """What became of one asset. This is what `--json` prints."""

    status: str
    sha256: str | None = None
    stats: Stats = field(default_factory=dict)
    work: dict[str, int] = field(default_factory=lambda: {"bytes_tokenized": 0, "rows_encoded": 0})
    checks: dict[str, CheckResult] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    error: str | None = None
    seconds: float = 0.0

    def describe(self, manifest: Manifest) -> None:
        self.sha256, self.stats, self.checks = manifest.sha256, manifest.stats, manifest.checks


def stage_of(settings: Settings) -> Stage[Any]:
    stage: Stage[Any] = resolve_name(settings.stage)
    return stage


def status_of(job: Job[Any], earlier: Mapping[str, Outcome]) -> Outcome:
    """What a build of one entry would redo. `earlier` has the status of each of its inputs."""
    outcome, published, stage = Outcome("missing"), job.store.published(job.name), stage_of(job.settings)
    with _explained(outcome, "stale" if published else "missing"):
        if published:
            outcome.describe(published.manifest)
        now = fingerprint_of(job, stage)
        if not published:
            outcome.reasons = ["not built yet"]
            return outcome
        outcome.reasons = reasons_to_rebuild(job, stage, now, published) + pending_inputs(job, stage, earlier)
        outcome.status = "stale" if outcome.reasons else "fresh"
        if outcome.reasons and published.manifest.kind == job.settings.kind:
            outcome.reasons[:0] = stage.caution(job, published)
    return outcome


def pending_inputs(job: Job[Any], stage: Stage[Any], earlier: Mapping[str, Outcome]) -> list[str]:
    inputs = [] if stage.frozen else job.recipe.inputs_of(job.name)
    return [f"input {name} is {earlier[name].status}" for name in inputs if earlier[name].status != "fresh"]


class Engine:
    """`build` and `verify` need a `with` block, which holds the output's lock. `status` only reads."""

    def __init__(self, recipe: Recipe, observer: Observer, *, retrain: bool = False) -> None:
        self.recipe = recipe
        self.observer = observer
        self.retrain = retrain
        self.store = Store(recipe)
        self.store.require_owner()
        self.lock = Lock(recipe)
        self.digests = Digests(self.store.cache / "digests.json", local_cores())
        self._rereading = Digests(None, local_cores())
        self.workers = Workers(recipe.workers, [recipe.output, *filter(None, [recipe.shared_cache])], observer)
        self.outcomes: dict[str, Outcome] = {}
        self.verified: set[str] = set()  # the entries whose outcome is that of a verification, not of a build
        self._cleanup = ExitStack()

    def __enter__(self) -> Engine:
        self._cleanup.enter_context(
            self.store.locked(lambda folder: self.observer.note(f"Waiting for another run that is using {folder}."))
        )
        for opened in (self.workers, self.workers.sidecar, self.digests, self._rereading):
            self._cleanup.callback(opened.close)
        self.digests.workers = self._rereading.workers = self.workers
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def job(self, name: str) -> Job[Any]:
        """The entry as the recipe has it now, over the inputs that are published now."""
        settings = self.recipe.assets[name]
        inputs = self.recipe.inputs_of(name)
        hashes = {key: asset.manifest.sha256 for key in inputs if (asset := self.store.published(key))}
        return Job(
            name,
            settings,
            self.recipe.seed,
            hashes,
            self.recipe,
            self.store,
            self.digests,
            self.workers,
            self.observer,
            self.lock,
        )

    def as_published(self, name: str) -> tuple[Job[Any], Asset]:
        """The published asset, and the entry as it was when that was built."""
        asset, job = self.store.published(name), self.job(name)
        if asset is None or asset.manifest.kind != job.settings.kind:
            raise CorpusError(f"{name} has not been built. Run `corpus-assets build` first.")
        return _as_built(job, asset), asset

    def status(self, names: list[str]) -> dict[str, Outcome]:
        """What a build of these entries, given in build order, would redo."""
        outcomes: dict[str, Outcome] = {}
        for name in names:
            outcomes[name] = status_of(self.job(name), outcomes)
        return outcomes

    def known_digests(self, most_bytes: int) -> KnownDigests:
        """What `verify` has just read comes first: a failing disk changes no timestamp."""
        return KnownDigests([self._rereading, self.digests], most_bytes)

    def prepare(self, names: list[str]) -> None:
        """Begin slow work, hash the outside files, and start the workers if there is much to read. It saves time."""
        for job in (
            replace(self.job(name), retrain=self.retrain) for name in names if self.recipe.assets[name].starts_early
        ):
            with suppress(Exception):  # The build itself meets the same error, and reports it.
                stage, published = stage_of(job.settings), self.store.published(job.name)
                now = fingerprint_of(job, stage)
                if not published or reasons_to_rebuild(job, stage, now, published):
                    stage.head_start(replace(job, external_inputs=now.external_inputs))
        jobs = [self.job(name) for name in names if self.recipe.assets[name].reads_files]
        waiting = iter([(stage_of(job.settings).external_inputs, job) for job in jobs])

        def hash_waiting() -> None:
            for external_inputs, job in waiting:
                with suppress(Exception):  # The build itself meets the same error, and reports it.
                    external_inputs(job)

        # Side by side, as one file's hash takes one core however large it is. On a cluster, one entry at a time.
        count = min(len(jobs), 1 if self.workers.scheduler else local_cores())
        # Daemon threads are used, as a ThreadPoolExecutor would block the exit until every hash had finished.
        threads = [Thread(target=hash_waiting, daemon=True) for _ in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and self.digests.bytes_read <= INLINE_COST:
                thread.join(0.1)
        if self.digests.bytes_read > INLINE_COST:
            self.workers.warm()
        for thread in threads:
            thread.join()

    def _begin(self, name: str) -> Outcome:
        self.observer.begin(name)
        self.outcomes[name] = Outcome("failed")
        return self.outcomes[name]

    def build(self, name: str) -> Outcome:
        outcome = self._begin(name)
        self.verified.discard(name)
        job = replace(self.job(name), retrain=self.retrain)
        with _explained(outcome, "failed"):
            if missing := [key for key in self.recipe.inputs_of(name) if key not in job.input_hashes]:
                raise CorpusError(f"{name} needs {missing[0]}, which has not been built. Build that first.")
            self.store.require_replaceable(name)
            stage, published = stage_of(job.settings), self.store.published(name)
            now = fingerprint_of(job, stage)
            outcome.reasons = reasons_to_rebuild(job, stage, now, published) if published else ["not built yet"]
            if published and not outcome.reasons:
                self._reuse(job, stage, published, outcome)
            else:
                if published:
                    ensure_version(job, published)
                self._rebuild(job, stage, now, outcome)
        outcome.work.update(job.work)
        with suppress(OSError):  # On a full disk, the remembered hashes are not worth a second error.
            self.digests.save()
        return outcome

    def _reuse(self, job: Job[Any], stage: Stage[Any], asset: Asset, outcome: Outcome) -> None:
        recorded = asset.manifest.checks
        standing = set() if self._has_lookalikes(asset) else recorded.keys() - _in_doubt(recorded)
        due = [check for check in checks_of(job.settings) if check.live or check.name not in standing]
        self._recheck(_as_built(job, asset), asset, outcome, due)
        update_lock(job, stage, asset)
        ensure_version(job, asset)
        outcome.status = "reused"

    def _has_lookalikes(self, asset: Asset) -> bool:
        """Whether a user's file in its folder could be taken for a part of it, which the checks would notice."""
        endings = {Path(name).suffix for name in asset.manifest.files} - {".json", ".txt"}
        return any(Path(name).suffix in endings for name in self.store.foreign_entries(asset.name))

    def _recheck(self, job: Job[Any], asset: Asset, outcome: Outcome, due: list[Check]) -> None:
        """Run these checks on a published asset, and record their verdicts beside those that still stand."""
        recorded = asset.manifest.checks
        asset.manifest.checks = {
            check.name: recheck(check, job, asset) if check in due else recorded[check.name]
            for check in checks_of(job.settings)
        }
        if asset.manifest.checks != recorded:
            self.store.write_manifest(asset)
        outcome.describe(asset.manifest)
        _require_passed(outcome.checks)
        if any(map(is_waiting, outcome.checks.values())):
            raise CorpusError(f"The input {damaged_inputs(job)[0]} is damaged. Build that first.")

    def _rebuild(self, job: Job[Any], stage: Stage[Any], fingerprint: Fingerprint, outcome: Outcome) -> None:
        for name in job.input_hashes:
            result = run_check(files_match_manifest, job, job.input(name))
            if not result.passed:
                raise CorpusError(f"The input {name} is damaged: {result.message}")
            if job.input(name).manifest.fingerprint.version != stage_of(self.recipe.assets[name]).version:
                raise CorpusError(f"The input {name} is from a release that built it differently. Build that first.")
        with self.store.staging() as folder, ThreadPoolExecutor(4) as background:
            building = replace(job, building=True, external_inputs=fingerprint.external_inputs)
            stats = stage.build(building, folder)
            # The disk writes the files while the checks run.
            syncs = [background.submit(sync, path) for path in folder.rglob("*")]
            asset = Asset(job.name, folder, _manifest(job, folder, stats, fingerprint))
            outcome.stats = stats
            outcome.checks = {check.name: run_check(check, job, asset) for check in checks_of(job.settings)}
            _require_passed(outcome.checks)
            _require_unchanged(fingerprint.external_inputs, stage.external_inputs(building))
            asset.manifest.checks = outcome.checks
            for future in syncs:
                future.result()
            with replacing(self.store.cache_claims(job.name)) as file:
                file.write("\n".join(sorted(job.cache_used)).encode())
            if stage.frozen:
                self.store.write_manifest(asset)
                self.store.keep(asset)
            update_lock(job, stage, asset)
            asset = self.store.publish(asset)
        add_version(job, asset)
        remove_surplus(job, stage, asset)
        if self._has_lookalikes(asset):
            self._recheck(job, asset, outcome, checks_of(job.settings))
        outcome.status, outcome.sha256 = "built", asset.manifest.sha256

    def verify(self, name: str, only: Collection[str] | None = None) -> Outcome:
        """Rerun the checks of a published asset, trusting no remembered hash."""
        outcome = self._begin(name)
        self.verified.add(name)
        with _explained(outcome, "failed"):
            job, asset = self.as_published(name)
            job = replace(job, digests=self._rereading)
            outcome.describe(asset.manifest)
            wanted = [check for check in checks_of(job.settings) if only is None or check.name in only]
            outcome.checks = {}
            try:
                for check in wanted:
                    outcome.checks[check.name] = recheck(check, job, asset)
            finally:  # What it has found counts even if it is interrupted.
                if failed := _in_doubt(outcome.checks):
                    self._distrust(asset, failed)
            if files_match_manifest in wanted:
                outcome.checks |= verify_versions(job, asset)
            _require_passed(outcome.checks)
            if any(map(is_waiting, outcome.checks.values())):
                outcome.status, outcome.reasons = "blocked", [f"{key} is damaged" for key in damaged_inputs(job)]
            else:
                outcome.status = "passed"
        return outcome

    def _distrust(self, asset: Asset, failed: dict[str, CheckResult]) -> None:
        """Make the next build run these checks again, and read the files: a failing disk changes no timestamp."""
        asset.manifest.checks = asset.manifest.checks | failed
        self.store.write_manifest(asset)
        for name in asset.manifest.files:
            with suppress(OSError):
                self.digests.forget(stamp(asset.folder / name))
        self.digests.save()


def _as_built(job: Job[Any], asset: Asset) -> Job[Any]:
    then = asset.manifest.fingerprint
    settings = type(job.settings).model_validate(job.settings.as_recorded(then.settings))
    return replace(job, settings=settings, seed=then.seed, input_hashes=asset.manifest.inputs)


def _manifest(job: Job[Any], folder: Path, stats: Stats, fingerprint: Fingerprint) -> Manifest:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = {
        path.relative_to(folder).as_posix(): FileRecord(path.stat().st_size, digest)
        for path, digest in zip(paths, job.digests.of_all(paths), strict=True)
    }
    sha256 = listing_sha256({name: record.sha256 for name, record in files.items()})
    return Manifest(FORMAT_VERSION, job.settings.kind, sha256, job.input_hashes, files, stats, {}, fingerprint)


def _failures(checks: dict[str, CheckResult]) -> dict[str, CheckResult]:
    return {name: result for name, result in checks.items() if result.blocking and not result.passed}


def _in_doubt(checks: dict[str, CheckResult]) -> dict[str, CheckResult]:
    """Those that a build has to run again before it reuses the asset."""
    return _failures(checks) | {name: result for name, result in checks.items() if is_waiting(result)}


def _require_passed(checks: dict[str, CheckResult]) -> None:
    if failed := _failures(checks):
        raise CorpusError("\n".join(f"Check {name} failed: {result.message}" for name, result in failed.items()))


def _require_unchanged(before: dict[str, str], after: dict[str, str]) -> None:
    """New files wait for the next build; a changed one would make the fingerprint a lie."""
    if changed := [name for name, digest in before.items() if after.get(name) != digest]:
        raise CorpusError(f"{changed[0]} changed during the build. Build again.")


@contextmanager
def _explained(outcome: Outcome, status: str) -> Iterator[None]:
    """Time the block, and record an error that the user can act on instead of raising it."""
    started = time.perf_counter()
    try:
        yield
    except CorpusError as error:
        outcome.status, outcome.error = status, str(error)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "Free some space and build again" if full else "Mend that and build again"
        outcome.status, outcome.error = status, f"{error}. {advice}; finished work is kept."
    except MemoryError as error:
        outcome.status = status
        outcome.error = (
            f"Out of memory ({str(error) or 'no size given'}). Check the entry's sizes for a slip, "
            "or build again with fewer `workers` or more memory; finished work is kept."
        )
    finally:
        outcome.seconds = round(time.perf_counter() - started, 3)
