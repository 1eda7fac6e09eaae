"""Reads pieces of files as batches of text. A conversation's text is its JSON, in one fixed shape."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import (
    Array,
    groups,
    offsets_of,
    owners,
    string_buffers,
    strings,
    strings_from,
    to_arrow,
    to_numpy,
)
from corpus_assets.core.cache import cache_key
from corpus_assets.core.stage import Job
from corpus_assets.sources.conversations import BadRow, Conversation, split_key, to_conversation
from corpus_assets.sources.files import Handle, handles_for
from corpus_assets.sources.format import Columns, Content, Rows
from corpus_assets.sources.formats import reader_of
from corpus_assets.sources.formats.base import Block
from corpus_assets.sources.formats.columnar import python_values
from corpus_assets.sources.formats.json_rows import TOO_DEEP
from corpus_assets.sources.formats.streams import Input

READER_VERSION = 3  # raise it when the same file would give other rows
_PLAIN_TYPES = (
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_string_view,
)


@dataclass(frozen=True)
class Piece:
    """A range of one file: the unit of work and of caching."""

    handle: Handle
    content: Content
    start: int
    stop: int

    @cached_property
    def key(self) -> str:
        """The same for the same rows, whatever the file is called."""
        return cache_key(READER_VERSION, self.content, self.start, self.stop)


@dataclass(frozen=True)
class Part:
    """Some rows of one piece. It can be sent to workers."""

    piece: Piece
    indices: Array  # ascending and distinct, from the piece's first row
    bytes: int  # of their text
    file: int  # position in `Rows.files`


@dataclass
class Batch:
    block: Block
    texts: pa.LargeStringArray  # empty where the row is blank or bad
    keys: pa.LargeStringArray | None  # the default split keys, where they are not the texts


def read_batches(piece: Piece) -> Iterator[Batch]:
    """Every row of a piece."""
    columns = piece.content.columns
    for block in _blocks(piece):
        if columns.text is None:
            found = _conversations(block, columns, range(block.size))
            keys = [split_key(conversation) if conversation else "" for _, conversation in found]
            yield Batch(block, strings([text for text, _ in found]), strings(keys))
        else:
            yield Batch(block, text_column(block, columns.text), None)
    piece.handle.require_unchanged()


def read_part(part: Part) -> Iterator[tuple[Array, pa.LargeStringArray]]:
    """A part's indices and texts, a batch at a time."""
    columns, first = part.piece.content.columns, 0
    for block in _blocks(part.piece):
        low, high = np.searchsorted(part.indices, [first, first + block.size])
        indices = part.indices[low:high]
        if len(indices) and columns.text is None:
            yield indices, strings([text for text, _ in _conversations(block, columns, (indices - first).tolist())])
        elif len(indices) and columns.text is not None:
            texts = text_column(block, columns.text)
            yield indices, texts if len(indices) == block.size else texts.take(to_arrow(indices - first))
        first += block.size
        if high == len(part.indices):
            break
    part.piece.handle.require_unchanged()


def _blocks(piece: Piece) -> Iterator[Block]:
    content = piece.content
    source = Input(piece.handle, content.compression, content.encoding, content.dialect)
    names = list(dict.fromkeys(content.columns.by_role().values()))
    if piece.start != piece.stop:
        reader = reader_of(content.format)
        yield from reader.read(source, piece.start, piece.stop, names, nested=content.columns.conversation)


