"""The documents of token shards, as a pack takes them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array, offsets_of, owners
from corpus_assets.packs.pieces import SHORTEST
from corpus_assets.shards.format import Stream, read_spans


class Documents:
    """One split, less the documents that are an EOS alone: text that the tokenizer gave no id."""

    def __init__(self, shards: Path, split: str) -> None:
        self.stream = Stream(shards, split)
        starts, lengths = read_spans(self.stream.documents)
        self._kept = lengths >= SHORTEST
        self.left_out = starts[~self._kept]
        self.lengths = lengths[self._kept]
        self.tokens = int(self.lengths.sum())

    def ids(self) -> Iterator[Array]:
        gaps = self.left_out.tolist()
        for before, stop in zip([-1, *gaps], [*gaps, self.stream.real_tokens], strict=True):
            yield from self.stream.views(before + 1, stop)

    def holding(self, position: int) -> int:
        """The number, in the shards, of the document that holds this position of `ids`."""
        return int(np.flatnonzero(self._kept)[owners(offsets_of(self.lengths), np.array(position))])
