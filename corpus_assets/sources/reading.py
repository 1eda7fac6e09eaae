"""Reads pieces of files as batches of text. A conversation's text is its JSON, in one fixed shape."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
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
from corpus_assets.sources.conversations import BadRow, split_key, to_conversation
from corpus_assets.sources.files import Handle, handles_for
from corpus_assets.sources.format import Content, Rows
from corpus_assets.sources.formats import reader_of
from corpus_assets.sources.formats.base import Block, Input

READER_VERSION = 1  # raise it when the same file would give other rows
_PLAIN_TYPES = (pa.types.is_string, pa.types.is_large_string, pa.types.is_binary, pa.types.is_large_binary)


@dataclass(frozen=True)
class Piece:
    """A range of one file: the unit of work and of caching."""

    handle: Handle
    content: Content
    start: int
    stop: int

    @property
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


def read_batches(piece: Piece, *, with_keys: bool = False) -> Iterator[Batch]:
    """Every row of a piece."""
    content = piece.content
    names = content.columns.by_role()
    source = Input(piece.handle, content.compression, content.encoding)
    conversation = content.columns.conversation
    wanted = list(dict.fromkeys(names.values()))
    for block in reader_of(content.format).read(source, piece.start, piece.stop, wanted, nested=conversation):
        if conversation:
            yield _conversations(block, names, with_keys)
        else:
            yield Batch(block, text_column(block, names["text"]), None)
    piece.handle.require_unchanged()


def read_part(part: Part) -> Iterator[tuple[Array, pa.LargeStringArray]]:
    """A part's indices and texts, a batch at a time."""
    first = 0
    for batch in read_batches(part.piece):
        low, high = np.searchsorted(part.indices, [first, first + batch.block.size])
        indices = part.indices[low:high]
        if len(indices):
            whole = len(indices) == batch.block.size
            yield indices, batch.texts if whole else batch.texts.take(to_arrow(indices - first))
        first += batch.block.size
        if high == len(part.indices):
            break
    part.piece.handle.require_unchanged()


def parts_of(job: Job[Any], rows: Rows, positions: Array) -> list[tuple[Part, Array, Array]]:
    """Group some rows by piece. Beside each part: where its rows stand in `positions`, and in `part.indices`."""
    by_file = list(groups(rows.table["file"][positions]))
    handles = handles_for(job, {rows.files[number].name: rows.files[number].content.sha256 for number, _ in by_file})
    parts = []
    for number, slots in by_file:
        file = rows.files[number]
        row, sizes = rows.table["row"][positions[slots]], rows.table["bytes"][positions[slots]]
        firsts = offsets_of([count for _, _, count in file.pieces])
        for piece_number, members in groups(owners(firsts, row)):
            start, stop, _ = file.pieces[piece_number]
            indices, inverse = np.unique(row[members] - firsts[piece_number], return_inverse=True)
            piece = Piece(handles[file.name], file.content, start, stop)
            parts.append(
                (Part(piece, indices.astype(np.uint32), int(sizes[members].sum()), number), slots[members], inverse)
            )
    return parts


def read_texts(job: Job[Any], rows: Rows, positions: Array) -> list[str]:
    """The text of a few rows, for samples and checks."""
    parts = parts_of(job, rows, positions)
    costs = [min(part.piece.handle.bytes, 4_000_000) for part, _, _ in parts]
    found = job.workers.map(_texts_of, [part for part, _, _ in parts], label="sampling", costs=costs)
    texts = [""] * len(positions)
    for (_, slots, inverse), part_texts in zip(parts, found, strict=True):
        for slot, index in zip(slots.tolist(), inverse.tolist(), strict=True):
            texts[slot] = part_texts[index]
    return texts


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
        column = _python_values(column, block)
    values = []
    for position, value in enumerate(column):
        if any_scalar and not isinstance(value, str | bytes | None):
            # pandas writes 7 as 7.0 in a column that has a gap.
            value = str(int(value) if isinstance(value, float) and value.is_integer() else value)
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


def _python_values(column: pa.Array | list[Any], block: Block) -> list[Any]:
    if isinstance(column, list):
        return column
    values = []
    for position in range(len(column)):
        try:
            values.append(_without_padding(column[position].as_py()))
        except UnicodeDecodeError:
            block.problems.setdefault(position, "the text is not UTF-8")
            values.append(None)
    return values


def _without_padding(value: Any) -> Any:
    """Arrow gives every row each key that any row has, as null; those were never in the data."""
    if isinstance(value, dict):
        return {key: _without_padding(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_padding(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def _conversations(block: Block, names: dict[str, str], with_keys: bool) -> Batch:
    roles = [role for role in names if role not in ("split_by", "kind")]
    columns = [_python_values(block.columns[names[role]], block) for role in roles]
    texts, keys = [], []
    for position, values in enumerate(zip(*columns, strict=True)):
        try:
            conversation = to_conversation(dict(zip(roles, values, strict=True)))
        except BadRow as error:
            block.problems.setdefault(position, str(error))
            conversation = None
        texts.append(msgspec.json.encode(conversation) if conversation else b"")
        if with_keys:
            keys.append(split_key(conversation) if conversation else "")
    return Batch(block, strings(texts), strings(keys) if with_keys else None)
