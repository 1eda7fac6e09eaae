"""The split rule: a row's split follows from its own key, so it never moves when other rows come or go."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import (
    Array,
    compress,
    offsets_of,
    string_buffers,
    strings,
    strings_from,
    to_arrow,
    to_numpy,
)
from corpus_assets.sources.format import TEST, TRAIN, VALIDATION

SPLIT_RULE = (
    "A row's key (its split_by value, else its first user turn, else its text) is NFKC-normalised, casefolded and "
    "whitespace-collapsed; its SHA-256 modulo 1000 picks the split, unless the source or the file's name sets one."
)
_HELD_OUT_NAME = re.compile(
    r"(test|validation|valid|val|dev|eval)([-_]?\d+|(_\w+)?[-_]?\d+-of-\d+(-[0-9a-f]+)?)?", re.IGNORECASE
)
_WORD_WEIGHTS = np.array([pow(2, 32 * word, 1000) for word in reversed(range(8))], np.uint64)
_SPACE = 32
_STRETCH = 256
_CACHED_BYTES = 1 << 16


def split_from_name(parts: Sequence[str]) -> int | None:
    """The split that a file's own name, or that of a folder above it, declares."""
    for part in reversed(parts):
        if match := _HELD_OUT_NAME.fullmatch(part.split(".")[0]):
            return TEST if match[1].lower() == "test" else VALIDATION
    return None


def assign_splits(key_hash: Array, bucket: Array, validation: float, test: float) -> Array:
    def below(share: Fraction) -> Array:
        whole, rest = divmod(share * 1000, 1)
        # `key_hash` is the digest's top, so within a bucket it orders rows as the whole digest does.
        return (bucket < whole) | ((bucket == whole) & (key_hash < int(rest * 2**64)))

    first = Fraction(str(validation))
    splits = np.where(below(first + Fraction(str(test))), TEST, TRAIN).astype(np.uint8)
    splits[below(first)] = VALIDATION
    return splits


def hash_keys(keys: pa.LargeStringArray) -> tuple[Array, Array]:
    """The first 8 bytes of each normalised key's SHA-256, and the whole digest modulo 1000."""
    starts, stops, data = normalised(keys)
    view, sha256 = data.data, hashlib.sha256
    digests = b"".join([sha256(view[a:b]).digest() for a, b in zip(starts.tolist(), stops.tolist(), strict=True)])
    words = np.frombuffer(digests, ">u4").reshape(-1, 8)
    return np.frombuffer(digests, ">u8")[::4].astype(np.uint64), (words @ _WORD_WEIGHTS % 1000).astype(np.uint16)


def normalised(keys: pa.LargeStringArray) -> tuple[Array, Array, Array]:
    """`" ".join(NFKC(key).casefold().split())` of every key, as byte ranges, at ten times Python's speed."""
    offsets, data = _fold_non_ascii(*string_buffers(keys))
    if not len(data):
        return offsets[:-1], offsets[1:], data
    text = _fold_ascii(data)
    keep = text != _SPACE
    keep[1:] |= keep[:-1].copy()
    keep[0] = True
    text = compress(text, keep)
    bounds = _count_before(keep, offsets)
    starts, stops = bounds[:-1], bounds[1:]
    starts = starts + ((starts < stops) & (text[np.minimum(starts, len(text) - 1)] == _SPACE))
    return starts, stops - ((starts < stops) & (text[stops - 1] == _SPACE)), text


def _count_before(mask: Array, positions: Array) -> Array:
    """`mask[:position].sum()` for each position, without a running sum as long as the mask."""
    bits = np.packbits(mask, bitorder="little")
    words = np.concatenate([bits, np.zeros(8 - len(bits) % 8, np.uint8)]).view("<u8")
    below = (np.uint64(1) << (positions & 63).astype(np.uint64)) - np.uint64(1)
    counts: Array = offsets_of(np.bitwise_count(words))[positions >> 6] + np.bitwise_count(
        words[positions >> 6] & below
    )
    return counts


def _fold_ascii(data: Array) -> Array:
    """Capitals to small letters, and what `str.split` takes for whitespace (9 to 13, 28 to 32) to spaces."""
    folded = np.empty_like(data)
    for start in range(0, len(data), _CACHED_BYTES):
        part = data[start : start + _CACHED_BYTES]
        lifted = (part - 65 < 26).view(np.uint8)  # uint8 wraps, so one comparison tests a range
        lifted *= np.uint8(32)
        lifted |= part
        blank = part - 9 < 5
        blank |= part - 28 < 4
        np.maximum(lifted, blank.view(np.uint8) * np.uint8(_SPACE), out=folded[start : start + _CACHED_BYTES])
    return folded


def _narrowed(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """U+FF01 to U+FF5E as the ASCII that NFKC would give.

    NFKC is many times faster on text that it leaves as it is, and Chinese has these in every sentence.
    """
    offsets, data = string_buffers(texts)
    leads = np.flatnonzero(data == 0xEF)
    codes = 0xF000 | (data[leads + 1] & 0x3F).astype(np.int64) << 6 | data[leads + 2] & 0x3F
    wide = (codes >= 0xFF01) & (codes <= 0xFF5E)
    if not wide.any():
        return texts
    leads, data, keep = leads[wide], data.copy(), np.ones(len(data), bool)
    data[leads] = codes[wide] - 0xFEE0
    keep[leads + 1] = keep[leads + 2] = False
    return strings_from(_count_before(keep, offsets), compress(data, keep))


def _fold_non_ascii(offsets: Array, data: Array) -> tuple[Array, Array]:
    """NFKC and casefold, of only those stretches that are not ASCII.

    No character combines with an ASCII one after it, so text can be cut before any ASCII byte.
    """
    if data.max(initial=0) < 128:
        return offsets, data
    starts = np.arange(0, len(data), _STRETCH)
    cuts = np.union1d(offsets, starts[data[starts] < 128])
    stretches = strings_from(cuts, data)
    foreign = to_arrow(~to_numpy(pc.string_is_ascii(stretches)))
    folded = []
    for stretch in _narrowed(stretches.filter(foreign)).to_pylist():
        stretch = unicodedata.normalize("NFKC", stretch.replace("\u3000", " ").replace("…", "...")).casefold()
        for space in "\x85\u1680\u2028\u2029":  # the only whitespace outside ASCII that NFKC leaves
            stretch = stretch.replace(space, " ")
        folded.append(stretch)
    new_cuts, new_data = string_buffers(pc.replace_with_mask(stretches, foreign, strings(folded)))
    return new_cuts[np.searchsorted(cuts, offsets)], new_data
