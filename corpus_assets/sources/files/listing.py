"""Which files a source's `files` stands for."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import MANIFEST, read_manifest
from corpus_assets.core.markdown import format_list
from corpus_assets.core.output.lock import INDEX, LOCK_SUFFIX
from corpus_assets.core.settings import Recipe
from corpus_assets.sources.files.remote import Version, is_url, list_objects
from corpus_assets.sources.formats import KNOWN_ENDINGS, format_of
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.settings import Source

_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|(check|md5|sha\d*)sums?|requirements)([-_.].*)?",
    re.IGNORECASE,
)
_DATASETS_RECORDS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_DATASETS_SHARD = re.compile(r"data-\d+-of-(\d+)\.arrow")


@dataclass(frozen=True, slots=True)
class ListedFile:
    name: str  # as the recipe spells it
    below_root: str  # the part of the name that may declare a split
    version: Version | None = None  # of a remote object

    @property
    def root(self) -> str:
        return self.name.removesuffix(self.below_root)


@dataclass
class Listing:
    files: list[ListedFile] = field(default_factory=list)  # in the recipe's order and then by name, each once
    skipped: list[str] = field(default_factory=list)  # what is there but is not data


def find_files(recipe: Recipe, settings: Source) -> Listing:
    listing, seen = Listing(), set()
    for pattern in settings.files:
        matches = _remote(pattern) if is_url(pattern) else _local(recipe, pattern)
        data, skipped = _sort_out(recipe, settings, pattern, sorted(matches, key=lambda file: file.name))
        if not data:
            raise CorpusError(_nothing_found(recipe, pattern, skipped))
        listing.skipped += skipped
        for file in data:
            if (name := os.path.normpath(file.name)) not in seen:
                seen.add(name)
                listing.files.append(file)
    listing.skipped = [name for name in dict.fromkeys(listing.skipped) if os.path.normpath(name) not in seen]
    return listing


def is_about_the_data(name: str) -> bool:
    """A README, a licence or the like."""
    return format_of(name)[0] in ("text", None) and bool(_ABOUT_THE_DATA.fullmatch(name.rpartition("/")[2]))


def _nothing_found(recipe: Recipe, pattern: str, skipped: list[str]) -> str:
    if skipped:
        return (
            f"`files: {pattern}` matches no data file, only {format_list(skipped)}. Names of data files end in one of "
            f"{KNOWN_ENDINGS}. For other names, set `format`."
        )
    if is_url(pattern):
        return f"`files: {pattern}` matches no object. Check its spelling, and that your credentials may list it."
    return (
        f"`files: {pattern}` matches no file. Paths are relative to the recipe's folder, {recipe.path.parent}; "
        "hidden files, the output folder and what `exclude` names are left out."
    )


def _sort_out(
    recipe: Recipe, settings: Source, pattern: str, files: list[ListedFile]
) -> tuple[list[ListedFile], list[str]]:
    """The data files, and the names of the others."""
    if settings.exclude:
        excluded = re.compile("|".join(fnmatch.translate(each) for rule in settings.exclude for each in _globs(rule)))
        files = [file for file in files if not excluded.match(file.name)]
    formats = {file.name: settings.format or format_of(file.name)[0] for file in files}
    if [file.name for file in files] == [pattern if is_url(pattern) else Path(pattern).as_posix()]:
        return (files, []) if formats[files[0].name] else ([], [files[0].name])
    others = {name for name, format_name in formats.items() if not format_name} | _datasets_companions(list(formats))
    others |= _export_companions(list(formats))
    if any(format_name != "text" for name, format_name in formats.items() if name not in others):
        others.update(filter(is_about_the_data, formats))
    for own in filter(None, (str(recipe.path), settings.manifest)):
        namesakes = (name for name in formats if name.endswith(os.path.basename(own)))
        others.update(name for name in namesakes if recipe.resolve(name).resolve() == recipe.resolve(own).resolve())
    return [file for file in files if file.name not in others], sorted(others)


def _globs(rule: str) -> list[str]:
    """A rule names a file or a folder at any depth or, after `./`, from the recipe's folder."""
    name = rule.removeprefix("./").rstrip("/")
    return [
        f"{above}{name}{below}" for above in ("", "*/")[: 1 if rule.startswith("./") else 2] for below in ("", "/*")
    ]


