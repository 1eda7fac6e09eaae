"""Tells the files that we wrote from those that a user put beside them, which are never deleted or overwritten."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from corpus_assets.core.manifest import MANIFEST, read_manifest

_REMOVING = ".corpus-assets-removing"


def our_files(folder: Path) -> list[str]:
    """What the folder's manifest lists, and last the manifest itself, so that a removal can be taken up again."""
    manifest = read_manifest(folder)
    # A manifest that was edited must not lead out of its folder.
    inside = (name for name in manifest.files if ".." not in name.split("/") and name[:1] != "/") if manifest else ()
    return [*inside, MANIFEST]


def foreign_entries(folder: Path, ours: Collection[str]) -> list[str]:
    """The files and whole folders in it that are none of `ours`, and hold none."""
    our_folders = {str(parent) for name in ours for parent in PurePosixPath(name).parents}
    return sorted(_foreign_below(folder, "", set(ours), our_folders)) if folder.is_dir() else []


def _foreign_below(root: Path, prefix: str, files: set[str], folders: set[str]) -> Iterator[str]:
    for name in (prefix + own for own in os.listdir(root / prefix)):
        if name in folders and not (root / name).is_symlink() and (root / name).is_dir():
            yield from _foreign_below(root, f"{name}/", files, folders)
        elif name not in files:
            yield name


def remove_ours(folder: Path, ours: Collection[str]) -> None:
    """Remove these files, and the folders that this leaves empty."""
    for name in ours:
        with suppress(FileNotFoundError, NotADirectoryError):
            (folder / name).unlink()
    remove_empty_folders(folder)


def remove_empty_folders(folder: Path) -> None:
    for path, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(path)


def remove_asset(folder: Path) -> None:
    """It is moved aside first, so that an interruption leaves no half of an asset under its name."""
    _finish_removal(folder.rename(folder.with_name(f".{folder.name}{_REMOVING}")))


def finish_removals(parent: Path) -> None:
    for aside in parent.glob(f".*{_REMOVING}"):
        _finish_removal(aside)


def _finish_removal(aside: Path) -> None:
    remove_ours(aside, our_files(aside))
    if aside.exists():
        aside.rename(aside.with_name(aside.name[1:].removesuffix(_REMOVING)))
