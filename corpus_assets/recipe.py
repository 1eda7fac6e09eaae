"""Reads a recipe file into a validated graph, or reports every mistake with its place."""

from __future__ import annotations

import difflib
import graphlib
import heapq
import math
import os
import re
import reprlib
from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic_core import ErrorDetails

from corpus_assets.core.errors import RecipeError
from corpus_assets.core.settings import Count, Recipe, Reference, Settings
from corpus_assets.kinds import kind_named, kind_names

Place = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)
MAX_RECIPE_BYTES = 4_000_000
NO_BREAK_SPACE = "\xa0"
# No path can hold these. The surrogates left out stand for the bytes of a file name that is not UTF-8.
NOT_TEXT = re.compile(r"[\x00\ud800-\udc7f\udd00-\udfff]")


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
        _, _, day, _, weekday = value.upper().split()
        if "W" in day or "L" in weekday or len({"#" in part for part in weekday.split(",")}) > 1:
            raise CronSimError("Dagster cannot run on these days")
    except CronSimError as error:
        raise ValueError(f'{error}: write a cron line such as "0 3 * * *"') from error
    return value


def _folder(value: str) -> str:
    if re.match(r"\w+://", value):
        raise ValueError("object storage is for sources only; give a folder on a file system, and upload it afterwards")
    return value


Cron = Annotated[str, AfterValidator(_cron)]
Folder = Annotated[str, Field(min_length=1), AfterValidator(_folder)]


class RecipeFile(BaseModel):
    """A corpus-assets recipe."""

    model_config = ConfigDict(extra="forbid", strict=True)

    output: Folder = Field("build", description="The folder that receives the assets.")
    cache: Folder | None = Field(None, description="A cache folder to share with other outputs.")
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
        listed = document["assets"] if isinstance(document.get("assets"), dict) else {}
        entries = {str(name): values for name, values in listed.items()}
        self._check_names(entries)
        kinds = {name: values["kind"] for name, values in entries.items() if _model_of(values)}
        assets = {name: self._entry(name, entries, kinds) for name in entries}
        order = self._order(entries, assets)
        path = Path(os.path.abspath(self.path))
        output = self._folder(path.parent, "output", top.output) if top else path.parent
        cache = self._folder(path.parent, "cache", top.cache) if top and top.cache else None
        if cache and (output.is_relative_to(cache) or path.is_relative_to(cache)):
            self._report(("cache",), "holds the output or the recipe; give the cache a folder of its own")
        if self.problems or top is None:
            raise RecipeError("\n".join(text for _, text in sorted(self.problems)))
        return Recipe(
            path=path,
            output=output,
            seed=top.seed,
            workers=top.workers,
            schedule=top.schedule,
            verify_schedule=top.verify_schedule,
            assets={name: settings for name in order if (settings := assets[name])},
            shared_cache=cache,
        )

    def _folder(self, folder: Path, key: str, written: str) -> Path:
        output = Path(os.path.abspath(folder / os.path.expanduser(written)))
        nearest = next(path for path in (output, *output.parents) if os.path.lexists(path))
        if not os.path.isdir(nearest):
            self._report((key,), f"{nearest} is not a folder; move it away, or set another `{key}`")
        return output

    def _parse(self) -> object:
        try:
            if self.path.stat().st_size > MAX_RECIPE_BYTES:
                raise RecipeError(f"{self.path} is over {MAX_RECIPE_BYTES:,} bytes. Is it a data file, not a recipe?")
            loader = yaml.SafeLoader(self.path.read_bytes())
            node = loader.get_single_node()
            if node is None:
                return None
            if _size_of(node, {}) > MAX_RECIPE_BYTES:
                raise RecipeError(
                    f"{self.path}: its aliases expand to over {MAX_RECIPE_BYTES:,} bytes. Nest fewer of them."
                )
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
            problem = ", ".join(filter(None, (error.context, error.problem)))
            raise RecipeError(f"{self.path}{where}: not valid YAML: {problem}. {fix}") from error
        except (yaml.YAMLError, RecursionError) as error:
            reason = str(error).splitlines()[0]
            raise RecipeError(f"{self.path}: not valid YAML: {reason}. Save it as plain UTF-8 text.") from error
        except (ValueError, LookupError, AttributeError) as error:  # PyYAML's, for `2024-13-45` or `!!bool maybe`
            fix = "Put text that looks like a date in quotes, and remove any `!!` tag."
            raise RecipeError(f"{self.path}: not valid YAML: a value cannot be read ({error}). {fix}") from error

    def _note_places(self, node: yaml.Node, place: Place) -> None:
        if len(place) > 3 or not isinstance(node, yaml.MappingNode):
            return
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            key.tag = "tag:yaml.org,2002:str"  # `no` and `2024` are names here.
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
            validated = model.model_validate(values)
        except ValidationError as errors:
            for error in errors.errors():
                self._report((*place, *error["loc"]), _in_words(error, model))
            return None
        for key, value in values.items():
            texts = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
            if odd := NOT_TEXT.search("".join(texts)):
                fix = "type the character itself, or use single quotes, in which a backslash is a backslash"
                self._report((*place, key), f"holds {odd[0]!a}, which is not text; {fix}")
        return validated

    def _check_names(self, names: Iterable[str]) -> None:
        folders: dict[str, str] = {}
        for name in sorted(names):
            place = ("assets", name)
            if not re.fullmatch(r"[A-Za-z0-9_]{1,100}", name) or name.lower() == "report":
                self._report(place, "a name is up to 100 letters, digits and underscores, and not `report`; rename it")
            elif (twin := folders.setdefault(name.lower(), name)) != name:
                self._report(place, f"would share a folder with {twin} on some file systems; rename one")

    def _entry(self, name: str, entries: dict[str, Any], kinds: dict[str, str]) -> Settings | None:
        place, values = ("assets", name), entries[name]
        if not isinstance(values, dict) or "kind" not in values:
            self._report(
                place, f"needs a `kind`, with a space after each colon; choose from: {', '.join(kind_names())}"
            )
            return None
        model = _model_of(values)
        if model is None:
            self._report(
                (*place, "kind"), f"unknown kind {values['kind']!r}; {_choices(str(values['kind']), kind_names())}"
            )
            return None
        seen = set()
        for reference in model.references_in(values):
            where, kind = (*place, reference.field), kinds.get(reference.name)
            if reference.name not in entries or (kind and not _fits(kind, reference)):
                self._report(where, _wrong_reference(name, reference, kinds))
            elif reference in seen:
                self._report(where, f"{reference.name} is listed twice; keep one")
            seen.add(reference)
        products = {_product_of(kinds[each.name]) for each in seen if each.name in kinds}
        settings = self._validate(model.for_inputs(products), values, place)
        if settings:
            for field, text in settings.conflicts(kinds):
                self._report((*place, field), text)
        return settings

    def _order(self, entries: dict[str, Any], assets: dict[str, Settings | None]) -> list[str]:
        """The recipe's own order, except that inputs come first."""
        graph = {
            name: [reference.name for reference in model.references_in(values) if reference.name in entries]
            for name, values in entries.items()
            if (model := _model_of(values))
        }
        valid = {name: settings for name, settings in assets.items() if settings}
        holdouts = [name for name, settings in valid.items() if settings.is_holdout]
        for name, settings in valid.items():
            graph[name] += [*(holdouts if settings.obeys_holdouts else ()), *settings.further_holdouts(valid)]
        sorter = graphlib.TopologicalSorter(graph)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            self._report(("assets", cycle[0]), f"is its own input ({' -> '.join(cycle)}); remove one of these links")
            return []
        positions = {name: position for position, name in enumerate(entries)}
        order: list[str] = []
        ready: list[tuple[int, str]] = []
        while sorter.is_active():
            for name in sorter.get_ready():
                heapq.heappush(ready, (positions[name], name))
            order.append(heapq.heappop(ready)[1])
            sorter.done(order[-1])
        return order


