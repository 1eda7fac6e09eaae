"""JSON Lines, cut by byte range. A line belongs to the range in which it starts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.json

from corpus_assets.core.arrays import strings
from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.base import END, Block, Layout, Range
from corpus_assets.sources.formats.json_rows import Row, columns_of, layouts_of, parse_rows
from corpus_assets.sources.formats.streams import Input

USUAL_RATIO = 3  # of text's size to its compressed size


def layouts(source: Input) -> Iterator[Layout]:
    return layouts_of(_parse_lines(data) for data in _chunks(source, 0, END, size=base.SURVEY_BYTES))


def ranges(source: Input) -> list[Range]:
    size = source.file.bytes
    if source.seekable:
        return base.even_ranges(size, max(1, round(size / base.PIECE_BYTES)))
    # Only reading it all would tell the true size. If the guess is wrong, the pieces are merely uneven.
    count = base.skipping_pieces(size * USUAL_RATIO) if source.compression in ("gzip", "zstd") else 1
    *first, (last, _) = base.even_ranges(size * USUAL_RATIO, count)
    return [*first, (last, END)]


def read(source: Input, start: int, stop: int, names: Sequence[str], *, nested: bool) -> Iterator[Block]:
    flat = not nested and not any("." in name for name in names)
    for data in _chunks(source, start, stop, size=base.BLOCK_BYTES):
        block = _parse_with_arrow(data, names) if flat and len(data) >= base.ARROW_WORTHY_BYTES else None
        if block is None:
            rows, block = _parse_lines(data)
            block.columns = columns_of(rows, names)
        yield block


def _chunks(source: Input, start: int, stop: int, *, size: int) -> Iterator[bytes]:
    """Whole lines, about `size` bytes at a time."""
    with source.open_utf8(max(0, start - 1)) as stream:
        position = start
        if start:
            position += len(stream.readline(base.MAX_ROW_BYTES if stop == END else stop - start + 1)) - 1
        while (stop == END or position < stop) and (
            data := stream.read(size if stop == END else min(size, stop - position))
        ):
            if not data.endswith(b"\n"):
                data += stream.readline(base.MAX_ROW_BYTES)
            last_line = data.rfind(b"\n", 0, -1) + 1
            base.require_row_within_limit(source, len(data) - last_line, position + last_line)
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
    # A null may be a name that its row spells in another case.
    if len(table) != size or any(column.null_count for column in table.columns):
        return None
    return Block(size, {name: _one_array(table[name]) for name in names}, np.arange(size), size)


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which copies even one


def _parse_lines(data: bytes) -> tuple[list[Row], Block]:
    lines = data.removesuffix(b"\n").split(b"\n")
    rows, block = parse_rows(lines)
    block.line_count = len(lines)
    return rows, block
