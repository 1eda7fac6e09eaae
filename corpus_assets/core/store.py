"""The output folder: staging, atomic publishing, kept versions and the lock."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from corpus_assets.core.atomic import exchange, replacing, sync
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import MANIFEST, Asset, json_bytes, read_manifest

MANIFEST_OPENING = b'{\n  "format_version":'


class Store:
    def __init__(self, output: Path) -> None:
        self.output = output
        self.cache = output / ".cache"  # can all be made again
        self.kept = output / ".kept"  # cannot: a folder per asset name, removed only on request
        self._staging = output / ".staging"
        self._replaced = output / ".replaced"

    def published(self, name: str) -> Asset | None:
        return _open(name, self.output / name)

    def cache_claims(self, name: str) -> Path:
        """The list of cache entries that an asset uses, one `area/key` a line."""
        return self.cache / "used" / name

    def kept_versions(self, name: str) -> list[Asset]:
        """Every version of a frozen asset, the most recently published first."""
        folders = sorted((self.kept / name).glob("*/"), key=os.path.getmtime, reverse=True)
        return [asset for folder in folders if (asset := _open(name, folder))]

    @contextmanager
    def locked(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """Become the only writer, and clear away what a crashed one left."""
        self.output.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.output / ".lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
        try:
            for folder in self._replaced.glob("*"):
                if not (self.output / folder.name).exists():
                    folder.rename(self.output / folder.name)
            shutil.rmtree(self._replaced, ignore_errors=True)
            shutil.rmtree(self._staging, ignore_errors=True)
            yield
        finally:
            lock.release()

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
        target = self.kept / asset.name / asset.manifest.sha256[:16]
        target.parent.mkdir(parents=True, exist_ok=True)
        with self.staging() as copy:
            shutil.copytree(asset.folder, copy, dirs_exist_ok=True)
            for path in copy.rglob("*"):
                sync(path)
            os.utime(copy)
            shutil.rmtree(target, ignore_errors=True)
            copy.rename(target)
        sync(target.parent)

    def publish(self, staged: Asset) -> Asset:
        """Put a staged asset, whose files are already synced, in the place of the last one."""
        self.require_replaceable(staged.name)
        self.write_manifest(staged)
        sync(staged.folder)
        target = self.output / staged.name
        if not target.exists():
            staged.folder.rename(target)
        elif not exchange(staged.folder, target):
            # A crash between these renames leaves the old version where `locked` puts it back.
            aside = self._replaced / staged.name
            self._replaced.mkdir(exist_ok=True)
            target.rename(aside)
            staged.folder.rename(target)
            aside.rename(staged.folder)
        sync(self.output)
        return Asset(staged.name, target, staged.manifest)


def _open(name: str, folder: Path) -> Asset | None:
    manifest = read_manifest(folder)
    return Asset(name, folder, manifest) if manifest else None


def _is_ours_or_empty(folder: Path) -> bool:
    if not (folder / MANIFEST).is_file():
        return folder.is_dir() and not any(folder.iterdir())
    return read_manifest(folder) is not None or (folder / MANIFEST).read_bytes().startswith(MANIFEST_OPENING)
