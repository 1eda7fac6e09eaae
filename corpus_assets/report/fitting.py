"""Keeps the page small: the assets share some room for their rows, and each fills its part evenly."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape
from itertools import zip_longest
from typing import Any

from corpus_assets.core.markdown import printable
from corpus_assets.report.entry import Entry
from corpus_assets.report.samples.shapes import Example, Group

MARKUP_BYTES, SPAN_BYTES, SIGNAL_BYTES = 130, 13, 700


@dataclass
class ShownRows:
    groups: list[Group] = field(default_factory=list)
    signals: list[dict[str, Any]] = field(default_factory=list)
    is_cut: bool = False


def fitted(entries: list[Entry], room: int) -> dict[str, ShownRows]:
    """Those that need least come first, and leave the rest of their part to the others."""
    wanted = {entry.name: _wanted(entry) for entry in entries}
    shown = {}
    for number, entry in enumerate(sorted(entries, key=lambda each: sum(size for *_, size in wanted[each.name]))):
        left = part = room // (len(entries) - number)
        groups = [Group(group.fate, group.reason, []) for group in _groups(entry)]
        own = shown[entry.name] = ShownRows()
        for place, item, size in wanted[entry.name]:
            if size > left:
                own.is_cut = True
            elif isinstance(item, Example):
                groups[place].examples.append(item)
            else:
                own.signals.append(item)
            left -= size if size <= left else 0
        own.groups, room = [group for group in groups if group.examples], room - part + left
    return shown


def _groups(entry: Entry) -> list[Group]:
    return entry.record.version.samples.groups if entry.record.version else []


def _wanted(entry: Entry) -> list[tuple[int, Example | dict[str, Any], int]]:
    """Each item with the number of its group and its size: every group's first example, the signals, and the rest."""
    numbered = ([(place, each, _size(each)) for each in group.examples] for place, group in enumerate(_groups(entry)))
    first, *later = [[item for item in turn if item] for turn in zip_longest(*numbered)] or [[]]
    signals = [
        (0, each, SIGNAL_BYTES + sum(MARKUP_BYTES + _bytes(row["place"] + row["text"]) for row in each["neighbours"]))
        for each in entry.details.signals
    ]
    return [*first, *signals, *(item for turn in later for item in turn)]


def _size(example: Example) -> int:
    sides = [side for side in (example.row, example.other) if side]
    texts = [example.evidence, *(side.place + side.note + "".join(text for text, _ in side.spans) for side in sides)]
    return sum(MARKUP_BYTES + _bytes(text) for text in texts) + SPAN_BYTES * sum(len(side.spans) for side in sides)


def _bytes(text: str) -> int:
    return len(escape(printable(text)).encode())
