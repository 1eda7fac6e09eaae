"""A block's columns as strings or as Python values. A value that cannot be one makes its row a problem."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, string_buffers, strings, strings_from, to_arrow, to_numpy
from corpus_assets.sources.formats.base import Block
from corpus_assets.sources.formats.columnar import is_text_or_bytes, python_values


def first_filled(
    block: Block, names: list[str], *, any_scalar: bool = False
) -> tuple[pa.LargeStringArray, dict[str, Array]]:
    """For each row, the first of these columns that is not empty; and for each later one, the rows where it differs."""
    if not names:
        return strings([""] * block.size), {}
    texts, differing = text_column(block, names[0], any_scalar=any_scalar), {}
    for name in names[1:]:
        others = text_column(block, name, any_scalar=any_scalar)
        texts = pc.if_else(to_arrow(_sizes(texts) > 0), texts, others)
        if len(rows := np.flatnonzero((_sizes(others) > 0) & to_numpy(pc.not_equal(texts, others)))):
            differing[name] = rows
    return texts, differing


def _sizes(texts: pa.LargeStringArray) -> Array:
    return np.diff(string_buffers(texts)[0])


def text_column(block: Block, name: str, *, any_scalar: bool = False) -> pa.LargeStringArray:
    """A column as strings, empty for null. A value that is not text makes its row a problem."""
    column = block.columns[name]
    if isinstance(column, pa.Array):
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        texts = _as_strings(column)
        if texts is not None:
            return texts
        column = column_values(block, name)
    if set(map(type, column)) <= {str}:
        return strings(column)
    values = []
    for position, value in enumerate(column):
        if any_scalar and not isinstance(value, str | bytes | None):
            # pandas writes 7 as 7.0 in a column that has a gap.
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            value = None if isinstance(value, float) and math.isnan(value) else str(value)
        if not isinstance(value, str | None):
            block.problems.setdefault(position, f"`{name}` is of type {type(value).__name__}, not text")
            value = None
        values.append(value or "")
    return strings(values)


def blank(texts: pa.LargeStringArray) -> Array:
    return to_numpy(pc.utf8_is_space(texts)) | (_sizes(texts) == 0)


def _as_strings(column: pa.Array) -> pa.LargeStringArray | None:
    if not is_text_or_bytes(column.type):
        return None
    try:  # The cast goes through binary, as Parquet does not promise that its strings are UTF-8.
        texts = column.cast(pa.large_binary()).view(pa.large_string())
        strings_from(*string_buffers(texts)).validate(full=True)
    except pa.ArrowInvalid:
        return None
    return pc.coalesce(texts, strings([""])[0]) if texts.null_count else texts


def column_values(block: Block, name: str) -> list[Any]:
    """A column as Python values. One that cannot be converted makes its row a problem."""
    column = block.columns[name]
    if isinstance(column, list):
        return column
    with suppress(ValueError, OverflowError):
        return python_values(column)
    values: list[Any] = [None] * len(column)
    for position in range(len(column)):
        try:
            [values[position]] = python_values(column.slice(position, 1))
        except (ValueError, OverflowError) as error:
            block.problems.setdefault(
                position, "the text is not UTF-8" if isinstance(error, UnicodeError) else str(error)
            )
    return values