def _size_of(node: yaml.Node, known: dict[int, float]) -> float:
    """About how many bytes it would take with every alias written out. An alias inside itself has no end."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if id(node) not in known:
        known[id(node)] = math.inf
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] = 1 + sum(_size_of(child, known) for child in children)
    return known[id(node)]


def _model_of(values: object) -> type[Settings] | None:
    return kind_named(str(values.get("kind"))) if isinstance(values, dict) else None


def _product_of(kind: str) -> str:
    return model.produces if (model := kind_named(kind)) else ""


def _fits(kind: str, reference: Reference) -> bool:
    return kind in reference.kinds or _product_of(kind) in reference.kinds


def _in_words(error: ErrorDetails, model: type[BaseModel]) -> str:
    kind, given = error["type"], error["input"]
    if kind == "extra_forbidden":
        keys = [info.alias or name for name, info in model.model_fields.items()]
        return f"unknown key; {_choices(str(error['loc'][-1]), keys)}"
    if kind == "missing":
        return "this key is required; add it"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if given is None:
        return "has no value; give one, or remove the key"
    if kind in ("too_short", "string_too_short") and not given:
        return "is empty; fill it in"
    unquoted = kind in ("string_type", "list_type") and not isinstance(given, dict | list)
    return f"{error['msg'].removeprefix('Input ')}, but is {reprlib.repr(given)}" + (
        "; put it in quotes" if unquoted else ""
    )


def _wrong_reference(name: str, reference: Reference, kinds: dict[str, str]) -> str:
    fitting = [other for other, kind in kinds.items() if _fits(kind, reference) and other != name]
    wanted = [kind for kind in kind_names() if _fits(kind, reference)]
    fix = _choices(reference.name, fitting) if fitting else f"add an entry of kind {wanted[0]}"
    if reference.name in kinds:
        return f"{reference.name} is of kind {kinds[reference.name]}, not {' or '.join(wanted)}; {fix}"
    return f"there is no entry {reference.name!r}; {fix}"


def _choices(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"the likely fix is `{close[0]}`" if close else f"choose from: {', '.join(known)}"
