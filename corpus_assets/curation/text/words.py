"""Cuts normalised text into words and hashes them, with no Python object for a word."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from corpus_assets.core.arrays import Array, offsets_of, scrambled, to_arrow
from corpus_assets.curation.text.characters import LETTER, SEPARATOR, WHOLE, classes_of
from corpus_assets.sources.text.folding import code_points, normalised

WORDS_VERSION = (1, "14.0.0")  # raise it when the same text would give other hashes
SLAB_BYTES = 1 << 18  # its words' arrays stay in the processor's cache
LONG_WORD = 64  # a word of more bytes is hashed by itself
VERBATIM_BYTES = 1 << 16


@dataclass(frozen=True)
class Words:
    hashes: Array  # uint64
    quarters: Array  # how much of a word each counts for
    offsets: Array  # of each text's words

    def of_texts(self, start: int, stop: int) -> Words:
        offsets = self.offsets[start : stop + 1]
        own = slice(offsets[0], offsets[-1])
        return Words(self.hashes[own], self.quarters[own], offsets - offsets[0])


def split_words(texts: pa.LargeStringArray) -> Words:
    starts, _, data = normalised(texts)
    return _words(starts, data, symbols=False)


def whole_hashes(texts: pa.LargeStringArray, chosen: Array) -> Array:
    """For the chosen texts, too short for an n-gram: a hash of their words and symbols, in order.

    `2+3` differs from `2*3`, but not from `2 + 3?`. A text of punctuation alone, or a huge one, is hashed as it stands.
    """
    if not len(chosen):
        return np.empty(0, np.uint64)
    starts, stops, data = normalised(texts.take(to_arrow(chosen)))
    verbatim = stops - starts > VERBATIM_BYTES
    hashes = np.empty(len(chosen), np.uint64)
    if verbatim.any():
        hashes[~verbatim] = whole_hashes(texts, chosen[~verbatim])
    else:
        words = _words(starts, data, symbols=True)
        counts = np.diff(words.offsets)
        places = np.arange(len(words.hashes)) - np.repeat(words.offsets[:-1], counts)
        verbatim = counts == 0
        terms = scrambled(words.hashes + places.view(np.uint64), 1)
        hashes[~verbatim] = np.add.reduceat(terms, words.offsets[:-1][~verbatim])
    hashes[verbatim] = _hash_each(data, starts[verbatim], stops[verbatim])
    return hashes


def _words(text_starts: Array, data: Array, *, symbols: bool) -> Words:
    hashes, quarters = [np.empty(0, np.uint64)], [np.empty(0, np.uint8)]
    counts = np.zeros(len(text_starts), np.int64)
    begin, size = 0, SLAB_BYTES
    while begin < len(data):
        end = min(begin + size, len(data))
        while end < len(data) and data[end] & 0xC0 == 0x80:  # A slab must not end inside a character.
            end += 1
        low, high = np.searchsorted(text_starts, [begin, end], side="right")
        breaks = text_starts[low:high] - begin
        slab = np.concatenate([data[begin:end], np.zeros(8, np.uint8)])
        starts, stops, weights = _find_words(slab, breaks, symbols)
        if end < len(data) and len(stops) and stops[-1] == end - begin:  # The last word may go on in the next slab.
            if starts[-1] == 0:
                size *= 2
                continue
            end = begin + int(starts[-1])
            starts, stops, weights = starts[:-1], stops[:-1], weights[:-1]
        hashes.append(_hash_words(slab, starts, stops))
        quarters.append(weights)
        shares = np.diff(np.searchsorted(starts, breaks), prepend=0, append=len(starts))
        counts[max(low - 1, 0) : high] += shares if low else shares[1:]
        begin, size = end, SLAB_BYTES
    return Words(np.concatenate(hashes), np.concatenate(quarters), offsets_of(counts))


def _find_words(slab: Array, breaks: Array, symbols: bool) -> tuple[Array, Array, Array]:
    """Where each word starts and stops, and its weight. The slab ends in zeros, and no word crosses a break."""
    inside = slab - 97 < 26  # uint8 wraps, so one comparison tests a range.
    inside |= slab - 48 < 10
    special = slab >= 0xC0  # the first byte of a character outside ASCII
    if symbols:
        special |= ~inside & (slab - 33 < 94)
    inside |= slab >= 0x80
    at = np.flatnonzero(special)
    points, widths = code_points(slab, at)
    classes = classes_of(points, symbols)
    gaps = np.flatnonzero(classes == SEPARATOR)
    for byte in range(4):
        inside[at[gaps] + np.minimum(byte, widths[gaps] - 1)] = False
    alone = np.flatnonzero((classes != SEPARATOR) & (classes != LETTER))
    inside[at[alone]] = True

    joined = np.zeros(len(slab), bool)  # to the byte before
    np.logical_and(inside[1:], inside[:-1], out=joined[1:])
    joined[breaks] = joined[at[alone]] = joined[at[alone] + widths[alone]] = False
    starts, stops = np.flatnonzero(inside > joined), np.flatnonzero(inside[:-1] > joined[1:]) + 1
    weights = np.full(len(starts), WHOLE, np.uint8)
    light = alone[classes[alone] != WHOLE]
    weights[np.searchsorted(starts, at[light])] = classes[light]
    return starts, stops, weights


def _hash_words(slab: Array, starts: Array, stops: Array) -> Array:
    eight = np.ndarray(len(slab) - 7, "<u8", slab, strides=1)  # the eight bytes from every place
    lengths = stops - starts
    hashes = eight[starts]
    hashes <<= (np.maximum(8 - lengths, 0) << 3).view(np.uint64)  # This shifts out the bytes that follow the word.
    longer = np.flatnonzero(lengths > 8)
    for done in range(8, LONG_WORD, 8):
        if not len(longer):
            break
        left = lengths[longer] - done
        more = eight[starts[longer] + done] << (np.maximum(8 - left, 0) << 3).view(np.uint64)
        hashes[longer] = scrambled(hashes[longer], 2) ^ more
        longer = longer[left > 8]
    hashes[longer] = _hash_each(slab, starts[longer], stops[longer])
    return scrambled(hashes, 0)


def _hash_each(data: Array, starts: Array, stops: Array) -> Array:
    ranges = zip(starts.tolist(), stops.tolist(), strict=True)
    return np.array([xxhash.xxh3_64_intdigest(data.data[start:stop]) for start, stop in ranges], np.uint64)
