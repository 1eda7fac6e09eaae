"""A bank of any of the three kinds, as stages and checks read it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from corpus_assets.banks.episodes import EpisodeScan, scan_episodes
from corpus_assets.banks.format import (
    BANK_MANIFEST,
    EPISODE_FILES,
    HALF,
    IMPORT_RECORD,
    LENGTH,
    LENGTHS,
    BankManifest,
    map_features,
    read_bank_manifest,
    read_index,
)
from corpus_assets.banks.keys import KeyIndex
from corpus_assets.banks.lines import texts_at
from corpus_assets.banks.row_file import RowFile
from corpus_assets.banks.text_scan import TextScan, scan_texts
from corpus_assets.core.arrays import Array
from corpus_assets.core.digests import Digests, stamp
from corpus_assets.core.direct import write_direct
from corpus_assets.core.errors import InputChanged
from corpus_assets.core.manifest import Asset, read_json
from corpus_assets.core.stage import Job
from corpus_assets.core.writing import write_and_hash

T = TypeVar("T")
Parts = list[tuple[int, int]] | None  # This is a manifest's `episode_parts`.
# A bank's checks parse its index, and then a merge needs it, so a run keeps parsed indexes by their sha256.
_indexes: WeakKeyDictionary[Digests, dict[str, Array]] = WeakKeyDictionary()


def manifest_in(folder: Path) -> BankManifest:
    with open(folder / BANK_MANIFEST, "rb") as file:
        return read_bank_manifest(file, folder / BANK_MANIFEST)


def feature_file(path: Path) -> RowFile:
    with open(path, "rb") as file:
        features = map_features(file, path)
    return RowFile(path, features.offset, np.dtype((HALF, (features.shape[1],))), len(features))


def write_hashed(job: Job[Any], path: Path, blocks: Iterable[bytes | Array], *, direct: bool = False) -> str:
    """Write an output file, and tell the job its hash so that the file is not read for it."""
    sha256 = write_direct(path, blocks) if direct else write_and_hash(path, blocks)
    job.hashed(path, sha256)
    return sha256


def require_unchanged(job: Job[Any], asset: Asset, names: Iterable[str]) -> None:
    """These outside files still are those that the asset was built from."""
    for name in names:
        path = job.recipe.resolve(name)
        if not path.is_file() or job.digests.of(path) != asset.manifest.fingerprint.external_inputs[name]:
            raise InputChanged(f"{name} has changed or gone since {asset.name} was built. Build again.")


def keys_in(job: Job[Any], index: Path) -> Array:
    known, digest = _indexes.setdefault(job.digests, {}), job.digests.of(index)
    if digest not in known:
        with open(index, "rb") as file:
            known[digest] = read_index(file, index)
    return known[digest]


def repeats_in(job: Job[Any], index: Path) -> tuple[Array, Array]:
    """The rows whose key an earlier row has, and that earlier row."""
    return memoized(job, [index], "repeats", lambda: KeyIndex(keys_in(job, index)).repeats())


def text_scan_of(job: Job[Any], path: Path) -> TextScan:
    return memoized(job, [path], "texts", lambda: scan_texts(job, path))


def scans_of(job: Job[Any], folder: Path, parts: Parts) -> list[tuple[EpisodeScan, EpisodeScan]]:
    paths = [folder / name for name in EPISODE_FILES]
    return memoized(job, paths, f"episodes in {parts}", lambda: scan_episodes(job, folder, parts))


def texts_without_rows(job: Job[Any], texts: Path, folder: Path, parts: Parts) -> list[tuple[EpisodeScan, Array]]:
    """Each scan of the episodes in `folder` that has texts which the file `texts` lacks, with their fingerprints."""
    paths = [texts, *(folder / name for name in EPISODE_FILES)]
    return memoized(job, paths, "lacking", lambda: text_scan_of(job, texts).missing_texts(scans_of(job, folder, parts)))


def memoized(job: Job[Any], paths: list[Path], purpose: str, find: Callable[[], T]) -> T:
    """The result of `find`, which a job's build and checks share for as long as these files are unchanged."""
    key = (purpose, *map(stamp, paths))
    if key not in job.memo:
        job.memo[key] = find()
    result: T = job.memo[key]
    return result


class Bank:
    def __init__(self, job: Job[Any], asset: Asset) -> None:
        self._job, self.asset, self.name = job, asset, asset.name
        self.imported = asset.manifest.kind == "imported_bank"
        # An import's path is as the recipe gives it, and any other is relative to the output folder.
        self.path: str = read_json(asset.folder / IMPORT_RECORD)["path"] if self.imported else asset.name
        self.folder = job.recipe.resolve(self.path) if self.imported else asset.folder
        self.manifest = manifest_in(self.folder)
        self.features = feature_file(self.folder / self.manifest.bank)
        self.texts, self.index = self.folder / self.manifest.texts, self.folder / self.manifest.index

    @property
    def keys(self) -> Array:
        """The keys of its index, in row order."""
        return keys_in(self._job, self.index)

    @property
    def text_scan(self) -> TextScan:
        return text_scan_of(self._job, self.texts)

    @property
    def lengths(self) -> Array:
        if self.imported and not (self.folder / LENGTHS).exists():
            return np.zeros(self.features.count, LENGTH)
        return np.fromfile(self.folder / LENGTHS, LENGTH)

    @property
    def episodes(self) -> Path | None:
        """The folder of its episode files; a bank of `sources` has none."""
        if self.asset.manifest.kind == "merged_bank":
            return self.folder
        folder = self.asset.manifest.fingerprint.settings.get("episodes")
        if folder is None:
            return None
        if not self.imported:
            require_unchanged(self._job, self.asset, (f"{folder.rstrip('/')}/{name}" for name in EPISODE_FILES))
        return self._job.recipe.resolve(folder)

    @property
    def scans(self) -> list[tuple[EpisodeScan, EpisodeScan]]:
        """Train and eval, for each bank whose episodes it holds."""
        folder = self.episodes
        return scans_of(self._job, folder, self.manifest.episode_parts) if folder else []

    def describe(self, row: int) -> str:
        """A row, for a message."""
        return f"row {row:,} ({texts_at(self.texts, np.array([row]))[0][:80]!r})"


def input_banks(job: Job[Any]) -> list[Bank]:
    assets = [job.input(name) for name in job.settings.banks]
    for asset in assets:
        if asset.manifest.kind == "imported_bank":
            require_unchanged(job, asset, asset.manifest.fingerprint.external_inputs)
    return [Bank(job, asset) for asset in assets]
