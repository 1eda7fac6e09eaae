"""The base of every recipe entry, and the validated recipe that holds them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from corpus_assets.core.errors import RecipeError


def _spelled_number(value: object) -> object:
    """YAML 1.1 reads `1e9` and `1,000` as strings, and `1.5e+9` as a float."""
    if isinstance(value, str) and re.fullmatch(r"(\d{1,3}(,\d{3})+|\d*\.?\d+([eE][+-]?\d{1,2})?)", value):
        number = Decimal(value.replace(",", ""))
        return int(number) if number == int(number) else float(number)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Count = Annotated[int, Field(ge=0), BeforeValidator(_spelled_number)]
Positive = Annotated[int, Field(gt=0), BeforeValidator(_spelled_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_spelled_number)]
Weight = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_spelled_number)]
OneOrMore = Annotated[list[str], Field(min_length=1), BeforeValidator(_listed)]


class Refers:
    """Marks a field as naming other entries, which must be of these kinds or produce one of these things."""

    def __init__(self, *kinds: str) -> None:
        self.kinds = kinds


@dataclass(frozen=True)
class Reference:
    field: str
    name: str
    kinds: tuple[str, ...]


class Settings(BaseModel):
    """One recipe entry. The subclass's docstring describes its asset in Dagster."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, protected_namespaces=(), defer_build=True)

    kind: str
    # "module:attribute" of the kind's Stage and of its list of Checks; imported only when they run.
    stage: ClassVar[str]
    checks: ClassVar[str]
    group: ClassVar[str]
    produces: ClassVar[str] = ""  # such as `rows`, for the fields that take any kind that does
    reads_files: ClassVar[bool] = False  # whether its outside files get a node of their own in the graph

    @property
    def starts_early(self) -> bool:
        """Whether its stage has a `head_start` to run."""
        return False

    @property
    def is_holdout(self) -> bool:
        """Whether the recipe itself says that all of its rows are held out."""
        return False

    @property
    def obeys_holdouts(self) -> bool:
        """Whether it makes training data, and so depends on every entry that `is_holdout`."""
        return False

    def further_holdouts(self, _entries: Mapping[str, Settings], /) -> list[str]:
        """Other entries of the recipe whose held-out rows it must not train on."""
        return []

    @property
    def locked_fields(self) -> tuple[str, ...]:
        """The fields whose change replaces what the lock holds for this entry."""
        return ()

    @classmethod
    def for_inputs(cls, _products: Collection[str]) -> type[Settings]:
        """The class to use, for a kind that is another thing according to what its inputs produce."""
        return cls

    @classmethod
    def references_in(cls, values: Mapping[str, Any]) -> Iterator[Reference]:
        """Works on unvalidated values too, so that a recipe's mistakes are reported all at once."""
        for field, info in cls.model_fields.items():
            for marker in info.metadata:
                names = _listed(values.get(field))
                if isinstance(marker, Refers) and isinstance(names, list):
                    yield from (Reference(field, name, marker.kinds) for name in names if isinstance(name, str))

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Fields that are wrong together, each with the fix. `kinds` has the kind of every entry."""
        return iter(())

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(reference.name for reference in self.references_in(dict(self))))

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    @classmethod
    def as_recorded(cls, recorded: dict[str, Any]) -> dict[str, Any]:
        """An asset's settings in this release's terms: one added since has its default, and one dropped is gone."""
        fields = {info.alias or name: info for name, info in cls.model_fields.items()}
        defaults = {key: info.default for key, info in fields.items() if not info.is_required()}
        return {key: value for key, value in (defaults | recorded).items() if key in fields and value is not None}


@dataclass(frozen=True)
class Recipe:
    path: Path
    output: Path
    seed: int
    workers: int | str
    schedule: str | None
    verify_schedule: str | None
    assets: dict[str, Settings]  # inputs come before the entries that use them
    shared_cache: Path | None = None

    @property
    def cache(self) -> Path:
        return self.shared_cache or self.output / ".cache"

    @cached_property
    def holdouts(self) -> list[str]:
        return [name for name, settings in self.assets.items() if settings.is_holdout]

    def inputs_of(self, name: str) -> list[str]:
        """The entries that it names, and then the holdouts that it obeys without naming them."""
        return list(dict.fromkeys([*self.assets[name].inputs, *self.holdouts_of(name)]))

    def holdouts_of(self, name: str) -> list[str]:
        settings = self.assets[name]
        return [*(self.holdouts if settings.obeys_holdouts else ()), *settings.further_holdouts(self.assets)]

    def upstream_of(self, names: Iterable[str]) -> list[str]:
        """These entries, those that they name, and so on, in build order."""
        wanted = set(names)
        for name in reversed(self.assets):
            if name in wanted:
                wanted.update(self.assets[name].inputs)
        return [name for name in self.assets if name in wanted]

    def resolve(self, path: str) -> Path:
        """Where a path written in the recipe points."""
        return self.path.parent / os.path.expanduser(path)  # `Path.expanduser` raises on the typo `~data`

    def select(self, names: Iterable[str], *, with_inputs: bool) -> list[str]:
        """These entries (all, if none is named) in build order."""
        wanted = set(names) or set(self.assets)
        if unknown := sorted(wanted - self.assets.keys()):
            raise RecipeError(f"{self.path} has no asset {unknown[0]!r}. Choose from: {', '.join(self.assets)}.")
        if with_inputs:
            for name in reversed(self.assets):
                if name in wanted:
                    wanted.update(self.inputs_of(name))
        return [name for name in self.assets if name in wanted]
