"""The keys of texts, as compact arrays: 20 bytes a text, where a dict of hex strings takes 170."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha1
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_128_digest

if TYPE_CHECKING:
    from corpus_assets.core.arrays import Array

KEY = np.dtype("S20")
NO_KEYS = np.empty(0, KEY)


def normalized_utf8(texts: Iterable[str]) -> list[bytes]:
    """What is hashed of each text: its UTF-8 once stripped, with `?` for what cannot be encoded."""
    return [text.strip().encode("utf-8", "replace") for text in texts]


def keys_of(texts: Iterable[str]) -> Array:
    return keys_from(normalized_utf8(texts))


def keys_from(texts: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join([sha1(text).digest() for text in texts]), KEY)


def fingerprints_from(texts: Iterable[bytes]) -> Array:
    """Hashes that cost a seventh of a key. They serve to compare texts, and are never published."""
    return _as_keys(map(xxh3_128_digest, texts))


def distinct_fingerprints(texts: Iterable[str]) -> Array:
    """Of the texts that are not blank, in order of first appearance."""
    return _as_keys(dict.fromkeys(map(xxh3_128_digest, filter(None, normalized_utf8(texts)))))


def _as_keys(digests: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(digests), "S16").astype(KEY)


def joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([NO_KEYS, *parts])


def _prefixes(keys: Array, spare_bits: int) -> Array:
    """Integers that order as the keys' first bits do, and compare ten times faster. Their low bits are zero."""
    prefixes = np.ascontiguousarray(keys).view([("top", ">u8"), ("rest", "V12")])["top"].astype(np.uint64)
    prefixes &= ~np.uint64((1 << spare_bits) - 1)
    return prefixes


def _prefix_order(keys: Array) -> Array:
    """An argsort by prefix. Each position is put in its prefix's low bits, as `sort` is five times faster."""
    spare_bits = len(keys).bit_length()
    packed = _prefixes(keys, spare_bits)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= np.uint64((1 << spare_bits) - 1)
    return packed.view(np.int64)


class KeyIndex:
    """Finds keys in an array of them."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        self._order = _prefix_order(keys)
        self._prefixes = _prefixes(keys, len(keys).bit_length()).take(self._order)
        # Keys with one prefix are nearly always equal, so only those few are sorted by the whole key and position.
        same = self._prefixes[1:] == self._prefixes[:-1]
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))[: len(keys)]
        members = self._order[tied]
        self._order[tied] = members[np.lexsort((members, keys[members]))]
        self._tied = self._order[tied]

    def positions(self, wanted: Array) -> Array:
        """Where each wanted key first stands; -1 where it does not."""
        if not len(self.keys):
            return np.full(len(wanted), -1)
        ascending = _prefix_order(wanted)  # Searching in ascending order keeps the index in the processor's cache.
        prefixes = _prefixes(wanted, len(self.keys).bit_length()).take(ascending)
        found = np.empty(len(wanted), np.int64)
        found[ascending] = self._order.take(np.searchsorted(self._prefixes, prefixes), mode="clip")
        missed = np.flatnonzero(self.keys.take(found) != wanted)
        if len(self._tied) and len(missed):
            found[missed] = self._tied.take(np.searchsorted(self.keys[self._tied], wanted[missed]), mode="clip")
        found[missed[self.keys[found[missed]] != wanted[missed]]] = -1
        return found

    def repeats(self) -> tuple[Array, Array]:
        """The positions, ascending, whose key stands earlier too, and where it first stands."""
        tied = np.sort(self._tied)
        first = self.positions(self.keys[tied])
        return tied[first != tied], first[first != tied]
