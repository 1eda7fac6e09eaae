"""The documents of token shards or of an SFT pack, back to back and without padding, as every layout takes them.

The input's index is read a row group at a time, so memory does not grow with the number of documents.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, compress, offsets_of
from corpus_assets.exports.format import ExportManifest
from corpus_assets.packs.documents import Spans, index_batches, index_spans
from corpus_assets.sft.format import Pair
from corpus_assets.shards.format import Stream, documents_path

GROUP_TOKENS = 1 << 21


@dataclass(frozen=True)
class DocumentRange:
    """Consecutive documents of one split. It holds no open file, so it can be sent to workers."""

    manifest: ExportManifest
    folder: Path  # The folder of the input asset.
    split: str
    rows: range  # Their rows in the input's index.
    start: int  # How many tokens the split's earlier documents have.
    tokens: int

    def index(self, *columns: str) -> Iterator[pa.RecordBatch]:
        return index_batches(documents_path(self.folder, self.split), columns, self.rows)

    def spans(self) -> Iterator[Spans]:
        return index_spans(documents_path(self.folder, self.split), self.rows)

    def edges(self) -> Iterator[Array]:
        """For each batch of `index`, where its documents start in `ids`, and then where the last one ends."""
        position = 0
        for spans in self.spans():
            edges = position + offsets_of(spans.lengths)
            position = int(edges[-1])
            yield edges

    def divide(self, tokens: int) -> Iterator[DocumentRange]:
        """Ranges of about this many tokens. No document is cut, and no record of an SFT pack."""
        row, start = self.rows.start, self.start
        for stretch in self._stretches(tokens):
            count, size = np.sum([(len(spans.lengths), spans.lengths.sum()) for spans in stretch], axis=0).tolist()
            yield replace(self, rows=range(row, row + count), start=start, tokens=size)
            row, start = row + count, start + size

    def groups(self) -> Iterator[Spans]:
        """The same division, into groups that are small enough to hold with their ids."""
        for stretch in self._stretches(GROUP_TOKENS):
            yield Spans(*map(np.concatenate, zip(*stretch, strict=True)))

    def _stretches(self, tokens: int) -> Iterator[Iterator[Spans]]:
        """The documents that start in each stretch of about this many tokens of the input."""
        step = max(1, tokens // self.manifest.sequence_length) * self.manifest.sequence_length

        def numbered() -> Iterator[tuple[int, Spans]]:
            for spans in self.spans():
                cuts = np.flatnonzero(np.diff(spans.starts // step)) + 1
                for starts, lengths in zip(np.split(spans.starts, cuts), np.split(spans.lengths, cuts), strict=True):
                    yield starts[0] // step, Spans(starts, lengths)

        return (map(itemgetter(1), stretch) for _, stretch in groupby(numbered(), itemgetter(0)))

    def stream(self) -> Stream:
        """The input's files, if it is token shards."""
        return Stream(self.folder, self.split)

    def ids(self) -> Iterator[Array]:
        if self.manifest.masked:
            return map(self.ids_of, self.groups())
        return self.stream().views(self.start, self.start + self.tokens)

    def mask(self) -> Iterator[Array]:
        return map(self.mask_of, self.groups())

    def ids_of(self, group: Spans) -> Array:
        if self.manifest.masked:
            return _unpadded(Pair(self.folder / self.split).ids(), group)
        return self.stream().read(int(group.starts[0]), int(group.starts[-1] + group.lengths[-1]))

    def mask_of(self, group: Spans) -> Array:
        """Whether each token is trained on. Every token of token shards is."""
        if self.manifest.masked:
            return _unpadded(Pair(self.folder / self.split).mask(), group)
        return np.ones(group.lengths.sum(), np.uint8)


def _unpadded(records: Array, group: Spans) -> Array:
    # The edges cut the records into runs that are a document and padding by turns.
    edges = np.column_stack([group.starts, group.starts + group.lengths]).reshape(-1)
    inside = np.repeat(np.arange(len(edges) - 1) % 2 == 0, np.diff(edges))
    return compress(records.reshape(-1)[edges[0] : edges[-1]], inside)


def splits_of(manifest: ExportManifest, folder: Path) -> Iterator[DocumentRange]:
    """They are counted from the input's index, so that a check does not take the export's own word for them."""
    for split in manifest.splits:
        sizes = [(len(spans.lengths), spans.lengths.sum()) for spans in index_spans(documents_path(folder, split))]
        count, tokens = np.sum(sizes, axis=0).tolist()
        yield DocumentRange(manifest, folder, split, range(count), 0, tokens)
