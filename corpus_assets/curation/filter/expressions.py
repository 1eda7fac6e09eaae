"""`where`: one SQL expression, which DuckDB evaluates with no way to a file or the network."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, to_numpy
from corpus_assets.core.errors import CorpusError

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "lock_configuration": True,
}
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


class Condition:
    def __init__(self, expression: str) -> None:
        self._text, self._connection = expression, duckdb.connect(config=_SEALED)
        self._query = f"SELECT (\n{expression}\n)"
        with self._explained():
            [(tree,)] = self._connection.execute("SELECT json_serialize_sql(?)", [f"SELECT {expression}"]).fetchall()
            [(wrapped,)] = self._connection.execute("SELECT json_serialize_sql(?)", [self._query]).fetchall()
        if json.loads(tree)["error"] or json.loads(wrapped)["error"]:
            problem = json.loads(tree).get("error_message") or json.loads(wrapped)["error_message"]
            raise self._error(f"is not one SQL expression: {problem}")
        statements = json.loads(tree)["statements"]
        nodes = list(_nodes(statements))
        if (
            len(statements) > 1
            or len(statements[0]["node"].get("select_list", ())) != 1
            or any(node.get("class") in ("SUBQUERY", "WINDOW", "STAR") for node in nodes)
        ):
            raise self._error("must be one expression over one row, with no query inside")
        self.references = [node["column_names"] for node in nodes if node.get("class") == "COLUMN_REF"]
        self.has_lambda = any(node.get("class") == "LAMBDA" for node in nodes)  # its parameter looks like a column
        self._require_repeatable({node["function_name"].lower() for node in nodes if "function_name" in node})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_connection"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _connection=duckdb.connect(config=_SEALED))

    @property
    def names(self) -> set[str]:
        """Of the columns that it reads, folded. `a.b` may be a field of `a`, or a column of that very name."""
        return {name.casefold() for parts in self.references for name in (parts[0], ".".join(parts))}

    def _require_repeatable(self, functions: set[str]) -> None:
        query = "SELECT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT'"
        changing = {name for (name,) in self._connection.execute(query).fetchall()} if functions else set()
        if found := sorted(functions & changing | self.names & _CLOCKS):
            raise self._error(
                f"uses {found[0]}, which gives each build other rows. For a share of rows, use `hash(id)`"
            )

    def _error(self, problem: str) -> CorpusError:
        return CorpusError(f"`where: {self._text}` {problem}.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise self._error(
                f"fails: {' '.join(str(error).partition('LINE ')[0].split())[:400].rstrip('.')}"
            ) from None

    def holds(self, table: pa.Table) -> Array:
        """For each row. As in SQL, it does not hold where it is null."""
        with self._explained():
            try:
                found = self._evaluated(table)
            except duckdb.BinderException:  # A CSV file has only strings, also where it means numbers.
                found = self._evaluated(pa.table(list(map(_numeric_if_possible, table.columns)), table.column_names))
        if found.type not in (pa.bool_(), pa.null()):
            raise self._error(f"gives {found.type}, not true or false. Compare it with something")
        if len(found) != len(table):
            raise self._error("must give one value for each row")
        return to_numpy(pc.fill_null(found.cast(pa.bool_()), False)) if len(table) else np.zeros(0, bool)

    def _evaluated(self, table: pa.Table) -> pa.ChunkedArray:
        self._connection.register("row", table)
        return pa.table(self._connection.sql(f'{self._query} FROM "row"')).column(0)


def _numeric_if_possible(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type in (pa.string(), pa.large_string()):
        if not pc.any(pc.not_equal(column, "")).as_py():
            return pa.chunked_array([pa.nulls(len(column))])
        with suppress(pa.ArrowInvalid):
            trimmed = pc.utf8_trim_whitespace(column)
            return pc.if_else(pc.equal(trimmed, ""), None, trimmed).cast(pa.float64())
    return column


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)
