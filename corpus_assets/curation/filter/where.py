"""Applies `where` to rows' signals and own columns. The columns are cached, so another constant reads no file."""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, to_arrow
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import format_list
from corpus_assets.core.tables import Frame
from corpus_assets.curation.filter.expressions import Condition
from corpus_assets.curation.filter.signals import Scorer, is_number
from corpus_assets.rows.batch import Reading, RowBatch, read_row_batches
from corpus_assets.rows.columns import as_arrow, common_schema, conformed
from corpus_assets.rows.mapping import Lookup, Mapped
from corpus_assets.sources.formats.base import folded

Signals = dict[str, pa.Array]
VALUE_CHARS = 100


def _own_columns(names: set[str], batch: RowBatch) -> Signals:
    content = batch.table() if names & {"text", "messages"} else pa.table({})
    columns = {folded(name): as_arrow(column) for name, column in batch.columns.items()}
    return columns | {name: content[name] for name in names & {"text", "messages"} & set(content.column_names)}


class Verdicts(NamedTuple):
    holds: Array
    values: pa.Array  # what the condition read of each row, as text
    numbers: Signals  # those that it read from rows' own columns are signals too


@dataclass(frozen=True)
class Where:
    """It can be sent to workers."""

    condition: Condition
    columns: Lookup | None = None  # of the rows' own that it reads
    schema: pa.Schema | None = None

    def __call__(self, rows: Frame, signals: Signals) -> Verdicts:
        columns = {" row": to_arrow(np.arange(len(rows)))} | signals
        if self.columns:
            own = conformed(self.columns(rows), self.schema)
            columns |= dict(zip(own.column_names, own.columns, strict=True))
        table = pa.table(columns)
        holds, read = self.condition.holds(table), _values_read(self.condition, table)
        spelled = [pc.fill_null(column.combine_chunks().cast(pa.string()), "null") for column in read.columns]
        values = pc.binary_join_element_wise(*spelled, ", ") if spelled else pa.nulls(len(rows), pa.string())
        numeric = (field.name for field in read.schema if is_number(field.type))
        numbers = {
            name: read[name].combine_chunks() for name in numeric if name not in ("source", "file", "row", "kept")
        }
        return Verdicts(holds, values, numbers)


def where_for(scorer: Scorer, condition: Condition) -> Where:
    if not (names := condition.names - set(scorer.schema.names)):
        return Where(condition)
    mapped = scorer.map("columns", partial(_own_columns, names), sorted(names), columns=names)
    schema = common_schema(mapped.schemas)
    _require_known(condition, mapped, [*schema.names, *scorer.schema.names])
    return Where(condition, mapped.lookup, schema)


def _values_read(condition: Condition, table: pa.Table) -> pa.Table:
    """Those that are numbers, truth values or short strings, by their dotted names."""
    values = {}
    for parts in condition.references:
        name = ".".join(parts)
        column = table[name.casefold()] if name.casefold() in table.column_names else None
        if column is None and parts[0].casefold() in table.column_names:
            column = table[parts[0].casefold()]
            for key in parts[1:]:
                fields = (
                    {field.name.casefold(): field.name for field in column.type}
                    if pa.types.is_struct(column.type)
                    else {}
                )
                column = pc.struct_field(column, [fields[key.casefold()]]) if key.casefold() in fields else column
        if column is None or name.casefold() == "text":
            continue
        if column.type in (pa.string(), pa.large_string()):
            values[name] = pc.utf8_slice_codeunits(column, 0, VALUE_CHARS)
        elif pa.types.is_primitive(column.type):
            values[name] = column
    return pa.table(values)


def _require_known(condition: Condition, mapped: Mapped, found: list[str]) -> None:
    missing = [
        parts for parts in condition.references if not {parts[0].casefold(), ".".join(parts).casefold()} & set(found)
    ]
    if missing and not condition.has_lambda:
        _, batch = next(
            read_row_batches(
                mapped.tasks[0].selection(next(mapped.rows.frames()))[0], Reading(columns=True, consumed=False)
            )
        )
        known = list(dict.fromkeys([*batch.table().column_names, *(name for name in found if name[0] != " ")]))
        close = difflib.get_close_matches(missing[0][0], known, n=1)
        fix = f"The likely fix is {close[0]!r}." if close else "Put a string in single quotes."
        raise CorpusError(
            f"`where` reads {missing[0][0]!r}, which no row has. {fix} There are: {format_list(known, 40)}."
        )
