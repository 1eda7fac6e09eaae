"""What a format's module provides, and the limits that all formats share."""

from __future__ import annotations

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
ARROW_WORTHY_BYTES = 32_000  # below this, setting up one of Arrow's parsers costs more than it saves
MAX_ROW_BYTES = 128_000_000
MAX_NESTING = 100
END = -1  # as a range's stop: the end of the file

Range = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    """What a survey has learnt of a file's columns so far."""

    names: list[str]  # nested ones too, by dotted name
    dialect: Dialect | None = None
    open_ended: bool = False  # later rows may bring more names
    bad_rows: int = 0
    first_problem: str = ""


@dataclass
class Block:
    """Consecutive rows. A column is an Arrow array or a list, with None where a row has no value."""

    size: int
    columns: dict[str, pa.Array | list[Any]]
    lines: Array | None = None  # each row's line in this block, from 0, where it is known
    line_count: int = 0
    problems: dict[int, str] = field(default_factory=dict)  # rows that could not be parsed
    repaired: int = 0


def joined_blocks(blocks: Sequence[Block]) -> Block:
    """Of blocks whose columns are lists. It does not know their lines."""
    if len(blocks) == 1:
        return blocks[0]
    joined = Block(
        0, {name: [value for block in blocks for value in block.columns[name]] for name in blocks[0].columns}
    )
    for block in blocks:
        joined.problems.update({joined.size + row: problem for row, problem in block.problems.items()})
        joined.size += block.size
    return joined


class Format(Protocol):
    def layouts(self, source: Input) -> Iterator[Layout]:
        """A layout, and again after each further part of the file. Nothing if it has no rows."""

    def ranges(self, source: Input) -> list[Range]:
        """Parts of about PIECE_BYTES that can be read apart."""

    def read(self, source: Input, start: int, stop: int, names: Sequence[str], *, nested: bool) -> Iterator[Block]:
        """`nested` says that some of these columns may hold lists or objects."""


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


def not_utf8(error: UnicodeDecodeError) -> str:
    return f"byte {error.start + 1} is not UTF-8 (for another encoding, set `encoding`)"
