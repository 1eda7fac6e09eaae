"""Finds a source's files and opens them."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

from corpus_assets.core.digests import stamp
from corpus_assets.core.errors import CorpusError, InputChanged
from corpus_assets.core.settings import Recipe
from corpus_assets.core.stage import Job
from corpus_assets.sources.formats import KNOWN_ENDINGS, format_of


@dataclass(frozen=True)
class Found:
    name: str  # as the recipe spells it
    below_root: tuple[str, ...]  # the part of the path that may declare a split


@dataclass(frozen=True)
class Handle:
    """One version of one file. It can be sent to workers."""

    name: str
    path: str
    bytes: int
    stamp: str

    def open(self) -> BinaryIO:
        self.require_unchanged()
        return open(self.path, "rb")

    def require_unchanged(self) -> None:
        if not os.path.exists(self.path) or stamp(self.path) != self.stamp:
            raise InputChanged(f"{self.name} was changed or removed while it was being read. Build again.")


def find_files(recipe: Recipe, patterns: list[str]) -> list[Found]:
    """In the recipe's order and then by name, each file once."""
    found: dict[str, Found] = {}
    for pattern in patterns:
        matches = sorted(_expand(recipe, pattern), key=lambda file: file.name)
        if not matches:
            raise CorpusError(
                f"`files: {pattern}` matches no data file (looked in {recipe.path.parent}, but not in the output "
                f"folder). Paths are relative to the recipe, and names end in one of: {', '.join(KNOWN_ENDINGS)}."
            )
        for file in matches:
            found.setdefault(os.path.normpath(file.name), file)
    return list(found.values())


def hash_files(job: Job[Any], names: list[str]) -> list[str]:
    return job.digests.of_all([job.recipe.resolve(name) for name in names])


def handles_for(job: Job[Any], hashes: dict[str, str]) -> dict[str, Handle]:
    """Handles of the named files, which must still have these hashes."""
    handles = {}
    try:
        for name in hashes:
            path = str(job.recipe.resolve(name))
            handles[name] = Handle(name, path, os.path.getsize(path), stamp(path))
        current = hash_files(job, list(hashes))
    except FileNotFoundError as error:
        raise InputChanged(f"{error.filename} has been removed since it was scanned. Build again.") from error
    for (name, expected), digest in zip(hashes.items(), current, strict=True):
        if digest != expected:
            raise InputChanged(f"{name} has changed since it was scanned. Build again.")
    return handles


def _expand(recipe: Recipe, pattern: str) -> Iterator[Found]:
    spelled = Path(pattern)
    if recipe.resolve(pattern).exists():  # brackets in a real name are no glob
        root, matches = spelled if recipe.resolve(pattern).is_dir() else spelled.parent, [spelled]
    else:
        root = Path(*takewhile(lambda part: not glob.has_magic(part), spelled.parts))
        rest = os.path.join("", *spelled.parts[len(root.parts) :])
        matches = [root / match for match in glob.glob(rest, root_dir=recipe.resolve(str(root)), recursive=True)]
    output = os.path.realpath(recipe.output)
    for match in matches:
        for name in _data_files(recipe, match, output, by_name=match == spelled):
            yield Found(name.as_posix(), name.parts[len(root.parts) :])


def _data_files(recipe: Recipe, name: Path, output: str, *, by_name: bool) -> Iterator[Path]:
    path = recipe.resolve(str(name))
    real = os.path.realpath(path)
    if os.path.commonpath([real, output]) == output:
        return
    if not path.is_dir():
        if format_of(name.name):
            yield name
        elif by_name:
            raise CorpusError(f"The format of {name} is unknown. End its name in one of: {', '.join(KNOWN_ENDINGS)}.")
    elif not (path.is_symlink() and Path(os.path.realpath(path.parent)).is_relative_to(real)):
        for child in os.listdir(path):
            if not child.startswith("."):
                yield from _data_files(recipe, name / child, output, by_name=False)
