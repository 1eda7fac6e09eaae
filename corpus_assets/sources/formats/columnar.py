"""What Parquet and Arrow files share: nested columns, and columns as Python values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, offsets_of, strings, to_numpy
from corpus_assets.sources.formats.base import EMPTY_TEXTS, Block, Wanted, has_value


def dotted_names(fields: Iterable[pa.Field]) -> Iterator[str]:
    for field in fields:
        yield field.name
        if pa.types.is_struct(field.type):
            yield from (f"{field.name}.{name}" for name in dotted_names(field.type))


def block_of(batch: pa.RecordBatch, wanted: Wanted) -> Block:
    block = Block(len(batch), {})
    _sort_into(block, zip(batch.schema.names, batch.columns, strict=True), wanted)
    return block


def _sort_into(block: Block, columns: Iterable[tuple[str, pa.Array]], wanted: Wanted) -> None:
    for name, column in columns:
        if wanted.returns(name):
            block.columns[name] = column
        if pa.types.is_struct(column.type) and wanted.looks_inside(name):
            inner = zip((f"{name}.{field.name}" for field in column.type), column.flatten(), strict=True)
            inside = wanted if wanted.counts(name) else replace(wanted, count_others=False)
            # A column that has that very name comes before a field.
            _sort_into(block, [pair for pair in inner if pair[0] not in block.columns], inside)
        elif wanted.counts(name) and (count := int(np.count_nonzero(have_values(column)))):
            block.others[name] += count


def have_values(column: pa.Array | list[Any]) -> Array:
    """`has_value` of each row."""
    if isinstance(column, list):
        return np.fromiter(map(has_value, column), bool, len(column))
    kind = column.type
    if pa.types.is_dictionary(kind):
        return have_values(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return have_values(column.storage)
    if pa.types.is_struct(kind):
        return np.any([np.zeros(len(column), bool), *map(have_values, column.flatten())], axis=0)
    absent = pc.is_null(column, nan_is_null=True)
    if is_text_or_bytes(kind):
        data = column.cast(pa.large_binary())
        data.validate(full=True)  # Nothing else checks the offsets that an Arrow file gives.
        absent = pc.or_(absent, pc.is_in(data, strings(EMPTY_TEXTS).cast(pa.large_binary())))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        return ~to_numpy(absent) & (np.diff(to_numpy(column.offsets)) > 0)
    return ~to_numpy(absent)


def is_text_or_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def python_values(column: pa.Array) -> list[Any]:
    """A column at a time, which is several times faster than Arrow's value at a time.

    Arrow gives every object each key that any row has, as null. Those were never in the data, and are left out.
    """
    kind = column.type
    if pa.types.is_dictionary(kind):
        return python_values(column.dictionary_decode())
    if isinstance(kind, pa.JsonType):  # `datasets` uses this type for objects whose keys or types vary.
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
