"""Text and Markdown files: one document each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.base import END, Block, Layout, Range, not_utf8
from corpus_assets.sources.formats.streams import Input


def layouts(source: Input) -> Iterator[Layout]:
    yield Layout(["text"])


def ranges(source: Input) -> list[Range]:
    return [(0, END)]


def read(source: Input, start: int, stop: int, names: Sequence[str], *, nested: bool) -> Iterator[Block]:
    data = bytearray()
    with source.open_utf8() as stream:
        while more := stream.read(base.BLOCK_BYTES):
            data += more
            if len(data) > base.MAX_ROW_BYTES:
                raise CorpusError(
                    f"{source.file.name} is one document of over {base.MAX_ROW_BYTES:,} bytes, the limit for one row. "
                    "Cut it into several files, or give its documents as JSON Lines."
                )
    try:
        yield Block(1, {"text": [data.decode().removeprefix("\ufeff").replace("\r\n", "\n")]})
    except UnicodeDecodeError as error:
        line = np.array([data.count(b"\n", 0, error.start)])
        yield Block(1, {"text": [None]}, line, problems={0: not_utf8(error)})
