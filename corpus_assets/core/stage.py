"""The interface between the engine and a kind: a Stage builds files, Checks judge them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Generic, TypeVar

from corpus_assets.core.cache import Cache
from corpus_assets.core.digests import Digests, stamp
from corpus_assets.core.errors import CorpusError, InputChanged
from corpus_assets.core.manifest import Asset
from corpus_assets.core.output.lock import Choice, Lock
from corpus_assets.core.output.store import Store
from corpus_assets.core.parallel.workers import Observer, Workers
from corpus_assets.core.settings import Recipe, Settings

S = TypeVar("S", bound=Settings)
Stats = dict[str, Any]


@dataclass
class Job(Generic[S]):
    """One entry of the recipe, with all that building or checking it may use."""

    name: str
    settings: S
    seed: int
    input_hashes: dict[str, str]
    recipe: Recipe
    store: Store
    digests: Digests
    workers: Workers
    observer: Observer
    lock: Lock
    retrain: bool = False
    building: bool = False
    external_inputs: dict[str, str] = field(default_factory=dict)  # in a build, what `Stage.external_inputs` returned
    work: Counter[str] = field(default_factory=Counter)  # what this run did; never stored in an asset
    cache_used: set[str] = field(default_factory=set)
    memo: dict[object, Any] = field(default_factory=dict)  # what its checks share, for this one run

    def input(self, name: str) -> Asset:
        """The published input, in the version that this job is about."""
        asset = self.store.published(name)
        if asset is None or asset.manifest.sha256 != self.input_hashes[name]:
            raise InputChanged(f"The input {name} is not the version that {self.name} was built from. Build again.")
        return asset

    def cache(self, area: str, keys: Iterable[str]) -> Cache:
        """A folder of the cache. Naming the keys in use is what saves them from `clean`."""
        new = {f"{area}/{key}" for key in keys} - self.cache_used
        self.cache_used.update(new)
        if new and self.building:  # They are claimed at once, as a build that is interrupted will want them again.
            self.store.cache_claims(self.name).parent.mkdir(parents=True, exist_ok=True)
            with open(self.store.cache_claims(self.name), "a") as claims:
                claims.writelines(f"\n{key}" for key in new)
        return Cache(self.store.cache / area)

    def reject_output_paths(self, *fields: str) -> None:
        """These settings name nothing in an entry's folder, which publishing would delete."""
        for name, key in product(self.recipe.assets, fields):
            path = getattr(self.settings, key)
            if path and self.recipe.resolve(path).resolve().is_relative_to((self.store.output / name).resolve()):
                raise CorpusError(
                    f"`{key}: {path}` is in the folder of the entry {name}, which a build replaces. "
                    "Copy it elsewhere first, or rename the entry."
                )

    def relative_path(self, path: str) -> str:
        """A recipe's path as a loader finds it from this asset's folder. It depends on `output`, so is never hashed."""
        if os.path.isabs(os.path.expanduser(path)):
            return path
        return os.path.relpath(self.recipe.resolve(path).resolve(), (self.store.output / self.name).resolve())

    def hashed(self, path: Path, sha256: str) -> None:
        """Give the hash of a finished output file that was hashed as it was written, to save a pass."""
        self.digests.remember(stamp(path), sha256)


@dataclass(frozen=True)
class Stage(Generic[S]):
    version: int  # raise it when the same inputs would give other bytes
    build: Callable[[Job[S], Path], Stats]  # fills an empty folder
    # Name to content hash, for all that the build reads other than input assets. It writes nothing.
    external_inputs: Callable[[Job[S]], dict[str, str]] = lambda _job: {}
    head_start: Callable[[Job[S]], None] = lambda _job: None  # begins work for `build` that needs no input asset
    seeded: bool = False  # whether a new recipe seed rebuilds it
    frozen: bool = False  # kept when its input assets change, and no version is deleted
    has_outside_readers: bool = False  # trainers read it without our loaders, so a build removes no version
    choice: Callable[[Job[S], Asset], Choice | None] = lambda _job, _asset: None  # what the lock should hold for it
    outdated: Callable[[Job[S], Asset], list[str]] = lambda _job, _asset: []  # reasons of its own to be built again
    preview: Callable[[Job[S], Asset], dict[str, str]] = lambda _job, _asset: {}  # title to Markdown
    show: Callable[[Job[S], Asset, str, int], Shown] | None = None  # one record, by split and index
    advice: Callable[[Job[S], Asset], str] = lambda _job, _asset: ""  # how to use the asset; printed after a build
    caution: Callable[[Job[S], Asset], Iterator[str]] = lambda _job, _asset: iter(())  # for `status`, when stale


@dataclass(frozen=True)
class Shown:
    """One record as a person reads it."""

    facts: dict[str, str]
    spans: list[tuple[str, bool]]  # text, and whether it is trained on


@dataclass(frozen=True)
class Check:
    """An invariant of a built folder. `run` returns what it saw, or raises CheckFailed."""

    run: Callable[[Job[Any], Asset], str]
    blocking: bool | Callable[[Any], bool]  # the callable is given the entry's settings
    live: bool  # depends on more than the asset's own bytes, so it also runs when the asset is reused

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def description(self) -> str:
        return " ".join((self.run.__doc__ or "").split())

    def blocks(self, settings: Settings) -> bool:
        return self.blocking(settings) if callable(self.blocking) else self.blocking


def check(
    *, blocking: bool | Callable[[Any], bool] = True, live: bool = False
) -> Callable[[Callable[[Job[Any], Asset], str]], Check]:
    """Make a Check, named after the function and described by its docstring."""
    return lambda run: Check(run, blocking, live)
