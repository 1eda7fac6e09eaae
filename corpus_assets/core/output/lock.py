"""The folder beside a recipe that holds what a build chose and a recipe cannot say: vocabularies and hub commits.

A choice is found by its settings, and by the names or else the settings of its inputs. So it survives the renaming of
an entry, and also a new `validation` on a source.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from corpus_assets.core.atomic import replacing
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import json_bytes
from corpus_assets.core.settings import Recipe

LOCK_SUFFIX = ".lock"
LOCK_FORMAT = 1
INDEX = "lock.json"


@dataclass(frozen=True)
class Choice:
    """What a built asset embodies. Where it has a file, `value` holds that file's `sha256`."""

    value: dict[str, Any]
    file: Path | None = None


class _Input(msgspec.Struct):
    name: str
    settings_hash: str


class _Locked(msgspec.Struct):
    entry: str
    kind: str
    settings: dict[str, Any]
    inputs: list[_Input]
    value: dict[str, Any]


class _Index(msgspec.Struct):
    format_version: int
    entries: list[_Locked]


class Lock:
    def __init__(self, recipe: Recipe) -> None:
        self.folder = recipe.path.with_suffix(LOCK_SUFFIX)
        self._recipe = recipe

    def value(self, name: str) -> dict[str, Any] | None:
        """What is locked for this entry as the recipe has it now."""
        found = self._match(self._read(), self._described(name, {}))
        return found.value if found else None

    def file(self, sha256: str) -> bytes | None:
        """None if it is missing or damaged."""
        path = self._path(sha256)
        content = path.read_bytes() if path.is_file() else b""
        # Git may change line ends when it checks a file out.
        spellings = (content, content.replace(b"\r\n", b"\n"))
        return next((each for each in spellings if hashlib.sha256(each).hexdigest() == sha256), None)

    def record(self, name: str, choice: Choice) -> None:
        """Write nothing where only names have changed."""
        entries, new = self._read(), self._described(name, choice.value)
        if choice.file and self.file(choice.value["sha256"]) is None:
            with replacing(self._path(choice.value["sha256"]), durable=True) as file:
                file.write(choice.file.read_bytes())
        old = self._match(entries, new)
        if old and old.value == new.value and _input_hashes(old) == _input_hashes(new):
            return
        kept = [entry for entry in entries if entry is not old and entry.entry != name]
        with replacing(self.folder / INDEX, durable=True) as file:
            file.write(json_bytes(_Index(LOCK_FORMAT, sorted([*kept, new], key=lambda entry: entry.entry))))
        for sha256 in _file_hashes(entries) - _file_hashes([*kept, new]):
            self._path(sha256).unlink(missing_ok=True)

    def _path(self, sha256: str) -> Path:
        # The hash may come from an edited file, so it must not be used as a path.
        return self.folder / f"{cache_key(sha256)[:12]}.json"

    def _read(self) -> list[_Locked]:
        path = self.folder / INDEX
        try:
            index = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Index)
        except FileNotFoundError:
            return []
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise CorpusError(
                f"{path} cannot be read ({error}). Restore it from version control, or settle its merge conflict. "
                "If you remove it, the next build locks what the output holds."
            ) from error
        if index.format_version > LOCK_FORMAT:
            raise CorpusError(f"{path} is from a newer corpus-assets. Upgrade to use it.")
        return index.entries

    def _described(self, name: str, value: dict[str, Any]) -> _Locked:
        settings = self._recipe.assets[name]
        fields = {key: each for key, each in settings.as_json().items() if key in settings.locked_fields}
        references = list(settings.references_in(fields))
        for reference in references:
            fields.pop(reference.field, None)
        inputs = [_Input(reference.name, self._settings_hash(reference.name)) for reference in references]
        return _Locked(name, settings.kind, fields, inputs, value)

    def _settings_hash(self, name: str) -> str:
        """It holds no entry's name, and no default, as a later release may add one."""
        settings = self._recipe.assets[name]
        fields = settings.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        references = list(settings.references_in(fields))
        for reference in references:
            fields.pop(reference.field, None)
        return cache_key(fields, [(each.field, self._settings_hash(each.name)) for each in references])[:16]

    def _match(self, entries: list[_Locked], wanted: _Locked) -> _Locked | None:
        """The entry's own, or else that of an entry which has left the recipe, as one that was renamed has."""
        own = [entry for entry in entries if entry.entry == wanted.entry]
        orphans = [entry for entry in entries if entry.entry not in self._recipe.assets]
        return next((entry for entry in own or orphans if _fits(entry, wanted)), None)


def _fits(locked: _Locked, wanted: _Locked) -> bool:
    if (locked.kind, locked.settings, len(locked.inputs)) != (wanted.kind, wanted.settings, len(wanted.inputs)):
        return False
    pairs = zip(locked.inputs, wanted.inputs, strict=True)
    return all(then.name == now.name or then.settings_hash == now.settings_hash for then, now in pairs)


def _input_hashes(locked: _Locked) -> list[str]:
    return [each.settings_hash for each in locked.inputs]


def _file_hashes(entries: list[_Locked]) -> set[str]:
    return {entry.value["sha256"] for entry in entries if "sha256" in entry.value}
