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


def spellings_of(texts: Iterable[str]) -> list[bytes]:
    """What is hashed of each text: its UTF-8 once stripped, with `?` for what cannot be encoded."""
    return [text.strip().encode("utf-8", "replace") for text in texts]


def keys_of(texts: Iterable[str]) -> Array:
    return keys_from(spellings_of(texts))


def keys_from(spellings: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join([sha1(spelling).digest() for spelling in spellings]), KEY)


def fingerprints_from(spellings: Iterable[bytes]) -> Array:
    """Equal where the keys are, at a seventh of the cost. They are for comparing texts, and never published."""
    return _as_keys(map(xxh3_128_digest, spellings))


def distinct_fingerprints(texts: Iterable[str]) -> Array:
    """Of the texts that are not blank, in order of first appearance."""
    return _as_keys(dict.fromkeys(map(xxh3_128_digest, filter(None, spellings_of(texts)))))


def _as_keys(digests: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(digests), "S16").astype(KEY)


def joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([NO_KEYS, *parts])


def _heads(keys: Array, spare_bits: int) -> Array:
    """Integers that order as the keys' first bits do, and compare ten times faster. Their low bits are zero."""
    heads = np.ascontiguousarray(keys).view([("head", ">u8"), ("rest", "V12")])["head"].astype(np.uint64)
    heads &= ~np.uint64((1 << spare_bits) - 1)
    return heads


def _head_order(keys: Array) -> Array:
    """The positions in order of their heads. They ride in the spare bits: `sort` is five times as fast as `argsort`."""
    spare_bits = len(keys).bit_length()
    packed = _heads(keys, spare_bits)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= np.uint64((1 << spare_bits) - 1)
    return packed.view(np.int64)


class KeyIndex:
    """Finds keys in an array of them."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        self._order = _head_order(keys)
        self._heads = _heads(keys, len(keys).bit_length()).take(self._order)
        # Equal heads are nearly always equal keys. Put just those runs in order of whole key, then position.
        same = self._heads[1:] == self._heads[:-1]
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))[: len(keys)]
        members = self._order[tied]
        self._order[tied] = members[np.lexsort((members, keys[members]))]
        self._tied = self._order[tied]

    def positions(self, wanted: Array) -> Array:
        """Where each wanted key first stands; -1 where it does not."""
        if not len(self.keys):
            return np.full(len(wanted), -1)
        ascending = _head_order(wanted)  # a search in order stays in the processor's cache
        heads = _heads(wanted, len(self.keys).bit_length()).take(ascending)
        found = np.empty(len(wanted), np.int64)
        found[ascending] = self._order.take(np.searchsorted(self._heads, heads), mode="clip")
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
