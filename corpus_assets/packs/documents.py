"""The documents of token shards, as a pack takes them. Their index is read a row group at a time."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, offsets_of, to_numpy
from corpus_assets.packs.pieces import SHORTEST, Pieces, cut, joined
from corpus_assets.shards.format import Stream

EVERY_ROW = range(sys.maxsize)


class Spans(NamedTuple):
    """Where some documents lie in the files of their split, in tokens."""

    starts: Array
    lengths: Array


def index_batches(path: Path, columns: Sequence[str], rows: range = EVERY_ROW) -> Iterator[pa.RecordBatch]:
    """These rows of a document index. Only the row groups that hold them are read."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        stop = 0
        for group in range(file.num_row_groups):
            start, stop = stop, stop + file.metadata.row_group(group).num_rows
            if max(start, rows.start) < min(stop, rows.stop):
                table = file.read_row_group(group, list(columns), use_threads=False)
                yield from (
                    table[max(0, rows.start - start) : min(stop, rows.stop) - start].combine_chunks().to_batches()
                )


def index_spans(path: Path, rows: range = EVERY_ROW) -> Iterator[Spans]:
    for batch in index_batches(path, ("start", "length"), rows):
        yield Spans(to_numpy(batch["start"]), to_numpy(batch["length"]))


class Documents:
    """One split, less the documents that are an EOS alone: text that the tokenizer gave no id."""

    def __init__(self, shards: Path, split: str) -> None:
        self.stream = Stream(shards, split)
        self.count = self.tokens = 0
        self.left_out: list[int] = []  # Their positions in the shards.
        for starts, lengths in index_spans(self.stream.documents):
            kept = lengths >= SHORTEST
            self.count += int(kept.sum())
            self.tokens += int(lengths[kept].sum())
            self.left_out += starts[~kept].tolist()

    def lengths(self) -> Iterator[Array]:
        return (lengths[lengths >= SHORTEST] for _, lengths in index_spans(self.stream.documents))

    def edges(self) -> Array:
        """Where each document starts in `ids`, and then where the last one ends."""
        return offsets_of(np.concatenate([np.empty(0, np.int64), *self.lengths()]))

    def pieces(self, longest: int, offset: int = 0) -> Pieces:
        parts = [cut(lengths, longest) for lengths in self.lengths()]
        return joined(parts, (offset + offsets_of([part.tokens for part in parts])).tolist())

    def ids(self) -> Iterator[Array]:
        for before, stop in zip([-1, *self.left_out], [*self.left_out, self.stream.real_tokens], strict=True):
            yield from self.stream.views(before + 1, stop)

    def holding(self, position: int) -> int:
        """The number, in the shards, of the document that holds this position of `ids`."""
        for skipped in self.left_out:
            position += skipped <= position
        return sum(int(np.count_nonzero(starts <= position)) for starts, _ in index_spans(self.stream.documents)) - 1
