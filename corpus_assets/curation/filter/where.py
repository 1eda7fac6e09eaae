"""Applies `where` to rows' signals and own columns. The columns are cached, so another constant reads no file."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, to_arrow, to_numpy
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import format_list
from corpus_assets.curation.filter.expressions import Condition
from corpus_assets.curation.filter.signals import Scorer
from corpus_assets.rows.batch import Reading, RowBatch, read_row_batches
from corpus_assets.rows.columns import as_arrow, common_schema, conformed
from corpus_assets.rows.mapping import Mapped
from corpus_assets.sources.formats.base import folded
from corpus_assets.sources.ledger import DropLedger

Signals = dict[str, pa.Array]
VALUE_CHARS = 100


def _own_columns(names: set[str], batch: RowBatch) -> Signals:
    content = batch.table() if names & {"text", "messages"} else pa.table({})
    columns = {folded(name): as_arrow(column) for name, column in batch.columns.items()}
    return columns | {name: content[name] for name in names & {"text", "messages"} & set(content.column_names)}


def drop_unless(scorer: Scorer, ledger: DropLedger, condition: Condition) -> Signals:
    """Returns the numbers that the condition read from rows' own columns, which are signals too."""
    rows, signals, names = ledger.rows, scorer.signals, condition.names - scorer.signals.keys()
    everything, table = np.arange(len(rows)), pa.table({" row": to_arrow(np.arange(len(rows)))} | signals)
    parts: Iterable[tuple[Array, pa.Table]] = [(everything, table)]
    if names:
        mapped = scorer.map("columns", partial(_own_columns, names), sorted(names), columns=names)
        schema = common_schema(mapped.schemas)
        _require_known(condition, mapped, [*schema.names, *signals])
        parts = (
            (slots, _beside(table.take(to_arrow(slots)), conformed(own, schema))) for slots, own in mapped.tables()
        )
    found = []
    for positions, part in parts:
        found.append((positions, condition.holds(part), _values_read(condition, part)))
    order = to_arrow(np.argsort(np.concatenate([positions for positions, _, _ in found])))
    read = pa.concat_tables([values for _, _, values in found])
    read = read.take(order) if read.num_columns else read
    holds = to_arrow(np.concatenate([each for _, each, _ in found])).take(order)
    spelled = [pc.fill_null(column.combine_chunks().cast(pa.string()), "null") for column in read.columns]
    values = pc.binary_join_element_wise(*spelled, ", ") if spelled else pa.nulls(len(rows))
    failing = np.flatnonzero(~to_numpy(holds))
    ledger.drop_for(failing, "where", values.take(to_arrow(failing)))
    numeric = (
        field.name for field in read.schema if pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
    )
    return {name: read[name].combine_chunks() for name in numeric if name not in ("source", "file", "row", "kept")}


def _beside(first: pa.Table, second: pa.Table) -> pa.Table:
    return pa.table([*first.columns, *second.columns], [*first.column_names, *second.column_names])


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
        _, batch = next(read_row_batches(mapped.parts[0][0], Reading(columns=True, consumed=False)))
        known = list(dict.fromkeys([*batch.table().column_names, *(name for name in found if name[0] != " ")]))
        close = difflib.get_close_matches(missing[0][0], known, n=1)
        fix = f"The likely fix is {close[0]!r}." if close else "Put a string in single quotes."
        raise CorpusError(
            f"`where` reads {missing[0][0]!r}, which no row has. {fix} There are: {format_list(known, 40)}."
        )
