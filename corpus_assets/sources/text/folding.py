"""`" ".join(NFKC(text).casefold().split())` of many texts at once, with no Python object for most of them."""

from __future__ import annotations

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import (
    Array,
    compress,
    offsets_of,
    owners,
    string_buffers,
    strings,
    strings_from,
    to_arrow,
    union_of,
)
from corpus_assets.sources.text.unicode14 import nfkc_casefold

_SPACE = 32
_STRETCH = 256
_CACHED_BYTES = 1 << 16
_SLAB_BYTES = 1 << 18
_FILLER = 0xFF  # never in UTF-8; it pads a character that folds to fewer bytes
_UNKNOWN, _UNCHANGED, _NEEDS_CONTEXT = range(3)  # any other entry of the table is the bytes of the folded character


def normalised(texts: pa.LargeStringArray) -> tuple[Array, Array, Array]:
    """Where each normalised text starts and stops, and the bytes. Only spaces lie between two texts."""
    offsets, data = _fold_non_ascii(*string_buffers(texts))
    if not len(data):
        return offsets[:-1], offsets[1:], data
    text = _fold_ascii(data)
    keep = text != _SPACE
    keep[1:] |= keep[:-1].copy()
    keep[0] = True
    bounds, text = _count_before(keep, offsets), compress(text, keep)
    starts, stops = bounds[:-1], bounds[1:]
    starts = starts + ((starts < stops) & (text[np.minimum(starts, len(text) - 1)] == _SPACE))
    return starts, stops - ((starts < stops) & (text[stops - 1] == _SPACE)), text


def code_points(data: Array, at: Array) -> tuple[Array, Array]:
    """The code point and the length of the UTF-8 characters at these places. Three spare bytes must end `data`."""
    four = np.ndarray(len(data) - 3, ">u4", data, strides=1)[at].astype(np.uint32)
    first = (four >> 24).astype(np.uint8)
    widths = (first >= 0xC0).view(np.uint8) + (first >= 0xE0) + (first >= 0xF0) + np.uint8(1)
    lead = (first & (np.uint8(0x7F) >> (widths - 1))).astype(np.uint32)
    points = lead << 18 | (four >> 4) & 0x3F000 | (four >> 2) & 0xFC0 | four & 0x3F
    return points >> (24 - 6 * widths), widths


def _count_before(mask: Array, positions: Array) -> Array:
    """`mask[:position].sum()` for each position, without a running sum as long as the mask."""
    bits = np.packbits(mask, bitorder="little")
    words = np.concatenate([bits, np.zeros(8 - len(bits) % 8, np.uint8)]).view("<u8")
    below = (np.uint64(1) << (positions & 63).astype(np.uint64)) - np.uint64(1)
    return offsets_of(np.bitwise_count(words))[positions >> 6] + np.bitwise_count(words[positions >> 6] & below)


def _fold_ascii(data: Array) -> Array:
    """Capitals to small letters, and what `str.split` takes for whitespace (9 to 13, 28 to 32) to spaces."""
    folded = np.empty_like(data)
    for start in range(0, len(data), _CACHED_BYTES):
        part = data[start : start + _CACHED_BYTES]
        lifted = (part - 65 < 26).view(np.uint8)  # uint8 wraps, so one comparison tests a range.
        lifted *= np.uint8(32)
        lifted |= part
        blank = part - 9 < 5
        blank |= part - 28 < 4
        np.maximum(lifted, blank.view(np.uint8) * np.uint8(_SPACE), out=folded[start : start + _CACHED_BYTES])
    return folded


def _fold_non_ascii(offsets: Array, data: Array) -> tuple[Array, Array]:
    """Characters are replaced in place from a table. Python folds the stretches that hold one which cannot be.

    No character combines with an ASCII one after it, so text can be cut before any ASCII byte.
    """
    if data.max(initial=0) < 128:
        return offsets, data
    starts = np.arange(0, len(data), _STRETCH)
    cuts = union_of(offsets, starts[data[starts] < 128])
    needs_context = np.zeros(len(cuts) - 1, bool)
    padded = np.concatenate([data, np.zeros(3, np.uint8)])
    for start in range(0, len(data), _SLAB_BYTES):
        at = start + np.flatnonzero(data[start : start + _SLAB_BYTES] >= 0xC0)
        points, widths = code_points(padded, at)
        entries = _entries(points)
        needs_context[owners(cuts, at[entries == _NEEDS_CONTEXT])] = True
        changed = np.flatnonzero(entries > _NEEDS_CONTEXT)
        for byte in range(4):
            changed = changed[widths[changed] > byte]
            padded[at[changed] + byte] = entries[changed] >> 8 * byte & 0xFF
    folded = padded[:-3]
    if needs_context.any():
        mask = to_arrow(needs_context)
        by_python = strings([_folded(stretch) for stretch in strings_from(cuts, data).filter(mask).to_pylist()])
        new_cuts, folded = string_buffers(pc.replace_with_mask(strings_from(cuts, folded), mask, by_python))
        offsets = new_cuts[np.searchsorted(cuts, offsets)]
    if folded.max() < _FILLER:
        return offsets, folded
    keep = folded != _FILLER
    return _count_before(keep, offsets), compress(folded, keep)


def _folded(text: str) -> str:
    text = nfkc_casefold(text)
    for space in "\x85\u1680\u2028\u2029":  # These are the only whitespace outside ASCII that NFKC leaves.
        text = text.replace(space, " ")
    return text


def _entries(points: Array) -> Array:
    table = _table()
    entries = table.take(points)
    if not entries.all():  # The table is filled as needed, as all of Unicode would take seconds.
        new = np.unique(points[entries == _UNKNOWN])
        table[new] = [_entry(chr(point)) for point in new.tolist()]
        entries = table.take(points)
    return entries


def _entry(character: str) -> int:
    before, after = character.encode(), _folded(character).encode()
    first = unicodedata.normalize("NFKD", character)[0]
    category = unicodedata.category(first)
    # Only these join or change places with what precedes them: marks, Hangul jamo and a few letters past U+FFFF.
    attaches = category[0] == "M" or "\u1160" <= first <= "\u11ff" or (first > "\uffff" and category == "Lo")
    if attaches or len(after) > len(before):
        return _NEEDS_CONTEXT
    if after == before:
        return _UNCHANGED
    return int.from_bytes(after.ljust(4, b" " if after == b" " else bytes([_FILLER])), "little")


@cache
def _table() -> Array:
    return np.zeros(0x110000, np.uint32)
