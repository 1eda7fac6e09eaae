"""JSON Lines, cut by byte range. A line belongs to the range in which it starts."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from corpus_assets.core.arrays import strings
from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.formats.base import BLOCK_BYTES, MAX_ROW_BYTES, PIECE_BYTES, WHOLE, Block, Input

ARROW_WORTHY_BYTES = 32_000
SURVEY_BYTES = 64_000
SURVEY_LINES = 1000


def column_names(source: Input) -> Iterator[list[str]]:
    names: dict[str, None] = {}
    problem, lines_before = None, 0
    for data in _chunks(source, *WHOLE, size=SURVEY_BYTES):
        rows, block = _parse_lines(data)
        for row in rows:
            names.update(dict.fromkeys(row))
        if len(block.problems) < block.size:
            yield list(names)
        elif block.size and block.lines is not None:
            problem = problem or f"line {lines_before + block.lines[0] + 1}: {block.problems[0]}"
        lines_before += block.line_count
        if problem and not names and lines_before > SURVEY_LINES:
            break
    if problem and not names:
        raise CorpusError(f"{source.file.name} {problem}. No line of it reads as JSON Lines: one object a line.")


def ranges(source: Input) -> list[tuple[int, int]]:
    size = source.file.bytes
    count = max(1, round(size / PIECE_BYTES))
    return list(pairwise(size * part // count for part in range(count + 1))) if source.seekable else [WHOLE]


def read(source: Input, start: int, stop: int, names: Sequence[str], *, nested: bool) -> Iterator[Block]:
    for data in _chunks(source, start, stop, size=BLOCK_BYTES):
        block = None if nested or len(data) < ARROW_WORTHY_BYTES else _parse_with_arrow(data, names)
        if block is None:
            rows, block = _parse_lines(data)
            block.columns = {name: [row.get(name) for row in rows] for name in names}
        yield block


def _chunks(source: Input, start: int, stop: int, *, size: int) -> Iterator[bytes]:
    """Whole lines, about `size` bytes at a time."""
    with source.open_utf8() as stream:
        position = start
        if start:
            stream.seek(start - 1)
            position += len(stream.readline(stop - start + 1)) - 1
        while (stop < 0 or position < stop) and (data := stream.read(size if stop < 0 else min(size, stop - position))):
            if not data.endswith(b"\n"):
                data += stream.readline(MAX_ROW_BYTES)
            if len(data) - data.rfind(b"\n", 0, -1) > MAX_ROW_BYTES:
                raise CorpusError(
                    f"{source.file.name} has a line of over {MAX_ROW_BYTES:,} bytes, near byte {position:,}. "
                    "That is the limit for one row: cut it into several."
                )
            position += len(data)
            yield data


def _parse_with_arrow(data: bytes, names: Sequence[str]) -> Block | None:
    """Half again as fast as parsing line by line, but only for lines that are all in order; else None."""
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(raw[:-1] == ord("\n"))
    last = raw[ends - 1 - (raw[ends - 1] == ord("\r"))]
    # Arrow's rows need not be lines. They are when every line break lies between two objects and the counts agree.
    if np.any(last != ord("}")) or np.any(raw[ends + 1] != ord("{")) or raw[0] != ord("{"):
        return None
    try:
        if not data.isascii():
            strings([data]).validate(full=True)
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema([(name, pa.large_string()) for name in names]),
                unexpected_field_behavior="ignore",
            ),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    size = len(ends) + 1
    if len(table) != size:
        return None
    return Block(size, {name: table[name].combine_chunks() for name in names}, np.arange(size), size)


def _parse_lines(data: bytes) -> tuple[list[dict[str, Any]], Block]:
    lines = data.removesuffix(b"\n").split(b"\n")
    block = Block(0, {}, line_count=len(lines))
    rows: list[dict[str, Any]] = []
    numbers = []
    decode = msgspec.json.Decoder(dict).decode
    for number, line in enumerate(lines):
        try:
            row = decode(line)
        except (ValueError, RecursionError):
            line = line.removeprefix(codecs.BOM_UTF8)  # joined files have one in the middle too
            if not line.strip():
                continue
            row = _parse_leniently(line, block, len(rows))
        rows.append(row)
        numbers.append(number)
    block.size, block.lines = len(rows), np.array(numbers, np.int64)
    return rows, block


def _parse_leniently(line: bytes, block: Block, position: int) -> dict[str, Any]:
    """Python writes NaN and halves of surrogate pairs, which a strict parser refuses."""
    try:
        row = json.loads(line.decode())
        if not isinstance(row, dict):
            block.problems[position] = "the line is not a JSON object"
            return {}
        mended, halves = re.subn("[\ud800-\udfff]", "\ufffd", json.dumps(row, ensure_ascii=False))
        block.repaired += bool(halves)
        return dict(json.loads(mended, parse_constant=lambda _: None))
    except UnicodeDecodeError as error:
        block.problems[position] = f"byte {error.start + 1} is not UTF-8 (for another encoding, set `encoding`)"
    except (ValueError, RecursionError) as error:
        detail = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else str(error)
        block.problems[position] = f"broken JSON ({detail})"
    return {}
