"""The split rule: a row's split follows from its own key, so it never moves when other rows come or go."""

from __future__ import annotations

import hashlib
from fractions import Fraction
from itertools import islice

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, slices
from corpus_assets.sources.format import TEST, TRAIN, VALIDATION
from corpus_assets.sources.text.folding import normalised

SPLIT_RULE = (
    "A row's key (its split_by value, else its first user turn, else its text) is NFKC-normalised, casefolded and "
    "whitespace-collapsed; its SHA-256 modulo 1000 picks the split, unless the source or the file's name sets one."
)
_WORD_WEIGHTS = np.array([pow(2, 32 * word, 1000) for word in reversed(range(8))], np.uint64)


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
    # Every second slice is the space between two keys.
    bounds, sha256 = np.column_stack([starts, stops]).ravel(), hashlib.sha256
    keys_and_gaps = slices(np.append(bounds, len(data)), data)
    digests = b"".join([sha256(key).digest() for key in islice(keys_and_gaps, 0, None, 2)])
    words = np.frombuffer(digests, ">u4").reshape(-1, 8)
    return np.frombuffer(digests, ">u8")[::4].astype(np.uint64), (words @ _WORD_WEIGHTS % 1000).astype(np.uint16)
