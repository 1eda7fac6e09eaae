"""A Parquet file as frames, each of which reads a column when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import to_numpy
from corpus_assets.core.digests import stamp
from corpus_assets.core.tables.frame import Frame


def parquet_parts(path: Path, most_rows: int) -> Iterator[tuple[Callable[[], Frame], int]]:
    """For each row group, or part of a larger one, a function that reads it and the number of its rows."""
    version, first = stamp(path), 0
    metadata, _ = _footer(path, version)
    for group in range(metadata.num_row_groups):
        size = metadata.row_group(group).num_rows
        for start in range(0, size, most_rows):
            rows = range(start, min(size, start + most_rows))
            yield partial(_read, path, version, group, rows, first), len(rows)
        first += size


@lru_cache(maxsize=16)
def _footer(path: Path, _version: str) -> tuple[pq.FileMetaData, pa.Schema]:
    """It grows with the file, and every partition needs it."""
    with pq.ParquetFile(path) as file:
        return file.metadata, file.schema_arrow


def _read(path: Path, version: str, group: int, rows: range, first: int) -> Frame:
    """Text is read as dictionaries, and numbers without nulls as NumPy's."""
    metadata, schema = _footer(path, version)
    texts = [field.name for field in schema if field.type == pa.string()]

    def column(name: str) -> Any:
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=texts) as file:
            values = file.read_row_group(group, [name], use_threads=False)[0][rows.start : rows.stop]
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        is_plain = pa.types.is_primitive(values.type) and not values.null_count
        return to_numpy(values) if is_plain else values

    numbers = {"number": partial(np.arange, first + rows.start, first + rows.stop)}
    return Frame({name: partial(column, name) for name in schema.names} | numbers, len(rows))
