"""JSON objects as rows: what JSON Lines and JSON arrays share once each row's bytes are known."""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from corpus_assets.sources.formats.base import MAX_NESTING, Block, Layout, Wanted, folded, has_value, not_utf8

Row = dict[str, Any]
MAX_NAMES = 1000  # objects keyed by id would otherwise give nested names without end
TOO_DEEP = f"the row is nested more than {MAX_NESTING} levels deep, which is the limit"


def parse_rows(texts: Iterable[bytes]) -> tuple[list[Row], Block]:
    """The rows, empty where bad, and a block without columns. Its `lines` count the texts, blank ones too."""
    block = Block(0, {})
    rows: list[Row] = []
    numbers = []
    decode = msgspec.json.Decoder(dict).decode
    for number, text in enumerate(texts):
        try:
            row = decode(text)
        except (ValueError, RecursionError):
            # Files that were concatenated have a byte order mark in the middle too.
            text = text.removeprefix(codecs.BOM_UTF8)
            if not text.strip():
                continue
            row = _parse_leniently(text, block, len(rows))
        # Parsers give up at a depth that depends on the caller's stack, which must not decide what is read.
        if len(text) > 2 * MAX_NESTING and text.count(b"{") + text.count(b"[") > MAX_NESTING and too_deep([row]):
            block.problems[len(rows)], row = TOO_DEEP, {}
        rows.append(row)
        numbers.append(number)
    block.size, block.lines = len(rows), np.array(numbers, np.int64)
    return rows, block


def layouts_of(parsed: Iterable[tuple[list[Row], Block]]) -> Iterator[Layout]:
    names: dict[str, None] = {}
    known: set[str] = set()
    bad_rows, first_problem, lines_before = 0, "", 0
    for rows, block in parsed:
        for row in rows:
            own = list(_names(row, nested=len(names) < MAX_NAMES))
            if any(name not in names for name in own):
                # `Text` is another spelling of `text`, unless one row has both.
                uses = Counter(map(folded, own))
                names.update({name: None for name in own if folded(name) not in known or uses[folded(name)] > 1})
                known.update(uses)
        if block.problems and block.lines is not None and not first_problem:
            first = min(block.problems)
            first_problem = f"line {lines_before + block.lines[first] + 1}: {block.problems[first]}"
        bad_rows += len(block.problems)
        lines_before += block.line_count
        if block.size:
            yield Layout(list(names), bad_rows=bad_rows, first_problem=first_problem)


def fill_columns(block: Block, rows: list[Row], wanted: Wanted, prefix: str = "") -> None:
    """Give the block the wanted columns of these rows, and count the values in the others."""
    keys = dict.fromkeys(chain.from_iterable(rows))
    for key in keys:
        if wanted.returns(name := prefix + key):
            values = [row.get(key) for row in rows]
            if name in block.columns:  # A key that has that very name comes before a field.
                values = [new if old is None else old for old, new in zip(block.columns[name], values, strict=True)]
            block.columns[name] = values
    opened = {key for key in keys if wanted.looks_inside(prefix + key)}
    if counted := {key for key in keys if wanted.counts(prefix + key)}:
        block.others.update(
            prefix + key
            for row in rows
            for key, value in row.items()
            if key in counted and has_value(value) and not (key in opened and type(value) is dict)
        )
    for key in sorted(opened):
        objects = [value if type(value := row.get(key)) is dict else {} for row in rows]
        fill_columns(block, objects, replace(wanted, count_others=key in counted), f"{prefix}{key}.")


def _names(row: Row, *, nested: bool) -> Iterator[str]:
    for key, value in row.items():
        yield key
        if nested and isinstance(value, dict):
            yield from (f"{key}.{name}" for name in _names(value, nested=True))


def too_deep(rows: list[Row]) -> bool:
    level: list[Any] = rows
    for _ in range(MAX_NESTING):
        level = [
            value
            for outer in level
            for value in (outer.values() if type(outer) is dict else outer)
            if type(value) is dict or type(value) is list
        ]
        if not level:
            return False
    return True


def _parse_leniently(text: bytes, block: Block, position: int) -> Row:
    """Python writes NaN and halves of surrogate pairs, which a strict parser refuses."""
    try:
        row = json.loads(text.decode())
        if not isinstance(row, dict):
            block.problems[position] = "the row is not a JSON object"
            return {}
        mended, halves = re.subn("[\ud800-\udfff]", "\ufffd", json.dumps(row, ensure_ascii=False))
        block.repaired += bool(halves)
        return dict(json.loads(mended, parse_constant=lambda _: None))
    except UnicodeDecodeError as error:
        block.problems[position] = not_utf8(error)
    except RecursionError:
        block.problems[position] = TOO_DEEP
    except json.JSONDecodeError as error:
        hint = "; for UTF-16, set `encoding`" if b"\0" in text[:4] else ""
        if b"}\r{" in text:
            hint += "; its lines end in a bare carriage return, so convert those to line feeds"
        block.problems[position] = f"broken JSON ({error.msg}: character {error.pos + 1} of the row{hint})"
    except ValueError as error:
        block.problems[position] = f"broken JSON ({error})"
    return {}