def parts_of(job: Job[Any], rows: Rows, positions: Array) -> list[tuple[Part, Array, Array]]:
    """Group some rows by piece. Beside each part: where its rows stand in `positions`, and in `part.indices`."""
    narrow: type[np.integer[Any]] = np.uint32 if len(positions) < 2**32 else np.int64
    by_file = [(number, slots.astype(narrow)) for number, slots in groups(rows.table["file"][positions])]
    handles = handles_for(job, {rows.files[number].name: rows.files[number].content.sha256 for number, _ in by_file})
    parts = []
    for number, slots in by_file:
        file = rows.files[number]
        row = rows.table["row"][positions[slots]]
        firsts = offsets_of([count for _, _, count in file.pieces])
        for piece_number, members in _by_piece(firsts, row):
            start, stop, _ = file.pieces[piece_number]
            indices, inverse = _distinct((row[members] - firsts[piece_number]).astype(np.uint32))
            size = int(rows.table["bytes"][positions[slots[members]]].sum())
            piece = Piece(handles[file.name], file.content, start, stop)
            parts.append((Part(piece, indices, size, number), slots[members], inverse))
    return parts


def _by_piece(firsts: Array, row: Array) -> Iterable[tuple[int, Array | slice]]:
    if np.any(row[1:] < row[:-1]):
        return groups(owners(firsts, row))
    ends = pairwise(np.searchsorted(row, firsts).tolist())
    return [(number, slice(start, stop)) for number, (start, stop) in enumerate(ends) if start < stop]


def _distinct(indices: Array) -> tuple[Array, Array]:
    """`np.unique` with the inverse, without its sort where the indices already ascend."""
    if np.all(indices[1:] > indices[:-1]):
        return indices, np.arange(len(indices), dtype=np.uint32)
    distinct, inverse = np.unique(indices, return_inverse=True)
    return distinct, inverse.astype(np.uint32)


def read_texts(job: Job[Any], rows: Rows, positions: Array) -> list[str]:
    """The text of a few rows, for samples and checks."""
    parts = parts_of(job, rows, positions)
    costs = [_rereading_cost(part.piece) for part, _, _ in parts]
    found = job.workers.map(_texts_of, [part for part, _, _ in parts], label="sampling", costs=costs)
    texts = [""] * len(positions)
    for (_, slots, inverse), part_texts in zip(parts, found, strict=True):
        for slot, index in zip(slots.tolist(), inverse.tolist(), strict=True):
            texts[slot] = part_texts[index]
    return texts


def _rereading_cost(piece: Piece) -> int:
    slowness = 5 if piece.content.columns.conversation else 1
    return min(piece.handle.bytes, 4_000_000) * slowness + piece.handle.opening_cost


def _texts_of(part: Part) -> list[str]:
    return [text for _, texts in read_part(part) for text in texts.to_pylist()]


def text_column(block: Block, name: str, *, any_scalar: bool = False) -> pa.LargeStringArray:
    """A column as strings, empty for null. A value that is not text makes its row a problem."""
    column = block.columns[name]
    if isinstance(column, pa.Array):
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        texts = _as_strings(column)
        if texts is not None:
            return texts
        column = column_values(block, name)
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
    return to_numpy(pc.utf8_is_space(texts)) | (np.diff(string_buffers(texts)[0]) == 0)


def _as_strings(column: pa.Array) -> pa.LargeStringArray | None:
    if not any(is_type(column.type) for is_type in _PLAIN_TYPES):
        return None
    try:  # through binary, as Parquet does not promise that its strings are UTF-8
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


def _conversations(block: Block, columns: Columns, positions: Iterable[int]) -> list[tuple[bytes, Conversation | None]]:
    """These rows as JSON and as objects; empty and None where blank or bad."""
    names = {role: name for role, name in columns.by_role().items() if role not in ("split_by", "kind")}
    rows = list(zip(*(column_values(block, name) for name in names.values()), strict=True))
    found: list[tuple[bytes, Conversation | None]] = []
    for position in positions:
        try:
            conversation = to_conversation(dict(zip(names, rows[position], strict=True)))
            found.append((msgspec.json.encode(conversation) if conversation else b"", conversation))
        except (BadRow, RecursionError) as error:
            block.problems.setdefault(position, str(error) if isinstance(error, BadRow) else TOO_DEEP)
            found.append((b"", None))
    return found
