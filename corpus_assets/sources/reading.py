"""Reads pieces of files as batches of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, ranges, to_arrow
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.batches import Batch, conversation_batch, document_batch
from corpus_assets.sources.columns.roles import wanted_for_scan, wanted_for_text
from corpus_assets.sources.edits import Edits, joined_edits, read_edits
from corpus_assets.sources.files.handles import Handle
from corpus_assets.sources.format import Columns, Content
from corpus_assets.sources.formats import reader_of
from corpus_assets.sources.formats.base import Block, Wanted, joined_blocks
from corpus_assets.sources.formats.streams import Input

READER_VERSION = 4  # raise it when the same file would give other rows


@dataclass(frozen=True)
class FileRange:
    """A range of one file."""

    handle: Handle
    content: Content
    start: int
    stop: int
    edits: Path | None = None

    @cached_property
    def key(self) -> str:
        """The same for the same rows, whatever the file is called."""
        return cache_key(
            READER_VERSION, self.content, self.start, self.stop, *([self.edits.name] if self.edits else [])
        )


@dataclass(frozen=True)
class WorkUnit:
    """One piece, or many small files with the same columns: the unit of work and of caching."""

    key: str
    pieces: list[FileRange]
    firsts: list[int]  # the index of each piece's first row, ascending
    whole: bool = True  # false where it once had other pieces too

    @property
    def columns(self) -> Columns:
        return self.pieces[0].content.columns

    @property
    def opening_cost(self) -> int:
        return sum(piece.handle.opening_cost for piece in self.pieces)

    def read_edits(self) -> Edits:
        pairs = zip(self.pieces, self.firsts, strict=True)
        return joined_edits([read_edits(piece.edits, first) for piece, first in pairs if piece.edits])

    def require_unchanged(self) -> None:
        for piece in self.pieces:
            piece.handle.require_unchanged()


@dataclass(frozen=True)
class RowSelection:
    """Some rows of one work unit. It can be sent to workers."""

    unit: WorkUnit
    indices: Array  # ascending and distinct
    with_preference: bool = False  # whether conversations are read with their rejected answer


def read_batches(unit: WorkUnit) -> Iterator[Batch]:
    """Every row of a work unit as it is in the files, in batches that also account for what the texts leave out."""
    if not unit.whole:
        raise CorpusError("The cache was damaged or emptied during the build. Build again.")
    for origins in _gathered(unit.pieces, wanted_for_scan(unit.columns)):
        block, content = joined_blocks([block for _, block in origins]), unit.pieces[origins[0][0]].content
        if content.columns.conversation:
            batch = conversation_batch(block, content, range(block.size))
        else:
            batch = document_batch(block, content)
        batch.origins = origins
        yield batch
    unit.require_unchanged()


def read_selection(selection: RowSelection) -> Iterator[tuple[Array, pa.LargeStringArray]]:
    """A selection's indices and texts, a batch at a time."""
    for indices, _, batch in read_selected(selection, wanted_for_text(selection.unit.columns)):
        yield indices, batch.texts


def read_selected(selection: RowSelection, wanted: Wanted) -> Iterator[tuple[Array, Array, Batch]]:
    """Some of a selection's indices, their places in the batch's block, and the batch with their texts alone."""
    unit, columns, edits = selection.unit, selection.unit.columns, selection.unit.read_edits()
    holders = np.flatnonzero(
        np.diff(np.searchsorted(selection.indices, unit.firsts), append=len(selection.indices))
    ).tolist()
    following = [unit.firsts[number] for number in holders]  # for each, the index of its next row
    for origins in _gathered([unit.pieces[number] for number in holders], wanted):
        starts = []
        for number, block in origins:
            starts.append(following[number])
            following[number] += block.size
        present = ranges(np.array(starts), np.array([block.size for _, block in origins]))
        low, high = np.searchsorted(selection.indices, [starts[0], following[origins[-1][0]]])
        if len(indices := selection.indices[low:high]):
            block, at = joined_blocks([block for _, block in origins]), np.searchsorted(present, indices)
            content = unit.pieces[holders[origins[0][0]]].content
            if columns.conversation:
                batch = conversation_batch(block, content, at.tolist(), with_preference=selection.with_preference)
            else:
                batch = document_batch(block, content)
                batch.texts = batch.texts if len(indices) == block.size else batch.texts.take(to_arrow(at))
            batch.texts = edits.over(indices, batch.texts)
            yield indices, at, batch
        if high == len(selection.indices):
            break
    unit.require_unchanged()


def _gathered(pieces: Sequence[FileRange], wanted: Wanted) -> Iterator[list[tuple[int, Block]]]:
    """Each block with its piece's position, in lists that can be joined: those of tiny files go together."""
    waiting: list[tuple[int, Block]] = []
    for number, piece in enumerate(pieces):
        for block in blocks_of(piece, wanted):
            small = len(pieces) > 1 and not piece.content.compression  # A compressed file may hold text of any size.
            if small and all(isinstance(column, list) for column in block.columns.values()):
                waiting.append((number, block))
            else:
                yield from filter(None, (waiting, [(number, block)]))
                waiting = []
    if waiting:
        yield waiting


def blocks_of(piece: FileRange, wanted: Wanted) -> Iterator[Block]:
    content = piece.content
    source = Input(piece.handle, content.compression, content.encoding, content.dialect, content.separator)
    if piece.start != piece.stop:
        yield from reader_of(content.format).read(source, piece.start, piece.stop, wanted)
