"""Text and Markdown files: one document each, or several where a separator cuts them apart."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.base import END, Block, Layout, Range, Wanted, not_utf8
from corpus_assets.sources.formats.streams import Input


def layouts(source: Input) -> Iterator[Layout]:
    yield Layout(["text"])


def ranges(source: Input) -> list[Range]:
    if not source.separator or not source.seekable or source.file.bytes < 1.5 * base.PIECE_BYTES:
        return [(0, END)]
    *first, (last, _) = base.ranges_of_sizes(map(len, _chunks(source, 0, END)))
    return [*first, (last, END)]


def read(source: Input, start: int, stop: int, wanted: Wanted) -> Iterator[Block]:
    for data in _chunks(source, start, stop):
        texts: list[str | None] = []
        lines, problems, line = [], {}, 0
        for document in _pattern(source.separator).split(data) if source.separator else [data]:
            try:
                text = document.decode().removeprefix("\ufeff").replace("\r\n", "\n")
                # The line breaks around a separator belong to it, and what is blank between two is no row.
                if not source.separator or (text := text.strip("\n")).strip():
                    texts.append(text)
                    lines.append(line)
            except UnicodeDecodeError as error:
                problems[len(texts)] = not_utf8(error)
                texts.append(None)
                lines.append(line + document.count(b"\n", 0, error.start))
            if source.separator:
                line += document.count(b"\n") + source.separator.count("\n")
        line_count = data.count(b"\n") if source.separator else 0
        yield Block(len(texts), {"text": texts}, np.array(lines, np.int64), line_count, problems)


def _pattern(separator: str) -> re.Pattern[bytes]:
    return re.compile(rb"\r?\n".join(map(re.escape, separator.encode().split(b"\n"))))


def _chunks(source: Input, start: int, stop: int) -> Iterator[bytes]:
    """Whole documents. Every chunk but a file's last ends with a separator."""
    with source.open_utf8(start) as stream:
        position, data = start, b""
        while True:
            # The size doubles, so that a long document is searched only a few times.
            size = max(base.BLOCK_BYTES, len(data))
            more = stream.read(size if stop == END else min(size, stop - position - len(data)))
            if not more:
                yield data
                return
            data += more
            ends = [match.end() for match in _pattern(source.separator).finditer(data)] if source.separator else []
            if ends:
                yield data[: ends[-1]]
                position, data = position + ends[-1], data[ends[-1] :]
            if len(data) > base.MAX_ROW_BYTES:
                raise CorpusError(
                    f"{source.file.name} {'has a' if source.separator else 'is one'} document of over "
                    f"{base.MAX_ROW_BYTES:,} bytes, the limit for one row. Set `separator` to what stands between its "
                    "documents, cut it into several files, or give its documents as JSON Lines."
                )
