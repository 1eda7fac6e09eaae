"""Finds what an output folder holds beyond the recipe's needs. Only what can be made again goes without being named."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from corpus_assets.core.atomic import TEMPORARY_SUFFIX
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.settings import Recipe
from corpus_assets.core.store import Store

# The output may be a folder of the user's with a .cache of its own, so only files named as ours are ever removed.
_TEMPORARY = re.compile(rf"\.[0-9a-f]{{32}}{re.escape(TEMPORARY_SUFFIX)}")
_ENTRY = re.compile(r"[0-9a-f]{40}")


@dataclass
class Item:
    name: str
    what: str
    paths: list[Path]
    bytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.bytes = sum(file.lstat().st_size for path in self.paths for file in _files(path))


@dataclass(frozen=True)
class Cleaning:
    removed: list[Item]
    kept: list[Item]  # each goes if it is named


def plan_cleaning(recipe: Recipe, names: Iterable[str]) -> Cleaning:
    """`names` are assets, or single kept versions as `asset/version`."""
    store, wanted = Store(recipe.output), {name.rstrip("/") for name in names}
    optional = [*_retired_assets(recipe, store), *_kept_versions(recipe, store)]
    known = {*recipe.assets, *(name for item in optional for name in _names_of(item))}
    if unknown := sorted(wanted - known):
        choices = ", ".join(item.name for item in optional)
        fix = f"Choose from: {choices}." if choices else "It holds nothing that has to be named."
        raise RecipeError(f"{recipe.output} has no {unknown[0]!r} to remove. {fix}")
    return Cleaning(
        [*_unclaimed_cache(recipe, store), *(item for item in optional if wanted & _names_of(item))],
        [item for item in optional if not wanted & _names_of(item)],
    )


def remove(store: Store, items: Iterable[Item]) -> None:
    """The caller holds the output's lock."""
    for path in (path for item in items for path in item.paths):
        if path.is_dir() and not path.is_symlink():
            # Moved aside first, so that an interruption leaves no half of an asset under its name.
            with store.staging() as aside:
                path.rename(aside / path.name)
        else:
            path.unlink()


def _names_of(item: Item) -> set[str]:
    return {item.name, item.name.partition("/")[0]}


def _files(path: Path) -> Iterable[Path]:
    return (each for each in path.rglob("*") if not each.is_dir()) if path.is_dir() else [path]


def _unclaimed_cache(recipe: Recipe, store: Store) -> Iterator[Item]:
    """An asset claims the entries of its last build, and of every unfinished build since."""
    lists = [path for name in recipe.assets if (path := store.cache_claims(name)).exists()]
    claimed = {key for path in lists for key in path.read_text(errors="replace").split()}
    for area in sorted(store.cache.glob("*/")):
        entries = [
            path for path in area.iterdir() if _ENTRY.fullmatch(path.name) and f"{area.name}/{path.name}" not in claimed
        ]
        if entries and area != store.cache_claims("any").parent:
            yield Item(f".cache/{area.name}", "cache that no asset of the recipe uses", entries)
    folders = [store.output, store.cache, *store.cache.glob("*/")]
    if unfinished := [path for folder in folders for path in folder.glob(".*") if _TEMPORARY.fullmatch(path.name)]:
        yield Item(f"*{TEMPORARY_SUFFIX}", "files that a killed run was writing", unfinished)


def _retired_assets(recipe: Recipe, store: Store) -> Iterator[Item]:
    current = {name.lower() for name in recipe.assets}  # some file systems ignore case
    for folder in sorted(store.output.glob("[!.]*/")):
        if folder.name.lower() not in current and not folder.is_symlink() and (asset := store.published(folder.name)):
            yield Item(asset.name, f"{asset.manifest.kind}, no longer in the recipe", [folder])


def _kept_versions(recipe: Recipe, store: Store) -> Iterator[Item]:
    for owner in sorted(store.kept.glob("*/")):
        frozen = store.kept_versions(owner.name)
        # The vocabulary in use has no other copy to be restored from.
        present = store.published(owner.name) or next(iter(frozen), None)
        in_use = present.manifest.sha256 if present and owner.name in recipe.assets else None
        spared = [asset.folder for asset in frozen if asset.manifest.sha256 == in_use]
        for path in sorted(set(owner.iterdir()) - set(spared)):
            what = "an earlier tokenizer" if any(asset.folder == path for asset in frozen) else "encoded rows"
            yield Item(f"{owner.name}/{path.name}", what, [path])
