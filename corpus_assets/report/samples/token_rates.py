"""Bytes per token: each tokenizer on the same sample of each source, so that they can be compared."""

from __future__ import annotations

import numpy as np

from corpus_assets.core.manifest import Asset
from corpus_assets.report.details import spread
from corpus_assets.report.samples.candidates import kept_rows
from corpus_assets.report.samples.reading import SHALLOW_SECONDS, Pick, Reader
from corpus_assets.report.samples.shapes import TokenRate

ALL_BYTES, LEAST_BYTES, MOST_BYTES = 200_000, 4000, 50_000  # of all sources together, and of one
ROW_CHARS = 2000  # so that one long row is not the whole sample


class SourceSample:
    """It depends on the source's version and on the number of sources alone."""

    def __init__(self, source: Asset, sources: int) -> None:
        self._source, self._bytes = source, min(max(ALL_BYTES // sources, LEAST_BYTES), MOST_BYTES)
        self.name = f"{source.manifest.sha256} {self._bytes}"
        self._picks: list[Pick] = []

    def choose(self, reader: Reader) -> None:
        rows = kept_rows(self._source, 3 if self._bytes == MOST_BYTES else 1).get(self._source.name, [])
        total = sum(min(size, ROW_CHARS) for _, size in rows)
        picks = (Pick(rows[at][0]) for at in spread(len(rows), -(-len(rows) * self._bytes // max(total, 1))))
        self._picks = [pick for pick in picks if pick.depth <= SHALLOW_SECONDS]
        reader.choose(self._picks, is_needed=True)

    def rate_of(self, tokenizer: Asset) -> TokenRate | None:
        """None if the sample could not be read."""
        from corpus_assets.tokenizer.engines.encoder import encoder_of
        from corpus_assets.tokenizer.format import read_info

        if any(pick.raw is None for pick in self._picks):
            return None
        info, texts = read_info(tokenizer.folder), [pick.text[:ROW_CHARS] for pick in self._picks]
        encodings = encoder_of(info, fast=False).reference.encode_batch_fast(texts, add_special_tokens=False)
        ids = np.array([number for encoding in encodings for number in encoding.ids])
        unknown = 0 if info.unknown_id is None else int(np.count_nonzero(ids == info.unknown_id))
        return TokenRate(self.name, sum(len(text.encode()) for text in texts), len(ids), unknown)
