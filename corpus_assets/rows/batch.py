"""Some rows, as a row kind's function is given them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, strings, to_arrow
from corpus_assets.rows.columns import Column, as_arrow, as_values
from corpus_assets.rows.messages import plain_messages, with_string_arguments
from corpus_assets.sources.batches import Batch
from corpus_assets.sources.columns.roles import OF_ANY_ROW, wanted_for_text
from corpus_assets.sources.conversations import Conversation
from corpus_assets.sources.formats.base import folded
from corpus_assets.sources.parsed import read_texts_of
from corpus_assets.sources.reading import RowSelection, read_selected
from corpus_assets.sources.text.redaction import redacted_texts, redacted_value


class RowError(Exception):
    """What is wrong with the row at this position of a batch. Its file and row are added to the message."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(position, message)
        self.position, self.message = position, message


@dataclass(frozen=True)
class RowBatch:
    """All documents, or all conversations."""

    texts: pa.LargeStringArray  # a conversation's is its JSON
    is_conversation: bool
    columns: dict[str, Column] = field(default_factory=dict)  # the other columns that were asked for
    allows_special_tokens: bool = False  # their source's setting; a function that uses it has it in its version
    work: Counter[str] = field(default_factory=Counter)  # for the function to count in, and shown with the build

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, positions: Array) -> RowBatch:
        columns = {name: _take(column, positions) for name, column in self.columns.items()}
        return RowBatch(self.texts.take(to_arrow(positions)), self.is_conversation, columns)

    def conversations(self) -> list[Conversation]:
        return list(map(msgspec.json.decode, self.texts.to_pylist()))

    def contents(self) -> list[Any]:
        """Each row's text, or its list of messages."""
        return list(map(plain_messages, self.conversations())) if self.is_conversation else self.texts.to_pylist()

    def prose(self) -> pa.LargeStringArray:
        """What each row says. Of a conversation, that is its turns other than the system's."""
        if not self.is_conversation:
            return self.texts
        turns = (conversation["messages"] for conversation in self.conversations())
        return strings(["\n\n".join(turn["content"] for turn in each if turn["role"] != "system") for each in turns])

    def dicts(self) -> list[dict[str, Any]]:
        """Each row with `text` or `messages`, and its other columns."""
        columns = {name: as_values(column) for name, column in self.columns.items()}
        columns["messages" if self.is_conversation else "text"] = self.contents()
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def table(self) -> pa.Table:
        """The same as Arrow data, and a conversation's `tools` and `label`."""
        content = {"text": self.texts}
        if self.is_conversation:
            conversations = self.conversations()
            content = {"messages": as_arrow([with_string_arguments(plain_messages(each)) for each in conversations])}
            if any("tools" in each for each in conversations):
                tools = [
                    msgspec.json.encode(each["tools"]).decode() if "tools" in each else None for each in conversations
                ]
                content["tools"] = as_arrow(tools)
            if any("label" in each for each in conversations):
                content["label"] = as_arrow([each.get("label", True) for each in conversations])
        return pa.table(
            content | {name: as_arrow(column) for name, column in self.columns.items() if name not in content}
        )

    def with_redacted_columns(self) -> RowBatch:
        return replace(self, columns={name: _redacted(column) for name, column in self.columns.items()})


@dataclass(frozen=True)
class Reading:
    """Which of the other columns to read: all, or those with these folded names."""

    columns: bool | Collection[str] = False
    # Such as `question`, which became a turn. They are never read once a row is rewritten, as they hold its old text.
    consumed: bool = True
    redacted: bool = False


def read_row_batches(
    selection: RowSelection, reading: Reading, parsed: Path | None = None
) -> Iterator[tuple[Array, RowBatch]]:
    """A selection's indices and rows, a batch at a time. `parsed` is the folder in which a scan may have kept texts."""
    if parsed and not reading.columns:
        for indices, texts in read_texts_of(selection, parsed):
            yield indices, RowBatch(texts, selection.unit.columns.conversation)
        return
    wanted = replace(wanted_for_text(selection.unit.columns), every=bool(reading.columns))
    for indices, positions, read in read_selected(selection, wanted):
        columns = _other_columns(read, positions, reading) if reading.columns else {}
        batch = RowBatch(read.texts, selection.unit.columns.conversation, columns)
        yield indices, batch.with_redacted_columns() if reading.redacted else batch


def _other_columns(read: Batch, positions: Array, reading: Reading) -> dict[str, Column]:
    is_document = read.keys is None
    roles = ["text"] if is_document else [role for role in read.roles if role not in (*OF_ANY_ROW, "rejected")]
    consumed = {name for role in roles for name in read.roles.get(role, ())}
    columns = {}
    for name, column in read.block.columns.items():
        holds_consumed = any(other.startswith(f"{name}.") for other in consumed)
        if holds_consumed or not (reading.columns is True or folded(name) in (reading.columns or ())):
            continue
        if name not in consumed or (reading.consumed and not is_document):
            columns[name] = _take(column, positions)
        elif not is_document and (unread := set(read.unread.get(name, ()))):
            values = as_values(column)
            columns[name] = [values[position] if position in unread else None for position in positions.tolist()]
    return columns


def _take(column: Column, positions: Array) -> Column:
    if isinstance(column, list):
        return [column[position] for position in positions.tolist()]
    return column if np.array_equal(positions, np.arange(len(column))) else column.take(to_arrow(positions))


def _redacted(column: Column) -> Column:
    if isinstance(column, list) and not all(isinstance(value, str | None) for value in column):
        return redacted_value(column)
    array = as_arrow(column)
    if array.type in (pa.string(), pa.large_string()):
        texts = redacted_texts(pc.fill_null(array.cast(pa.large_string()), ""))
        return pc.if_else(array.is_valid(), texts, None).cast(array.type)
    return array if pa.types.is_primitive(array.type) else redacted_value(as_values(array))
