"""Sketches of rows, the MinHash bands that propose pairs, and the similarity that decides them.

A row's shingles are its runs of five words. Its sketch is the smallest SKETCH hashes of those: all of them, in most
short rows. Hashes keep 54 bits, so that a row's number fits above them and one sort orders a thousand rows at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, groups, offsets_of, ranges, scrambled
from corpus_assets.curation.text.ngrams import ngram_hashes
from corpus_assets.curation.text.words import Words, split_words, whole_hashes

SHINGLE = 5
SKETCH = 256
BANDS = 20
SHORT_SKETCH = 32
_ROW_BITS = 10
_HASH_BITS = 64 - _ROW_BITS
_HASH_MASK = np.uint64((1 << _HASH_BITS) - 1)
AT_ONCE = 1 << _ROW_BITS


def band_width(threshold: float) -> int:
    """The most hashes in a band with which a pair at the threshold still agrees in a quarter of the bands."""
    return max(1, min(8, int(math.log(0.25) / math.log(min(threshold, 0.99)))))


def sketches_of(texts: pa.LargeStringArray) -> tuple[Array, Array]:
    """The size of each text's sketch, which is never 0, and the sketches, each ascending."""
    words = split_words(texts)
    parts = [
        _sketches(texts.slice(start, AT_ONCE), words.of_texts(start, start + AT_ONCE))
        for start in range(0, len(texts), AT_ONCE)
    ]
    return np.concatenate([sizes for sizes, _ in parts]), np.concatenate([hashes for _, hashes in parts])


def _sketches(texts: pa.LargeStringArray, words: Words) -> tuple[Array, Array]:
    found = [_smallest(_keys(rows, hashes)) for rows, hashes in ngram_hashes(words, SHINGLE, weighted=False)]
    short = np.flatnonzero(np.diff(words.offsets) < SHINGLE)
    keys = _smallest(np.concatenate([*found, _keys(short, whole_hashes(texts, short))]))
    return np.diff(_row_starts(keys, len(texts)), append=len(keys)), keys & _HASH_MASK


def _keys(rows: Array, hashes: Array) -> Array:
    return rows.view(np.uint64) << np.uint64(_HASH_BITS) | hashes >> np.uint64(_ROW_BITS)


def _row_starts(keys: Array, count: int) -> Array:
    return np.searchsorted(keys, np.arange(count, dtype=np.uint64) << np.uint64(_HASH_BITS))


def _smallest(keys: Array) -> Array:
    """Each row's SKETCH smallest distinct keys."""
    if not len(keys):
        return keys
    keys.sort()
    keys = keys[np.concatenate([[True], keys[1:] != keys[:-1]])]
    starts = _row_starts(keys, int(keys[-1] >> np.uint64(_HASH_BITS)) + 1)
    return keys[ranges(starts, np.minimum(np.diff(starts, append=len(keys)), SKETCH))]


def band_keys(sizes: Array, sketches: Array, width: int) -> Array:
    """BANDS + 1 keys for each row. The first covers all the others, so that copies always meet."""
    starts, values = offsets_of(sizes)[:-1], sketches.astype(np.uint32)
    multipliers = scrambled(np.arange(BANDS * width), 3).astype(np.uint32) | np.uint32(1)  # Odd ones permute.
    keys = np.empty((BANDS + 1, len(sizes)), np.uint32)
    for rows, least_of in _minimizers(starts, sizes, values):
        own = np.zeros((BANDS, len(rows)), np.uint32)
        for band, of_band in zip(own, multipliers.reshape(BANDS, width), strict=True):
            for multiplier in of_band:
                band += least_of(multiplier)
                band *= np.uint32(0x9E3779B1)
        keys[1:, rows] = own
    keys[0] = np.add.reduceat(sketches, starts) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return keys


def _minimizers(starts: Array, sizes: Array, values: Array) -> Iterator[tuple[Array, Callable[[np.uint32], Array]]]:
    """Some rows, and a function that gives the least of each one's values after a multiplication.

    `reduceat` spends 20 ns on each row, which was a fifth of a whole build of short rows. So where there are many, they
    become the columns of a matrix, each filled up with its last value.
    """
    heights = (
        np.where(sizes > SHORT_SKETCH, 0, -(-sizes // 3) * 3) if np.mean(sizes <= SHORT_SKETCH) > 0.5 else 0 * sizes
    )
    for height, rows in groups(heights):
        if height:
            matrix = values[starts[rows] + np.minimum(np.arange(height)[:, None], sizes[rows] - 1)]
            yield rows, partial(_least_by_column, matrix, np.empty_like(matrix))
        else:
            own = values if len(rows) == len(sizes) else values[ranges(starts[rows], sizes[rows])]
            yield rows, partial(_least_by_row, own, np.empty_like(own), offsets_of(sizes[rows])[:-1])


def _least_by_row(values: Array, buffer: Array, starts: Array, multiplier: np.uint32) -> Array:
    return np.minimum.reduceat(np.multiply(values, multiplier, out=buffer), starts)


def _least_by_column(matrix: Array, buffer: Array, multiplier: np.uint32) -> Array:
    return np.multiply(matrix, multiplier, out=buffer).min(axis=0)


def footprints(sizes: Array, sketches: Array) -> Array:
    """64 bits for each row, of which every hash in its sketch sets one."""
    return np.bitwise_or.reduceat(np.uint64(1) << (sketches & np.uint64(63)), offsets_of(sizes)[:-1])


def may_reach(threshold: float, sizes: Array, prints: Array) -> Array:
    """False for pairs of short rows that cannot be that similar, which saves reading their sketches.

    Each bit in which two footprints differ stands for at least one shingle that only one of the rows has.
    """
    one, other = sizes.astype(np.int32).T
    unshared = np.maximum(np.bitwise_count(prints[:, 0] ^ prints[:, 1]), np.abs(one - other))
    return ((one + other - unshared) / (one + other + unshared) >= threshold) | (np.maximum(one, other) == SKETCH)


def similarities(sketches: Array, starts: Array, sizes: Array) -> Array:
    """The Jaccard similarity of up to AT_ONCE pairs. `starts` and `sizes` have a line for a pair, and two columns.

    It is exact where both sketches hold all their row's shingles. Otherwise it is that of the shingles whose hashes lie
    in the range that both sketches cover: a random sample of at least SKETCH.
    """
    count = len(starts)
    tags = np.arange(count, dtype=np.uint64) << np.uint64(_HASH_BITS)
    keys = sketches[ranges(starts.ravel(), sizes.ravel())] | np.repeat(tags, sizes.sum(axis=1))
    keys.sort()
    covered = np.where(sizes == SKETCH, sketches[starts + sizes - 1], _HASH_MASK).min(axis=1)
    firsts = offsets_of(sizes.sum(axis=1))[:-1]
    shared = np.add.reduceat(keys[1:] == keys[:-1], firsts, dtype=np.int64)
    return shared / (np.searchsorted(keys, tags | covered, side="right") - firsts - shared)
