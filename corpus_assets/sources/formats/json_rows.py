"""JSON objects as rows: what JSON Lines and JSON arrays share once each row's bytes are known."""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from corpus_assets.sources.formats.base import MAX_NESTING, Block, Layout, folded, not_utf8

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
            text = text.removeprefix(codecs.BOM_UTF8)  # joined files have one in the middle too
            if not text.strip():
                continue
            row = _parse_leniently(text, block, len(rows))
        # Parsers give up at a depth that depends on the caller's stack, which must not decide what is read.
        if len(text) > 2 * MAX_NESTING and text.count(b"{") + text.count(b"[") > MAX_NESTING and _too_deep(row):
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
            yield Layout(list(names), open_ended=True, bad_rows=bad_rows, first_problem=first_problem)


def columns_of(rows: list[Row], names: Sequence[str]) -> dict[str, Any]:
    keys: set[str] = set().union(*rows)
    columns = {}
    for name in names:
        if "." in name or any(key != name and folded(key) == folded(name) for key in keys):
            columns[name] = [_value_at(row, name) for row in rows]
        else:
            columns[name] = [row.get(name) for row in rows]
    return columns


def _value_at(row: object, name: str) -> Any:
    if not isinstance(row, dict):
        return None
    if name in row:
        return row[name]
    for key, value in row.items():
        if folded(key) == folded(name):
            return value
    for dot in re.finditer(r"\.", name):  # keys may hold dots of their own
        if (found := _value_at(_value_at(row, name[: dot.start()]), name[dot.end() :])) is not None:
            return found
    return None


def _names(row: Row, *, nested: bool) -> Iterator[str]:
    for key, value in row.items():
        yield key
        if nested and isinstance(value, dict):
            yield from (f"{key}.{name}" for name in _names(value, nested=True))


def _too_deep(row: Row) -> bool:
    level: list[Any] = [row]
    for _ in range(MAX_NESTING):
        values = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
        level = [value for value in values if isinstance(value, dict | list)]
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
        hint = "; for UTF-16, set `encoding`" * (b"\0" in text[:4])
        hint += "; its lines end in a bare carriage return, so convert those to line feeds" * (b"}\r{" in text)
        block.problems[position] = f"broken JSON ({error.msg}: character {error.pos + 1} of the row{hint})"
    except ValueError as error:
        block.problems[position] = f"broken JSON ({error})"
    return {}
