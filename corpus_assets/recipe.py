"""Reads a recipe file into a validated graph, or reports every mistake with its place."""

from __future__ import annotations

import difflib
import graphlib
import os
import re
import reprlib
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from corpus_assets.core.errors import RecipeError
from corpus_assets.core.settings import Count, Recipe, Settings
from corpus_assets.kinds import KINDS

Place = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)
MAX_RECIPE_BYTES = 4_000_000
NO_BREAK_SPACE = "\xa0"


def _workers(value: object) -> int | str:
    if type(value) is int and value > 0:
        return value
    if isinstance(value, str) and re.fullmatch(r"auto|(tcp|tls)://\S+|[\w.-]+:\d+", value):
        return value
    raise ValueError("use `auto`, a number from 1, or a Dask scheduler's address such as tcp://host:8786")


def _cron(value: str) -> str:
    from cronsim import CronSim, CronSimError

    try:
        if len(value.split()) != 5:
            raise CronSimError("Five fields are needed")
        CronSim(value, datetime.now())
    except CronSimError as error:
        raise ValueError(f'{error}: write a cron line such as "0 3 * * *"') from error
    return value


Cron = Annotated[str, AfterValidator(_cron)]


class RecipeFile(BaseModel):
    """A corpus-assets recipe."""

    model_config = ConfigDict(extra="forbid", strict=True)

    output: str = Field("build", min_length=1, description="The folder that receives the assets.")
    seed: Count = Field(0, description="Seeds every shuffle and sample.")
    workers: Annotated[int | str, PlainValidator(_workers, json_schema_input_type=int | str)] = Field(
        "auto", description="`auto`, a number of processes, or a Dask scheduler's address."
    )
    schedule: Cron | None = Field(None, description="When to rebuild, as a cron line.")
    verify_schedule: Cron | None = Field(None, description="When to reread every byte, as a cron line.")
    assets: dict[str, Any] = Field(min_length=1, description="The entries, by name.")


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    return _Reader(Path(path)).read()


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.marks: dict[Place, yaml.Mark] = {}
        self.problems: list[tuple[int, str]] = []

    def read(self) -> Recipe:
        document = self._parse()
        if not isinstance(document, dict):
            raise RecipeError(
                f"{self.path}: a recipe is a mapping with an `assets:` key. `corpus-assets init` writes one."
            )
        top = self._validate(RecipeFile, document, ())
        entries = document["assets"] if isinstance(document.get("assets"), dict) else {}
        assets = {name: self._entry(name, entries) for name in entries}
        order = self._order(entries)
        if self.problems or top is None:
            raise RecipeError("\n".join(text for _, text in sorted(self.problems)))
        path = Path(os.path.abspath(self.path))
        return Recipe(
            path=path,
            output=Path(os.path.abspath(path.parent / os.path.expanduser(top.output))),
            seed=top.seed,
            workers=top.workers,
            schedule=top.schedule,
            verify_schedule=top.verify_schedule,
            assets={name: settings for name in order if (settings := assets[name])},
        )

    def _parse(self) -> object:
        try:
            if self.path.stat().st_size > MAX_RECIPE_BYTES:
                raise RecipeError(f"{self.path} is over {MAX_RECIPE_BYTES:,} bytes. Is it a data file, not a recipe?")
            loader = yaml.SafeLoader(self.path.read_bytes())
            node = loader.get_single_node()
            if node is None:
                return None
            self._note_places(node, ())
            return loader.construct_document(node)
        except OSError as error:
            raise RecipeError(f"{self.path}: {error.strerror}. Give the path of a recipe file.") from error
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            where = f":{mark.line + 1}:{mark.column + 1}" if mark else ""
            fix = "Indent with spaces, close every bracket, and quote values that start with * or hold a colon."
            if NO_BREAK_SPACE.encode() in self.path.read_bytes():
                fix = "The file has non-breaking spaces, as text copied from a page may; type plain ones."
            raise RecipeError(f"{self.path}{where}: not valid YAML: {error.problem}. {fix}") from error
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            reason = str(error).splitlines()[0]
            raise RecipeError(f"{self.path}: not valid YAML: {reason}. Save it as plain UTF-8 text.") from error

    def _note_places(self, node: yaml.Node, place: Place) -> None:
        if len(place) > 3 or not isinstance(node, yaml.MappingNode):
            return
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            key.tag = "tag:yaml.org,2002:str"  # `no` and `2024` are names here
            inner = (*place, key.value)
            first, self.marks[inner] = self.marks.get(inner), key.start_mark
            if first:
                self._report(inner, f"already given on line {first.line + 1}; keep one, or rename it")
            else:
                self._note_places(value, inner)

    def _report(self, place: Place, text: str) -> None:
        known = next((place[:size] for size in range(len(place), 0, -1) if place[:size] in self.marks), None)
        line, column = (self.marks[known].line + 1, self.marks[known].column + 1) if known else (1, 1)
        self.problems.append((line, f"{self.path}:{line}:{column}: {'.'.join(map(str, place))}: {text}."))

    def _validate(self, model: type[Model], values: dict[str, Any], place: Place) -> Model | None:
        try:
            return model.model_validate(values)
        except ValidationError as errors:
            for error in errors.errors():
                if error["type"] == "extra_forbidden":
                    keys = [info.alias or name for name, info in model.model_fields.items()]
                    text = f"unknown key; {_choices(str(error['loc'][-1]), keys)}"
                elif error["type"] == "missing":
                    text = "this key is required; add it"
                elif error["type"] == "value_error":
                    text = str(error["ctx"]["error"])
                elif error["input"] is None:
                    text = "has no value; give one, or remove the key"
                else:
                    text = f"{error['msg'].removeprefix('Input ')}, but is {reprlib.repr(error['input'])}"
                    text += "; put it in quotes" * (error["type"] == "string_type")
                self._report((*place, *error["loc"]), text)
            return None

    def _entry(self, name: str, entries: dict[str, Any]) -> Settings | None:
        place, values = ("assets", name), entries[name]
        if not re.fullmatch(r"[A-Za-z0-9_]{1,100}", name) or name.lower() == "report":
            self._report(place, "a name is up to 100 letters, digits and underscores, and not `report`; rename it")
        elif twin := next((other for other in entries if other < name and other.lower() == name.lower()), None):
            self._report(place, f"would share a folder with {twin} on some file systems; rename one")
        if not isinstance(values, dict) or "kind" not in values:
            self._report(place, f"needs a `kind`, one of: {', '.join(KINDS)}")
            return None
        model = _model_of(values)
        if model is None:
            self._report((*place, "kind"), f"unknown kind {values['kind']!r}; {_choices(str(values['kind']), KINDS)}")
            return None
        kinds = {other: entry["kind"] for other, entry in entries.items() if _model_of(entry)}
        seen = set()
        for reference in model.references_in(values):
            where = (*place, reference.field)
            fitting = [other for other, kind in kinds.items() if kind in reference.kinds and other != name]
            fix = _choices(reference.name, fitting) if fitting else f"add an entry of kind {reference.kinds[0]}"
            if reference.name not in entries:
                self._report(where, f"there is no entry {reference.name!r}; {fix}")
            elif (kind := kinds.get(reference.name)) and kind not in reference.kinds:
                self._report(where, f"{reference.name} is of kind {kind}, not {' or '.join(reference.kinds)}; {fix}")
            elif reference in seen:
                self._report(where, f"{reference.name} is listed twice; keep one")
            seen.add(reference)
        settings = self._validate(model, values, place)
        if settings:
            for field, text in settings.conflicts(kinds):
                self._report((*place, field), text)
        return settings

    def _order(self, entries: dict[str, Any]) -> list[str]:
        """The recipe's own order, except that inputs come first."""
        graph = {
            name: [reference.name for reference in model.references_in(values) if reference.name in entries]
            for name, values in entries.items()
            if (model := _model_of(values))
        }
        sorter = graphlib.TopologicalSorter(graph)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            self._report(("assets", cycle[0]), f"is its own input ({' -> '.join(cycle)}); remove one of these links")
            return []
        order: list[str] = []
        ready: list[str] = []
        while sorter.is_active():
            ready = sorted([*ready, *sorter.get_ready()], key=list(entries).index)
            order.append(ready.pop(0))
            sorter.done(order[-1])
        return order


def _model_of(values: object) -> type[Settings] | None:
    return KINDS.get(str(values.get("kind"))) if isinstance(values, dict) else None


def _choices(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"the likely fix is `{close[0]}`" if close else f"choose from: {', '.join(known)}"
