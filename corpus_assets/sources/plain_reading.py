"""The first rows of a file as `json` and Arrow read them, with none of the code that reads sources."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from corpus_assets.sources.format import SourceFile

FIRST_ROWS = 32
READ_BYTES = 1_000_000


class PlainRows(NamedTuple):
    first: list[Any]
    total: int | None  # the number of all rows, where that is quick to find


def read_plainly(path: Path, file: SourceFile) -> PlainRows | None:
    """None for a file that only our own readers can take, such as one with bad rows."""
    content = file.content
    if content.compression or content.encoding != "utf-8":
        return None
    try:
        if content.format == "parquet":
            return _parquet(path, content.columns.text)
        if content.format == "jsonl":
            return _json_lines(path)
    except (ValueError, RecursionError):
        pass
    return None


def _parquet(path: Path, column: str | None) -> PlainRows:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=READ_BYTES) as file:
        readable = column in file.schema_arrow.names and file.metadata.num_rows
        first = next(file.iter_batches(FIRST_ROWS, columns=[column])).to_pylist() if readable else []
        return PlainRows(first, file.metadata.num_rows)


def _json_lines(path: Path) -> PlainRows:
    with open(path, "rb") as stream:
        *lines, rest = stream.read(READ_BYTES).split(b"\n")
        is_whole = not stream.read(1)
    filled = [line for line in ([*lines, rest] if is_whole else lines) if line.removeprefix(b"\xef\xbb\xbf").strip()]
    return PlainRows([json.loads(line) for line in filled[:FIRST_ROWS]], len(filled) if is_whole else None)
