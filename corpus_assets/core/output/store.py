"""The output folder: who may write to it, staging, atomic publishing, and what is kept."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from corpus_assets.core.atomic import exchange, replacing, sync
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.core.manifest import MANIFEST, Asset, json_bytes, open_asset, read_manifest
from corpus_assets.core.markdown import format_list
from corpus_assets.core.output.ownership import (
    finish_removals,
    foreign_entries,
    our_files,
    remove_empty_folders,
    remove_ours,
)
from corpus_assets.core.output.versions import KEPT, KEPT_ID_LENGTH, Versions
from corpus_assets.core.settings import Recipe

MANIFEST_OPENING = b'{\n  "format_version":'


class Store:
    def __init__(self, recipe: Recipe) -> None:
        self.output = output = recipe.output
        self.cache = recipe.cache  # can all be made again
        self.kept = output / KEPT  # cannot: a folder per asset name, removed only on request
        self.versions = Versions(output)
        self._recipe_path = recipe.path
        self._owner = self.versions.root / "owner.txt"
        self._staging = output / ".staging"
        self._replaced = output / ".replaced"
        self._path_from_cache = os.path.relpath(output.resolve(), self.cache.resolve())
        # Outputs that share a cache each have their own lists of claims in it.
        self.claim_prefix = "" if self._path_from_cache == ".." else f"{cache_key(self._path_from_cache)[:12]}."

    def published(self, name: str) -> Asset | None:
        return open_asset(name, self.output / name)

    def cache_claims(self, name: str) -> Path:
        """The list of cache entries that an asset uses, one `area/key` a line."""
        return self.cache / "used" / f"{self.claim_prefix}{name}"

    def require_owner(self) -> None:
        """An output belongs to one recipe file for as long as that file exists."""
        with suppress(FileNotFoundError, NotADirectoryError):
            owner = self.output.resolve() / os.fsdecode(self._owner.read_bytes())
            if owner.is_file() and not owner.samefile(self._recipe_path):
                raise RecipeError(
                    f"{self.output} belongs to {os.path.normpath(owner)}, whose assets this recipe would replace. "
                    f"Give {self._recipe_path.name} an `output` of its own; the two can share a `cache`."
                )

    def kept_versions(self, name: str) -> list[Asset]:
        """Every version of a frozen asset, the most recently published first."""
        folders = sorted((self.kept / name).glob("[!.]*/"), key=os.path.getmtime, reverse=True)
        return [asset for folder in folders if (asset := open_asset(name, folder))]

    @contextmanager
    def locked(self, on_wait: Callable[[Path], None]) -> Iterator[None]:
        """Become the only writer of the output and of its cache, and clear away what a crashed one left."""
        with ExitStack() as held:
            for folder in (self.output, self.cache):
                held.enter_context(_exclusive(folder, on_wait))
            self.require_owner()
            recipe_path = os.path.relpath(self._recipe_path.resolve(), self.output.resolve())
            _write_if_changed(self._owner, os.fsencode(recipe_path))
            if self.claim_prefix:
                _write_if_changed(self.cache_claims(".output"), os.fsencode(self._path_from_cache))
            for aside in self._replaced.glob(f"*/{MANIFEST}"):
                self._retire(aside.parent)
            for parent in (self.output, *self.kept.glob("*/"), *self.versions.root.glob("*/")):
                finish_removals(parent)
            for folder in self._staging.glob("*"):
                if re.fullmatch("[0-9a-f]{32}", folder.name):
                    shutil.rmtree(folder, ignore_errors=True)
            yield

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder on the output's file system, removed afterwards."""
        folder = self._staging / uuid.uuid4().hex
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def require_replaceable(self, name: str) -> None:
        target = self.output / name
        if not target.is_symlink() and (not target.exists() or _is_ours_or_empty(target)):
            return
        raise CorpusError(
            f"{target} exists and is not a folder that corpus-assets built, so it will not be replaced. "
            "Move it away, rename the asset or set another `output`."
        )

    def write_manifest(self, asset: Asset) -> None:
        with replacing(asset.folder / MANIFEST, durable=True) as file:
            file.write(json_bytes(asset.manifest))

    def keep(self, asset: Asset) -> None:
        target = self.kept / asset.name / asset.manifest.sha256[:KEPT_ID_LENGTH]
        target.parent.mkdir(parents=True, exist_ok=True)
        with self.staging() as copy:
            shutil.copytree(asset.folder, copy, dirs_exist_ok=True)
            for path in copy.rglob("*"):
                sync(path)
            os.utime(copy)
            if target.exists():  # The copy that is there may be damaged, so it is written again.
                shutil.copytree(copy, target, dirs_exist_ok=True)
            else:
                copy.rename(target)
        sync(target.parent)

    def foreign_entries(self, name: str) -> list[str]:
        """What a user has put in an asset's folder."""
        return foreign_entries(self.output / name, self._ours_in(self.output / name))

    def _ours_in(self, folder: Path) -> list[str]:
        """Where the manifest is damaged, the kept versions tell which files an asset has."""
        versions = [] if read_manifest(folder) else self.versions.of(folder.name)
        return [*(name for version in versions for name in version.manifest.files), *our_files(folder)]

    def publish(self, staged: Asset) -> Asset:
        """Put a staged asset, whose files are already synced, in the place of the last one."""
        self.require_replaceable(staged.name)
        target, aside = self.output / staged.name, self._replaced / staged.name
        if read_manifest(target) and (
            taken := [name for name in self.foreign_entries(staged.name) if os.path.lexists(staged.folder / name)]
        ):
            raise CorpusError(
                f"{format_list(taken)} in {target} is not ours, and the new version needs that name. Move it away."
            )
        self.write_manifest(staged)
        sync(staged.folder)
        if not target.exists() or not any(target.iterdir()):
            staged.folder.rename(target)
        else:
            # The old folder may hold a user's files, so it goes where `locked` takes care of it after a crash.
            self._replaced.mkdir(exist_ok=True)
            remove_empty_folders(aside)
            staged.folder.rename(aside)
            if not exchange(aside, target):
                aside.rename(staged.folder)
                target.rename(aside)
                staged.folder.rename(target)
            self._retire(aside)
        sync(self.output)
        return Asset(staged.name, target, staged.manifest)

    def _retire(self, aside: Path) -> None:
        """Remove a replaced folder, and move what is not ours into the one that took its place."""
        target = self.output / aside.name
        if not target.exists():
            aside.rename(target)
            return
        ours = self._ours_in(aside) if read_manifest(aside) else [*our_files(target)[:-1], *self._ours_in(aside)]
        for name in foreign_entries(aside, ours):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (aside / name).rename(target / name)
        # The manifest goes last, as it is how a later run finds an unfinished removal.
        remove_ours(aside, ours)


@contextmanager
def _exclusive(folder: Path, on_wait: Callable[[Path], None]) -> Iterator[None]:
    path = folder / ".lock"
    folder.mkdir(parents=True, exist_ok=True)
    if path.is_file() and path.stat().st_size:
        raise CorpusError(f"{path} was not written by corpus-assets, which needs that name. Move it away.")
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait(folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        with replacing(path) as file:
            file.write(content)


def _is_ours_or_empty(folder: Path) -> bool:
    if not (folder / MANIFEST).is_file():
        return folder.is_dir() and not any(folder.iterdir())
    return read_manifest(folder) is not None or (folder / MANIFEST).read_bytes().startswith(MANIFEST_OPENING)
