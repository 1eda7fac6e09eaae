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


def keys_of(texts: Iterable[str]) -> Array:
    """The SHA-1 of each stripped text's UTF-8, with `?` for what cannot be encoded."""
    return np.frombuffer(b"".join([sha1(text.strip().encode("utf-8", "replace")).digest() for text in texts]), KEY)


def fingerprints_of(texts: Iterable[str]) -> Array:
    """Equal where the keys are, at a third of the cost. They are for comparing texts, and never published."""
    digests = [xxh3_128_digest(text.strip().encode("utf-8", "replace")) for text in texts]
    return np.frombuffer(b"".join(digests), "S16").astype(KEY)


def joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([NO_KEYS, *parts])


def _heads(keys: Array) -> Array:
    """Integers that order as the keys' first 8 bytes do, and compare ten times faster."""
    return np.ascontiguousarray(keys).view([("head", ">u8"), ("rest", "V12")])["head"].astype(np.uint64)


class KeyIndex:
    """Finds keys in an array of them."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        heads = _heads(keys)
        self._order = np.argsort(heads)
        self._heads = heads[self._order]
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
        heads = _heads(wanted)
        ascending = np.argsort(heads)  # a search in order stays in the processor's cache
        found = np.empty(len(wanted), np.int64)
        found[ascending] = self._order.take(np.searchsorted(self._heads, heads[ascending]), mode="clip")
        missed = np.flatnonzero(self.keys[found] != wanted)
        if len(self._tied) and len(missed):
            found[missed] = self._tied.take(np.searchsorted(self.keys[self._tied], wanted[missed]), mode="clip")
        found[missed[self.keys[found[missed]] != wanted[missed]]] = -1
        return found

    def repeats(self) -> tuple[Array, Array]:
        """The positions, ascending, whose key stands earlier too, and where it first stands."""
        tied = np.sort(self._tied)
        first = self.positions(self.keys[tied])
        return tied[first != tied], first[first != tied]
