"""JSON Lines, cut by byte range. A line belongs to the range in which it starts."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.base import END, MAX_NESTING, Block, Layout, Range, Wanted
from corpus_assets.sources.formats.json_rows import Row, fill_columns, layouts_of, parse_rows, too_deep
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


def read(source: Input, start: int, stop: int, wanted: Wanted) -> Iterator[Block]:
    for data in _chunks(source, start, stop, size=base.BLOCK_BYTES):
        rows, block = _parse_lines(data)
        fill_columns(block, rows, wanted)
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


def _parse_lines(data: bytes) -> tuple[list[Row], Block]:
    # This is several times faster than `split`, which looks at one byte at a time.
    lines = io.BytesIO(data).readlines()
    with suppress(ValueError, RecursionError):  # Nearly every block has no blank or bad line to account for.
        rows: list[Row] = list(map(msgspec.json.Decoder(dict).decode, lines))
        if not too_deep([row for row, line in zip(rows, lines, strict=True) if len(line) > 2 * MAX_NESTING]):
            return rows, Block(len(rows), {}, np.arange(len(rows)), len(rows))
    rows, block = parse_rows(line.removesuffix(b"\n") for line in lines)
    block.line_count = len(lines)
    return rows, block
