"""Pieces: ranges of a token array, and the arithmetic on them. It works in chunks, to keep memory low."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from corpus_assets.core.arrays import Array, offsets_of

SHORTEST = 2  # A piece of one token has nothing to predict.
CHUNK = 1 << 16
# A start and a length share one 64-bit sort key.
LENGTH_BITS = 24
MOST_TOKENS = 1 << (64 - LENGTH_BITS)


@dataclass(frozen=True)
class Pieces:
    starts: Array
    lengths: Array

    @classmethod
    def empty(cls, count: int = 0) -> Pieces:
        return cls(np.empty(count, np.int64), np.empty(count, np.int32))

    @classmethod
    def from_keys(cls, keys: Array) -> Pieces:
        return cls((keys >> LENGTH_BITS).view(np.int64), (keys & ((1 << LENGTH_BITS) - 1)).view(np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, selection: Array | slice) -> Pieces:
        return Pieces(self.starts[selection], self.lengths[selection])

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))

    def chunks(self) -> Iterator[tuple[slice, Array, Array]]:
        """Each stretch, with its starts and lengths as int64, whatever they are stored as."""
        for first in range(0, len(self), CHUNK):
            part = slice(first, first + CHUNK)
            yield part, self.starts[part].astype(np.int64, copy=False), self.lengths[part].astype(np.int64, copy=False)

    def sorted_keys(self) -> Array:
        """One number for each piece, by start. Two lists are permutations of each other if these are equal."""
        keys = np.empty(len(self), np.uint64)
        for part, starts, lengths in self.chunks():
            keys[part] = (starts << LENGTH_BITS | lengths).view(np.uint64)
        keys.sort()
        return keys

    def by_start(self) -> Iterator[Pieces]:
        keys = self.sorted_keys()
        return (Pieces.from_keys(keys[first : first + CHUNK]) for first in range(0, len(keys), CHUNK))

    def first_out_of_range(self, tokens: int, longest: int) -> int | None:
        """The first piece that is too short or too long, or leaves an array of this many tokens."""
        for part, starts, lengths in self.chunks():
            wrong = (lengths < SHORTEST) | (lengths > longest) | (starts < 0) | (starts > tokens - lengths)
            if wrong.any():
                return int(part.start + wrong.argmax())
        return None

    def overlaps(self, others: Pieces) -> Array:
        """Whether each piece shares a position with any of `others`."""
        # The others that touch a piece are those that start before its end, less those that end by its start.
        starts = self.starts.astype(np.int64)
        edges = others.starts.astype(np.int64)
        edges.sort()
        begun = np.searchsorted(edges, starts + self.lengths.astype(np.int64))
        np.add(others.starts, others.lengths, out=edges, dtype=np.int64, casting="unsafe")
        edges.sort()
        return begun > np.searchsorted(edges, starts, side="right")


def joined(parts: list[Pieces], offsets: list[int]) -> Pieces:
    """One list, with each part's starts moved by its offset."""
    whole = Pieces.empty(sum(map(len, parts)))
    for first, part, offset in zip(offsets_of(list(map(len, parts))), parts, offsets, strict=False):
        target = whole[first : first + len(part)]
        target.starts[:], target.lengths[:] = part.starts, part.lengths
        target.starts[:] += offset
    return whole


def cut(documents: Array, longest: int) -> Pieces:
    """The consecutive pieces of documents of these lengths, which lie back to back."""
    counts = -(-documents // longest)
    lasts = np.cumsum(counts) - 1
    lengths = np.full(counts.sum(), longest, np.int32)
    lengths[lasts] = documents - (counts - 1) * longest
    # A last piece of one token takes another from the piece before it.
    lone = lasts[lengths[lasts] == 1]
    lengths[lone - 1] -= 1
    lengths[lone] += 1
    return Pieces(offsets_of(lengths)[:-1], lengths)
