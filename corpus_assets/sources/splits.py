"""The split rule: a row's split follows from its own key, so it never moves when other rows come or go."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array
from corpus_assets.sources.folding import normalised
from corpus_assets.sources.format import TEST, TRAIN, VALIDATION
from corpus_assets.sources.listing import Found

SPLIT_RULE = (
    "A row's key (its split_by value, else its first user turn, else its text) is NFKC-normalised, casefolded and "
    "whitespace-collapsed; its SHA-256 modulo 1000 picks the split, unless the source or the file's name sets one."
)
_HELD_OUT_NAME = re.compile(
    r"(test|validation|valid|val|dev|eval)([-_]?\d+|(_\w+)?[-_]?\d+-of-\d+(-[0-9a-f]+)?)?", re.IGNORECASE
)
_WORD_WEIGHTS = np.array([pow(2, 32 * word, 1000) for word in reversed(range(8))], np.uint64)


def split_from_name(parts: Sequence[str]) -> int | None:
    """The split that a file's own name, or that of a folder above it, declares."""
    for part in reversed(parts):
        if match := _HELD_OUT_NAME.fullmatch(part.split(".")[0]):
            return TEST if match[1].lower() == "test" else VALIDATION
    return None


def declared_splits(files: Sequence[Found]) -> dict[str, int]:
    """The files that are held out by name. A root's own name counts beside another: `[raw/train, raw/test]`."""
    places = {root: PurePosixPath(root) for root in {file.root for file in files}}
    roots = set(places.values())
    siblings = Counter(place.parent for place in roots if not place.parent.name.endswith(":"))  # buckets are none
    own_names = {
        root: [place.name] * (siblings[place.parent] > 1 or place.parent in roots) for root, place in places.items()
    }
    splits = {file.name: split_from_name([*own_names[file.root], *file.below_root.split("/")]) for file in files}
    return {name: split for name, split in splits.items() if split}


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
