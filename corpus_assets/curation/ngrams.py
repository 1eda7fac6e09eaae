"""Hashes every run of n words, at a cost that does not depend on n."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np

from corpus_assets.core.arrays import Array, ranges
from corpus_assets.curation.characters import WHOLE
from corpus_assets.curation.words import Words

CHUNK_WORDS = 1 << 15
_BASE = 0xD1342543DE82EF95  # odd, so it has an inverse modulo 2**64


def ngram_hashes(words: Words, n: int, *, weighted: bool) -> Iterator[tuple[Array, Array]]:
    """A chunk at a time: the text that each n-gram lies in, ascending, and its hash.

    With `weighted`, an n-gram is the shortest run from a word on whose weights add up to n whole words.
    """
    reach = n * WHOLE if weighted else n
    powers, inverses = _powers(CHUNK_WORDS + reach)
    for begin in range(0, len(words.hashes), CHUNK_WORDS):
        window = slice(begin, begin + CHUNK_WORDS + reach)
        hashes, quarters = words.hashes[window], words.quarters[window]
        count = min(CHUNK_WORDS, len(hashes))
        # A polynomial hash: a run's is the difference of two prefix sums, divided by its first word's power.
        sums = np.zeros(len(hashes) + 1, np.uint64)
        np.cumsum(hashes * powers[: len(hashes)], out=sums[1:])
        low, high = np.searchsorted(words.offsets, [begin, begin + count - 1], side="right")
        bounds = words.offsets[low - 1 : high + 1] - begin
        firsts = np.maximum(bounds[:-1], 0)
        if weighted and quarters.min() < WHOLE:
            weights = np.concatenate([[0], np.cumsum(quarters, dtype=np.int64)])
            stops = np.searchsorted(weights, weights[:count] + reach)
            fitting = np.searchsorted(stops, np.minimum(bounds[1:], len(hashes)), side="right")
            runs = sums.take(stops, mode="clip") - sums[:count]
        else:
            fitting = np.minimum(bounds[1:] - n + 1, count)
            runs = sums[n : n + count] - sums[:-n][:count]
        runs *= inverses[: len(runs)]
        sizes = np.maximum(fitting - firsts, 0)
        yield np.repeat(np.arange(low - 1, high), sizes), runs[ranges(firsts, sizes)]


@cache
def _powers(count: int) -> tuple[Array, Array]:
    base, inverse = (np.full(count, value, np.uint64) for value in (_BASE, pow(_BASE, -1, 2**64)))
    return np.cumprod(base), np.cumprod(inverse)
