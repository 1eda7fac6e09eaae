"""Reads pieces of files as batches of text. A conversation's text is its JSON, in one fixed shape."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import (
    Array,
    ranges,
    string_buffers,
    strings,
    strings_from,
    to_arrow,
    to_numpy,
)
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.conversations import BadRow, Conversation, split_key, to_conversation
from corpus_assets.sources.files import Handle
from corpus_assets.sources.format import Columns, Content
from corpus_assets.sources.formats import reader_of
from corpus_assets.sources.formats.base import Block, joined_blocks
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
    """A range of one file."""

    handle: Handle
    content: Content
    start: int
    stop: int

    @cached_property
    def key(self) -> str:
        """The same for the same rows, whatever the file is called."""
        return cache_key(READER_VERSION, self.content, self.start, self.stop)


@dataclass(frozen=True)
class Bunch:
    """One piece, or many small files with the same columns: the unit of work and of caching."""

    key: str
    pieces: list[Piece]
    firsts: list[int]  # the index of each piece's first row, ascending
    whole: bool = True  # false where it once had other pieces too

    @property
    def columns(self) -> Columns:
        return self.pieces[0].content.columns

    @property
    def opening_cost(self) -> int:
        return sum(piece.handle.opening_cost for piece in self.pieces)

    def name_at(self, index: int) -> str:
        return self.pieces[bisect_right(self.firsts, index) - 1].handle.name

    def require_unchanged(self) -> None:
        for piece in self.pieces:
            piece.handle.require_unchanged()


@dataclass(frozen=True)
class Part:
    """Some rows of one bunch. It can be sent to workers."""

    bunch: Bunch
    indices: Array  # ascending and distinct
    bytes: int  # of their text


@dataclass
class Batch:
    block: Block
    origins: list[tuple[int, Block]]  # the blocks that it joins, each with its piece's position in the bunch
    texts: pa.LargeStringArray  # empty where the row is blank or bad
    keys: pa.LargeStringArray | None  # the default split keys, where they are not the texts


def read_batches(bunch: Bunch) -> Iterator[Batch]:
    """Every row of a bunch."""
    if not bunch.whole:
        raise CorpusError("The cache was damaged or emptied during the build. Build again.")
    columns = bunch.columns
    for origins in _gathered(bunch.pieces):
        block = joined_blocks([block for _, block in origins])
        if columns.text is None:
            found = _conversations(block, columns, range(block.size))
            keys = [split_key(conversation) if conversation else "" for _, conversation in found]
            yield Batch(block, origins, strings([text for text, _ in found]), strings(keys))
        else:
            yield Batch(block, origins, text_column(block, columns.text), None)
    bunch.require_unchanged()


def read_part(part: Part) -> Iterator[tuple[Array, pa.LargeStringArray]]:
    """A part's indices and texts, a batch at a time."""
    bunch, columns = part.bunch, part.bunch.columns
    holders = np.flatnonzero(np.diff(np.searchsorted(part.indices, bunch.firsts), append=len(part.indices))).tolist()
    following = [bunch.firsts[number] for number in holders]  # for each, the index of its next row
    for origins in _gathered([bunch.pieces[number] for number in holders]):
        starts = []
        for number, block in origins:
            starts.append(following[number])
            following[number] += block.size
        present = ranges(np.array(starts), np.array([block.size for _, block in origins]))
        low, high = np.searchsorted(part.indices, [starts[0], following[origins[-1][0]]])
        if len(indices := part.indices[low:high]):
            block, at = joined_blocks([block for _, block in origins]), np.searchsorted(present, indices)
            if columns.text is None:
                yield indices, strings([text for text, _ in _conversations(block, columns, at.tolist())])
            else:
                texts = text_column(block, columns.text)
                yield indices, texts if len(indices) == block.size else texts.take(to_arrow(at))
        if high == len(part.indices):
            break
    bunch.require_unchanged()


def _gathered(pieces: Sequence[Piece]) -> Iterator[list[tuple[int, Block]]]:
    """Each block with its piece's position, in lists that can be joined: those of tiny files go together."""
    waiting: list[tuple[int, Block]] = []
    for number, piece in enumerate(pieces):
        for block in _blocks(piece):
            small = len(pieces) > 1 and not piece.content.compression  # what is compressed may be of any size
            if small and all(isinstance(column, list) for column in block.columns.values()):
                waiting.append((number, block))
            else:
                yield from filter(None, (waiting, [(number, block)]))
                waiting = []
    if waiting:
        yield waiting


def _blocks(piece: Piece) -> Iterator[Block]:
    content = piece.content
    source = Input(piece.handle, content.compression, content.encoding, content.dialect)
    names = list(dict.fromkeys(content.columns.by_role().values()))
    if piece.start != piece.stop:
        reader = reader_of(content.format)
        yield from reader.read(source, piece.start, piece.stop, names, nested=content.columns.conversation)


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
