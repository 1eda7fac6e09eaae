"""What Parquet and Arrow files share: nested columns, and columns as Python values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import offsets_of, to_numpy
from corpus_assets.sources.formats.base import Block


def dotted_names(fields: Iterable[pa.Field]) -> Iterator[str]:
    for field in fields:
        yield field.name
        if pa.types.is_struct(field.type):
            yield from (f"{field.name}.{name}" for name in dotted_names(field.type))


def block_of(batch: pa.RecordBatch, names: Sequence[str]) -> Block:
    columns = dict(_columns(batch.schema.names, batch.columns, names, ""))
    return Block(len(batch), {name: columns[name] for name in names})


def _columns(
    names: Iterable[str], columns: Iterable[pa.Array], wanted: Sequence[str], prefix: str
) -> Iterator[tuple[str, pa.Array]]:
    for name, column in zip(names, columns, strict=True):
        yield prefix + name, column
        inner = f"{prefix}{name}."
        if pa.types.is_struct(column.type) and any(each.startswith(inner) for each in wanted):
            yield from _columns((field.name for field in column.type), column.flatten(), wanted, inner)


def python_values(column: pa.Array) -> list[Any]:
    """A column at a time, which is several times faster than Arrow's value at a time.

    Arrow gives every object each key that any row has, as null. Those were never in the data, and are left out.
    """
    kind = column.type
    if pa.types.is_dictionary(kind):
        return python_values(column.dictionary_decode())
    if isinstance(kind, pa.JsonType):  # how `datasets` stores objects whose keys or types vary
        return [None if text is None else msgspec.json.decode(text) for text in column.storage.to_pylist()]
    if pa.types.is_struct(kind) and kind.num_fields:
        keys, children = [field.name for field in kind], column.flatten()
        rows = zip(*map(python_values, children), strict=True)
        values: list[Any] = [
            {key: value for key, value in zip(keys, row, strict=True) if value is not None} for row in rows
        ]
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        items, lengths = python_values(column.flatten()), pc.list_value_length(column)
        offsets = offsets_of([length or 0 for length in lengths.to_pylist()])
        values = [items[start:stop] for start, stop in pairwise(offsets.tolist())]
    elif pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind):
        return [None if value is None else value.decode() for value in column.to_pylist()]
    else:
        return list(column.to_pylist(maps_as_pydicts="lossy" if pa.types.is_map(kind) else None))
    if column.null_count:
        return [value if valid else None for value, valid in zip(values, to_numpy(column.is_valid()), strict=True)]
    return values
