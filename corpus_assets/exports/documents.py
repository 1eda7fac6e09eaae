"""The documents of token shards or of an SFT pack, back to back and without padding, as every layout takes them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array, compress
from corpus_assets.exports.format import ExportManifest
from corpus_assets.sft.format import Pair
from corpus_assets.shards.format import Stream, documents_path, read_spans

GROUP_TOKENS = 1 << 21


@dataclass(frozen=True)
class Run:
    """Consecutive documents of one split. It holds no open file, so it can be sent to workers."""

    manifest: ExportManifest
    folder: Path  # the input's
    split: str
    starts: Array
    lengths: Array

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    @property
    def index(self) -> Path:
        return documents_path(self.folder, self.split)

    def divide(self, tokens: int) -> list[Run]:
        """Runs of about this many tokens. No document is cut, and no record of an SFT pack."""
        step = max(1, tokens // self.manifest.sequence_length) * self.manifest.sequence_length
        cuts = np.searchsorted(self.starts, np.arange(self.starts[0] // step * step, self.starts[-1] + 1, step))
        return [
            replace(self, starts=self.starts[first:last], lengths=self.lengths[first:last])
            for first, last in pairwise([*cuts.tolist(), len(self.starts)])
            if first < last
        ]

    def ids(self) -> Iterator[Array]:
        if self.manifest.masked:
            return self._unpadded(Pair(self.folder / self.split).ids())
        return self.stream().views(int(self.starts[0]), int(self.starts[-1] + self.lengths[-1]))

    def mask(self) -> Iterator[Array]:
        """Of an SFT pack only."""
        return self._unpadded(Pair(self.folder / self.split).mask())

    def stream(self) -> Stream:
        """Of token shards only."""
        return Stream(self.folder, self.split)

    def _unpadded(self, records: Array) -> Iterator[Array]:
        values = records.reshape(-1)
        for group in self.divide(GROUP_TOKENS):
            edges = np.column_stack([group.starts, group.starts + group.lengths]).reshape(-1)
            inside = np.repeat(np.arange(len(edges) - 1) % 2 == 0, np.diff(edges))
            yield compress(values[edges[0] : edges[-1]], inside)


def splits_of(manifest: ExportManifest, folder: Path) -> Iterator[Run]:
    for split in manifest.splits:
        yield Run(manifest, folder, split, *read_spans(documents_path(folder, split)))
