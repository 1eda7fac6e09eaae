"""The keys of a message, a part or a call, read so that none is passed over unnoticed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

from corpus_assets.sources.columns.spellings import LOSS_FLAGS, MEDIA
from corpus_assets.sources.conversations import BadRow
from corpus_assets.sources.formats.base import folded, has_value

_NUMBERS = msgspec.json.Encoder(decimal_format="number")
# `ignore: [content]` means a column. It must not empty every message as well.
_ESSENTIAL = frozenset(("role", "from", "type", "content", "value", "text"))


@dataclass(slots=True)
class Findings:
    """What reading one row brought up, beside its messages."""

    ignore: frozenset[str] = frozenset()
    unread: set[str] = field(default_factory=set)
    tools: list[Any] = field(default_factory=list)
    flagged: bool = False  # the data says of some reply, or of a part of one, that it must not be trained on


class Fields:
    """One object of a row. Whatever has not been taken from it by `close` is recorded as unread."""

    def __init__(self, values: dict[str, Any], path: str, findings: Findings) -> None:
        self.path, self.findings = path, findings
        self.left = {key: value for key, value in values.items() if value is not None}
        if findings.ignore:
            self.left = {key: value for key, value in self.left.items() if not self._ignored(key)}

    def _ignored(self, key: str) -> bool:
        ignore = self.findings.ignore
        return folded(f"{self.path}.{key}") in ignore or (key not in _ESSENTIAL and folded(str(key)) in ignore)

    def take(self, spellings: Iterable[str]) -> tuple[str, Any]:
        """The dotted name and the value of the first of these keys that holds something. Copies of it go too."""
        present = [key for key in spellings if key in self.left]
        if not present:
            return self.path, None
        first = next((key for key in present if self.left[key] != ""), present[0])
        value = self.left[first]
        for key in present:
            if self.left[key] == value:
                del self.left[key]
        return f"{self.path}.{first}", value

    def loss_flag(self, *, of_reply: bool) -> bool:
        """Whether a flag bars this from training. One that asks to train on a user's turn is left unread."""
        barred = False
        for key in [key for key in self.left if key in LOSS_FLAGS]:
            value = self.left[key]
            if of_reply and value not in (0, 1):
                raise BadRow(
                    f"`{self.path}` has the {key} {value!r}, and a loss mask can only hold the numbers 0 and 1 "
                    f"(`ignore: [{key}]` trains on it in full)"
                )
            if of_reply or value == LOSS_FLAGS[key]:
                barred |= self.left.pop(key) == LOSS_FLAGS[key]
        self.findings.flagged |= barred and of_reply
        return barred and of_reply

    def unread_keys(self) -> list[str]:
        return [key for key, value in self.left.items() if has_value(value)]

    def close(self) -> None:
        for key in self.unread_keys():
            if key in MEDIA:
                raise media_error(f"{self.path}.{key}")
            self.findings.unread.add(f"{self.path}.{key}")


def media_error(name: str) -> BadRow:
    return BadRow(
        f"the conversation has `{name}`, and only text can be tokenized "
        f"(if it makes sense without them, add `ignore: [{name}]`)"
    )


def as_text(value: object, name: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, int | float | Decimal):
        return "" if is_gap(value) else _NUMBERS.encode(value).decode()
    raise BadRow(f"`{name}` is of type {type(value).__name__}, not text")


def is_gap(value: object) -> bool:
    """Data frames hold a missing value as NaN."""
    return isinstance(value, float) and not math.isfinite(value)


def decoded(value: object, name: str) -> Any:
    """A value that may be given as a string of JSON. None for an empty cell."""
    if is_gap(value) or (isinstance(value, str) and not value.strip()):
        return None
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRow(f"`{name}` is a string that does not hold JSON ({error})") from error


def decoded_if_json(value: object) -> Any:
    """The list or object that a string spells, else the value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError):
            return value
    return value
