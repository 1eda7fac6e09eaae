"""Rows' other columns as Arrow data. Files, and even the rows of one, may disagree about a column's type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa

from corpus_assets.sources.formats.columnar import python_values

Column: TypeAlias = pa.Array | list[Any]
_MISFITS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, TypeError)


def as_values(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    try:
        return python_values(column)
    except UnicodeDecodeError:  # The column holds bytes that are no text.
        return list(column.to_pylist())


def as_arrow(column: Column) -> pa.Array:
    """Values that have no type in common become text."""
    if not isinstance(column, list):
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    try:
        array = pa.array(column)
    except _MISFITS:
        return _as_json(column)
    return _as_json(column) if "struct<>" in str(array.type) else array  # Parquet cannot store an object with no keys


def _as_json(values: list[Any]) -> pa.Array:
    spelled = [each if isinstance(each, str | None) else msgspec.json.encode(each).decode() for each in values]
    return pa.array(spelled, pa.large_string())


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    fields: dict[str, list[pa.Schema]] = {}
    for schema in dict.fromkeys(schemas):
        for field in schema:
            fields.setdefault(field.name, []).append(pa.schema([(field.name, field.type)]))
    common = []
    for name, variants in fields.items():
        try:
            common.append(pa.unify_schemas(variants, promote_options="permissive").field(0))
        except _MISFITS:
            common.append(pa.field(name, pa.large_string()))
    return pa.schema(common)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With the columns of a `common_schema`, null where it lacks one."""
    return pa.table([_conformed(table, field) for field in schema], schema)


def _conformed(table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    if field.name not in table.column_names:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    if column.type == field.type:
        return column
    if field.type == pa.large_string() and column.type != pa.string():
        return _as_json(as_values(column.combine_chunks()))
    try:
        return column.cast(field.type, safe=False)
    except _MISFITS:  # Arrow cannot cast objects whose keys come in another order.
        return pa.array(column.to_pylist(), field.type)


def concatenated(tables: list[pa.Table]) -> pa.Table:
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables([conformed(table, schema) for table in tables])
