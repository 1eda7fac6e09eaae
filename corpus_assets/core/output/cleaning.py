"""Finds what an output folder holds beyond the recipe's needs. Only what can be made again goes without being named."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from corpus_assets.core.atomic import TEMPORARY_SUFFIX
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.manifest import MANIFEST
from corpus_assets.core.output.ownership import our_files, remove_asset, remove_empty_folders
from corpus_assets.core.output.store import Store
from corpus_assets.core.output.versions import ID_LENGTH, KEPT_ID_LENGTH
from corpus_assets.core.settings import Recipe

# The output may be a folder of the user's with a .cache of its own, so only files named as ours are ever removed.
_TEMPORARY = re.compile(rf"\.[0-9a-f]{{32}}{re.escape(TEMPORARY_SUFFIX)}")
_ENTRY = re.compile(r"[0-9a-f]{40}")


@dataclass
class Item:
    name: str
    what: str
    paths: list[Path]  # files of ours, and never a folder, which may hold a user's files too
    folders: list[Path] = field(default_factory=list)  # to remove as well, where that leaves them empty
    bytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.paths = [path for path in self.paths if os.path.lexists(path)]
        self.bytes = sum(path.lstat().st_size for path in self.paths)


@dataclass(frozen=True)
class Cleaning:
    removed: list[Item]
    kept: list[Item]  # each goes if it is named


def plan_cleaning(recipe: Recipe, names: Iterable[str]) -> Cleaning:
    """`names` are assets, or single kept versions as `asset/version`."""
    store, wanted = Store(recipe), {name.rstrip("/") for name in names}
    surplus, versions = _versions(recipe, store)
    kept = list(_kept_versions(recipe, store))
    others = {item.name: item for item in versions}
    for number, item in enumerate(kept):  # A tokenizer is in both places, and goes from both under one name.
        if twin := others.pop(item.name[: ID_LENGTH - KEPT_ID_LENGTH], None):
            kept[number] = Item(item.name, item.what, item.paths + twin.paths, item.folders + twin.folders)
    optional = [*_retired_assets(recipe, store), *kept, *others.values()]
    known = {*recipe.assets, *(name for item in [*surplus, *optional] for name in _names_of(item))}
    if unknown := sorted(wanted - known):
        choices = ", ".join(item.name for item in optional)
        fix = f"Choose from: {choices}." if choices else "It holds nothing that has to be named."
        raise RecipeError(f"{recipe.output} has no {unknown[0]!r} to remove. {fix}")
    return Cleaning(
        [*_unclaimed_cache(recipe, store), *surplus, *(item for item in optional if wanted & _names_of(item))],
        [item for item in optional if not wanted & _names_of(item)],
    )


def remove(items: Iterable[Item]) -> None:
    """The caller holds the output's lock."""
    for item in items:
        for folder in item.folders:
            if (folder / MANIFEST).exists():
                remove_asset(folder)
        for path in item.paths:
            path.unlink(missing_ok=True)
        for folder in item.folders:
            remove_empty_folders(folder)


def _names_of(item: Item) -> set[str]:
    asset, _, version = item.name.partition("/")
    return {item.name, asset, f"{asset}/{version[:ID_LENGTH]}"}


def _unclaimed_cache(recipe: Recipe, store: Store) -> Iterator[Item]:
    """An asset claims the entries of its last build, and of every unfinished build since."""
    lists = [path for name in recipe.assets if (path := store.cache_claims(name)).exists()] + _others_claims(store)
    claimed = {key for path in lists for key in path.read_text(errors="replace").split()}
    for area in sorted(store.cache.glob("*/")):
        entries = [
            path for path in area.iterdir() if _ENTRY.fullmatch(path.name) and f"{area.name}/{path.name}" not in claimed
        ]
        if entries and area != store.cache_claims("any").parent:
            yield Item(f".cache/{area.name}", "cache that no asset uses", entries)
    folders = [store.output, store.cache, *store.cache.glob("*/")]
    if unfinished := [path for folder in folders for path in folder.glob(".*") if _TEMPORARY.fullmatch(path.name)]:
        yield Item(f"*{TEMPORARY_SUFFIX}", "files that a killed run was writing", unfinished)


def _others_claims(store: Store) -> list[Path]:
    """Those of the other outputs that share the cache, unless the output is gone."""
    lists = []
    for path in store.cache_claims("any").parent.glob("*"):
        prefix = path.name[: path.name.find(".") + 1]
        pointer = path.with_name(f"{prefix}.output")
        is_gone = pointer.exists() and not (store.cache / os.fsdecode(pointer.read_bytes())).is_dir()
        if prefix != store.claim_prefix and not is_gone:
            lists.append(path)
    return lists


def _asset_item(name: str, what: str, folder: Path, *companions: Path) -> Item:
    return Item(name, what, [*(folder / file for file in our_files(folder)), *companions], [folder])


def _versions(recipe: Recipe, store: Store) -> tuple[list[Item], list[Item]]:
    """The versions that nothing needs, and the other ones but for each entry's current one."""
    names = sorted(folder.name for folder in store.versions.root.glob("*/"))
    current = {name: asset.manifest.sha256 for name in recipe.assets if (asset := store.published(name))}
    going: set[Path] = set()
    for _ in range(2):  # The second round finds the tokenizers that only those of the first needed.
        going |= {asset.folder for name in names for asset in store.versions.surplus(name, current.get(name), going)}
    surplus, others = [], []
    for asset in (asset for name in names for asset in store.versions.of(name)):
        folder = asset.folder
        what = "a version that was trained on" if folder.name in store.versions.trained(asset.name) else "a version"
        companions = (folder.with_suffix(".json"), folder.with_suffix(".trained"))
        if folder in going:
            surplus.append(_asset_item(f"{asset.name}/{folder.name}", "an old version", folder, *companions))
        elif asset.manifest.sha256 != current.get(asset.name):
            others.append(_asset_item(f"{asset.name}/{folder.name}", what, folder, *companions))
    return surplus, others


def _retired_assets(recipe: Recipe, store: Store) -> Iterator[Item]:
    current = {name.lower() for name in recipe.assets}  # Some file systems ignore case.
    for folder in sorted(store.output.glob("[!.]*/")):
        if folder.name.lower() not in current and not folder.is_symlink() and (asset := store.published(folder.name)):
            yield _asset_item(asset.name, f"{asset.manifest.kind}, no longer in the recipe", folder)


def _kept_versions(recipe: Recipe, store: Store) -> Iterator[Item]:
    for owner in sorted(store.kept.glob("*/")):
        frozen = store.kept_versions(owner.name)
        # The vocabulary in use has no other copy to be restored from.
        present = store.published(owner.name) or next(iter(frozen), None)
        in_use = present.manifest.sha256 if present and owner.name in recipe.assets else None
        spared = [asset.folder for asset in frozen if asset.manifest.sha256 == in_use]
        for path in sorted(set(owner.iterdir()) - set(spared)):
            if any(asset.folder == path for asset in frozen):
                yield _asset_item(f"{owner.name}/{path.name}", "an earlier tokenizer", path)
            elif _ENTRY.fullmatch(path.name):
                yield Item(f"{owner.name}/{path.name}", "encoded rows", sorted(path.iterdir()), [path])
