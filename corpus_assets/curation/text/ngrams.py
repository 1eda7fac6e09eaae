"""Hashes every run of n words, at a cost that does not depend on n."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from corpus_assets.core.arrays import Array, owners, ranges
from corpus_assets.curation.text.characters import WHOLE
from corpus_assets.curation.text.words import Words

CHUNK_WORDS = 1 << 15
QUOTABLE_WORDS = 8  # a benchmark's opening of this many words matches wherever it stands whole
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


def run_hashes(words: Words, starts: Array, length: int) -> Array:
    """Of the runs of this many words from these places: what `ngram_hashes` gives for the same words."""
    return words.hashes[starts[:, None] + np.arange(length)] @ _powers(length)[0]


def runs_opening_with(words: Words, openings: Array, lengths: Sequence[int]) -> Iterator[tuple[Array, Array]]:
    """The text and the hash of each run of one of these lengths whose first words may be a short opening's.

    `openings` is a filter on `opening_slots`. It leaves so few places that each length costs next to nothing.
    """
    for begin in range(0, len(words.hashes) - QUOTABLE_WORDS + 1, CHUNK_WORDS):
        slots = opening_slots(words.hashes[begin : begin + CHUNK_WORDS + QUOTABLE_WORDS - 1], len(openings))
        starts = begin + np.flatnonzero(openings.take(slots))
        texts = owners(words.offsets, starts)
        for length in lengths if len(starts) else ():
            fitting = starts + length <= words.offsets[texts + 1]
            yield texts[fitting], run_hashes(words, starts[fitting], length)


def opening_slots(hashes: Array, size: int) -> Array:
    """For each word but the last seven, a number below `size` from it and the words four and seven after it."""
    last = QUOTABLE_WORDS - 1
    mixed = hashes[:-last] ^ (hashes[4 : 4 - last] >> np.uint64(7)) ^ (hashes[last:] >> np.uint64(19))
    return (mixed & np.uint64(size - 1)).view(np.int64)


@cache
def _powers(count: int) -> tuple[Array, Array]:
    base, inverse = (np.full(count, value, np.uint64) for value in (_BASE, pow(_BASE, -1, 2**64)))
    return np.cumprod(base), np.cumprod(inverse)