def _export_companions(names: list[str]) -> set[str]:
    """The records that lie beside the rows of one of our exports."""
    folders = [name.removesuffix(MANIFEST) for name in names if name.rpartition("/")[2] == MANIFEST]
    records = [{folder + MANIFEST, folder + DROPPED} for folder in folders]
    return {name for pair in records if pair <= set(names) for name in pair}


def _datasets_companions(names: list[str]) -> set[str]:
    """What `datasets` saves beside its rows: its records, and the results of `map`, which hold the rows again."""
    companions = {name for name in names if name.rpartition("/")[2] in _DATASETS_RECORDS}
    saved = {name.rpartition("/")[0] for name in companions}
    shard_counts: dict[str, str] = {}
    for name in names if saved else ():
        folder, _, own = name.rpartition("/")
        if folder not in saved:
            continue
        if own in ("state.json", "indices.arrow") or own.startswith("cache-"):
            companions.add(name)
        elif (shard := _DATASETS_SHARD.fullmatch(own)) and shard_counts.setdefault(folder, shard[1]) != shard[1]:
            raise CorpusError(
                f"{folder or '.'} holds the shards of two calls of `save_to_disk` (of {shard_counts[folder]} and of "
                f"{shard[1]}). Remove those that its state.json does not list."
            )
    return companions


def _remote(pattern: str) -> Iterator[ListedFile]:
    root, objects = list_objects(pattern)
    for name, version in objects.items():
        below_root = name[len(root) :]
        if "/." not in below_root or name == pattern:
            yield ListedFile(name, below_root.lstrip("/"), version)


def _local(recipe: Recipe, pattern: str) -> Iterator[ListedFile]:
    spelled = Path(pattern)
    if recipe.resolve(pattern).exists():  # Brackets in a real name are no glob.
        root, rests = (spelled, [""]) if recipe.resolve(pattern).is_dir() else (spelled.parent, [spelled.name])
    else:
        root = Path(*takewhile(lambda part: not glob.has_magic(part), spelled.parts))
        magic = os.path.join("", *spelled.parts[len(root.parts) :])
        rests = glob.glob(magic, root_dir=recipe.resolve(str(root)), recursive=True)
    prefix = os.path.join(root, "") if root.parts else ""
    for below_root in _Walk(recipe.resolve(str(root)), _our_folders(recipe)).files(rests):
        if re.search("[\ud800-\udfff]", below_root):
            raise CorpusError(f"The name {prefix + below_root!a} is not UTF-8, so it cannot be recorded. Rename it.")
        yield ListedFile(prefix + below_root, below_root)


def _our_folders(recipe: Recipe) -> list[Path]:
    """An output that holds the recipe holds the user's data too, so there only the assets are ours."""
    if not recipe.path.is_relative_to(recipe.output):
        return [recipe.output, recipe.cache]
    published = [manifest.parent for manifest in recipe.output.glob(f"*/{MANIFEST}") if read_manifest(manifest.parent)]
    return [*published, recipe.cache]


class _Walk:
    """Files below a root, outside our own folders and any lock. It works on strings, as `pathlib` is slow."""

    def __init__(self, root: Path, ours: list[Path]) -> None:
        self._root = os.path.join(root, "")
        self._ours = tuple(os.path.join(os.path.realpath(folder), "") for folder in ours)
        self._real_folders: dict[str, str] = {}

    def files(self, names: list[str]) -> dict[str, None]:
        """Those with these names, and those below the folders with these names."""
        return dict.fromkeys(file for name in names for file in self._below(name.rstrip("/"), ()))

    def _below(self, name: str, above: tuple[str, ...]) -> Iterator[str]:
        path = self._root + name
        folder, own = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        real = os.path.realpath(path) if os.path.islink(path) else os.path.join(self._real_folders[folder], own)
        real = os.path.join(real, "")
        leads_back_up = any(outer.startswith(real) for outer in above)
        if real.startswith(self._ours) or leads_back_up or _is_in_lock(real):
            return
        if not os.path.isdir(path):
            # Pipes are left out. A broken link stays, and is reported later.
            if os.path.isfile(path) or not os.path.exists(path):
                yield name
            return
        prefix = name and f"{name}/"
        with os.scandir(path) as scanned:
            entries = [entry for entry in scanned if not entry.name.startswith(".")]
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                yield prefix + entry.name
            else:
                yield from self._below(prefix + entry.name, (*above, real))


def _is_in_lock(path: str) -> bool:
    before, found, _ = path.rpartition(f"{LOCK_SUFFIX}/")
    return bool(found) and os.path.isfile(before + found + INDEX)
