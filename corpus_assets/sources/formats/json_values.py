"""JSON whose rows are not lines: one array of objects, or indented objects one after another.

Rows are found by counting brackets outside strings, so a file of any size streams. Every range
starts at the `[` or `,` before a row of an array, or where an object has ended.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from corpus_assets.core import arrays
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.base import END, Block, Layout, Range, Wanted
from corpus_assets.sources.formats.json_rows import Row, fill_columns, layouts_of, parse_rows
from corpus_assets.sources.formats.streams import Input

_SPACE = b" \t\r\n"
_ARRAY_OF_OBJECTS = re.compile(rb"\[\s*[{\]]")


@dataclass(frozen=True)
class _Chunk:
    data: bytes
    starts: Array  # of each row in `data`
    stops: Array


def holds_lines(source: Input) -> bool:
    """Whether a file is JSON Lines. Many named .json are, and some named .jsonl are not."""
    with source.open_utf8() as stream:
        head = stream.read(base.SURVEY_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    line, ended, rest = head.partition(b"\n")
    # No row can end in one of these.
    if line.startswith(b"{") and ended and line.rstrip(_SPACE).endswith((b",", b"[", b"{")):
        return rest.lstrip(b"\r\n").startswith(b"{")
    return not _ARRAY_OF_OBJECTS.match(head)


def layouts(source: Input) -> Iterator[Layout]:
    return layouts_of(map(_parse, _chunks(source, 0, END, size=base.SURVEY_BYTES)))


def ranges(source: Input) -> list[Range]:
    if not source.seekable or source.file.bytes < 1.5 * base.PIECE_BYTES:
        return [(0, END)]
    return base.ranges_of_sizes(len(chunk.data) for chunk in _chunks(source, 0, END, size=base.BLOCK_BYTES))


def read(source: Input, start: int, stop: int, wanted: Wanted) -> Iterator[Block]:
    for chunk in _chunks(source, start, stop, size=base.BLOCK_BYTES):
        rows, block = _parse(chunk)
        fill_columns(block, rows, wanted)
        yield block


def _parse(chunk: _Chunk) -> tuple[list[Row], Block]:
    spans = zip(chunk.starts.tolist(), chunk.stops.tolist(), strict=True)
    texts = [chunk.data[start:stop].lstrip(_SPACE) for start, stop in spans]
    rows, block = parse_rows(texts)
    breaks = np.flatnonzero(np.frombuffer(chunk.data, np.uint8) == ord("\n"))
    block.lines = np.searchsorted(breaks, chunk.stops - np.array([len(text) for text in texts], np.int64))[block.lines]
    block.line_count = len(breaks)
    return rows, block


def _chunks(source: Input, start: int, stop: int, *, size: int) -> Iterator[_Chunk]:
    """Whole rows, about `size` bytes at a time. The chunks' data add up to the range."""
    with source.open_utf8(start) as stream:
        position, data, closed = start, b"", False
        while True:
            wanted = max(size, len(data))  # The size doubles, so that a long row is searched only a few times.
            more = stream.read(wanted if stop == END else min(wanted, stop - position - len(data)))
            data += more
            if not position and data.startswith(codecs.BOM_UTF8):
                data = b"   " + data[3:]
            if closed and data.strip(_SPACE):
                raise CorpusError(
                    f"{source.file.name} goes on after its array has closed, past byte {position:,}. "
                    "Give one array of objects, or one object on each line."
                )
            # A range that was cut from an array ends just before a comma.
            chunk, closes = _whole_rows(data + b"," if not more and stop != END and _in_array(data) else data)
            closed |= closes
            if chunk.data:
                yield chunk
            position, data = position + len(chunk.data), data[len(chunk.data) :]
            base.require_row_within_limit(source, len(data), position)
            if not more:
                break
    if data.strip(_SPACE):
        raise CorpusError(
            f"{source.file.name} is cut short, or leaves a quote or a bracket open: nothing ends the row that "
            f"starts at byte {position:,}. Mend it, or copy or download it again."
        )


def _in_array(data: bytes) -> bool:
    return data.lstrip(_SPACE)[:1] in (b"[", b",")


def _whole_rows(data: bytes) -> tuple[_Chunk, bool]:
    """The rows that end within `data`, and whether their array closes there."""
    positions, marks = _marks(data)
    steps = ((marks | 32) == ord("{")).astype(np.int64) - ((marks | 32) == ord("}"))  # `| 32` makes [ ] into { }.
    if not _in_array(data):
        stops = positions[(np.cumsum(steps) == 0) & (steps < 0)] + 1
        return _Chunk(data[: stops.max(initial=0)], np.concatenate([[0], stops])[:-1], stops), False
    steps[0] = 1  # A leading comma stands for the array's own bracket.
    depth = np.cumsum(steps)
    closing = np.flatnonzero(depth == 0)[:1]
    commas = np.flatnonzero((marks == ord(",")) & (depth == 1) & (steps == 0))
    bounds = positions[np.concatenate([[0], commas[commas < closing.min(initial=len(marks))], closing])]
    end = bounds[-1] + len(closing) if len(bounds) > 1 else 0
    return _Chunk(data[:end], bounds[:-1] + 1, bounds[1:]), bool(len(closing))


def _marks(data: bytes) -> tuple[Array, Array]:
    """Where the brackets and commas outside strings are, and which each is."""
    raw = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(raw == ord('"'))
    escaped = (raw[quotes - 1] == ord("\\")) & (quotes > 0)
    # Backslashes escape each other in pairs, so only an odd run of them escapes a quote.
    for index in np.flatnonzero(escaped & (raw[np.maximum(quotes - 2, 0)] == ord("\\"))).tolist():
        run = data[quotes[index - 1] if index else 0 : quotes[index]]
        escaped[index] = (len(run) - len(run.rstrip(b"\\"))) % 2
    edges = np.concatenate([[0], quotes[~escaped], [len(raw)]])
    starts, sizes = edges[:-1:2], np.diff(edges)[::2]
    outside = arrays.ranges(starts, sizes)
    found = raw[outside]
    is_mark = ((found | 32) == ord("{")) | ((found | 32) == ord("}")) | (found == ord(","))
    return outside[is_mark], found[is_mark]
