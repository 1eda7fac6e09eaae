"""What a format's module provides, and the limits that all formats share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol

import pyarrow as pa

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.format import Dialect
from corpus_assets.sources.formats.streams import Input

PIECE_BYTES = 16_000_000  # one task, and one cache entry
SKIPPING_BYTES = 256_000_000
BLOCK_BYTES = 1 << 20  # stays in the processor's cache through every pass over it
SURVEY_BYTES = 64_000
MAX_ROW_BYTES = 128_000_000
MAX_NESTING = 100
END = -1  # as a range's stop: the end of the file

Range = tuple[int, int]
EMPTY_TEXTS = ("", "[]", "{}")  # how CSV has to spell null, an empty list and an empty object


@dataclass(frozen=True)
class Layout:
    """What a survey has learnt of a file's columns so far."""

    names: list[str]  # nested ones too, by dotted name
    dialect: Dialect | None = None
    bad_rows: int = 0
    first_problem: str = ""


@dataclass(frozen=True)
class Wanted:
    """Which columns to read, by their folded names. `a.b` is the field `b` of the object `a`."""

    names: frozenset[str]
    count_others: bool = False  # whether to count the values in every other column
    uncounted: frozenset[str] = frozenset()
    every: bool = False  # whether to return every other column too

    def returns(self, name: str) -> bool:
        return self.every or folded(name) in self.names

    def looks_inside(self, name: str) -> bool:
        inner = folded(name) + "."
        return any(other.startswith(inner) for other in self.names | self.uncounted)

    def counts(self, name: str) -> bool:
        spellings = {folded(name), folded(name.rpartition(".")[2])}
        return self.count_others and not self.returns(name) and spellings.isdisjoint(self.uncounted)


@dataclass
class Block:
    """Consecutive rows, with the wanted columns that any of them has, by their names in the file.

    A column is an Arrow array or a list, with None where a row has no value.
    """

    size: int
    columns: dict[str, pa.Array | list[Any]]
    lines: Array | None = None  # each row's line in this block, from 0, where it is known
    line_count: int = 0
    problems: dict[int, str] = field(default_factory=dict)  # rows that could not be parsed
    repaired: int = 0
    others: Counter[str] = field(default_factory=Counter)  # for each other column, the rows with a value in it


def joined_blocks(blocks: Sequence[Block]) -> Block:
    """Of blocks whose columns are lists. It does not know their lines or other columns."""
    if len(blocks) == 1:
        return blocks[0]
    joined = Block(0, {name: [] for block in blocks for name in block.columns})
    for block in blocks:
        for name, values in joined.columns.items():
            values += block.columns.get(name, [None] * block.size)
        joined.problems.update({joined.size + row: problem for row, problem in block.problems.items()})
        joined.size += block.size
    return joined


class Format(Protocol):
    def layouts(self, source: Input) -> Iterator[Layout]:
        """A layout, and again after each further part of the file. Nothing if it has no rows."""

    def ranges(self, source: Input) -> list[Range]:
        """Parts of about PIECE_BYTES that can be read apart."""

    def read(self, source: Input, start: int, stop: int, wanted: Wanted) -> Iterator[Block]:
        """The rows of one range."""


def even_ranges(total: int, count: int) -> list[Range]:
    return list(pairwise(total * part // count for part in range(count + 1)))


def ranges_of_sizes(sizes: Iterable[int]) -> list[Range]:
    """Byte ranges over consecutive parts of these sizes, cut only between parts."""
    cuts, position = [0], 0
    for size in sizes:
        if position - cuts[-1] >= PIECE_BYTES:
            cuts.append(position)
        position += size
    return list(pairwise([*cuts, position]))


def skipping_pieces(size: int) -> int:
    """Into how many pieces to cut data that can only be decoded from its start.

    Each piece decodes and discards all before it. That is several times faster than using the
    data, so a few pieces keep more cores busy, but many would spend their time skipping.
    """
    return 1 if size < SKIPPING_BYTES else 2 if size < 8 * SKIPPING_BYTES else 4


def require_row_within_limit(source: Input, size: int, position: int) -> None:
    if size > MAX_ROW_BYTES:
        raise CorpusError(
            f"{source.file.name} has a row of over {MAX_ROW_BYTES:,} bytes, from about byte {position:,}. "
            "That is the limit for one row: cut it into several, or close the quote or bracket that it leaves open."
        )


def folded(name: str) -> str:
    """Column names that differ only in case or in the space around them are one name."""
    return name.strip(" \t\r\n\xa0\ufeff").casefold()


def has_value(value: object) -> bool:
    """False for null, and for whatever a format has in its place."""
    if isinstance(value, str):
        return value not in EMPTY_TEXTS
    if isinstance(value, dict):
        return any(map(has_value, value.values()))
    return value is not None and value != [] and value == value  # NaN is not itself


def not_utf8(error: UnicodeDecodeError) -> str:
    return f"byte {error.start + 1} is not UTF-8 (for another encoding, set `encoding`)"
