"""Joins similar rows into clusters. Rows are known by rank, and the lowest rank of a cluster is its keeper."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.curation.near_dedup.signatures import KEYS, Signatures

PAIRS_AT_ONCE = 1 << 19


class Forest:
    """Union-find that also remembers the pairs that joined each cluster, which form a tree."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count, dtype=np.uint32)
        # A row's neighbours in the tree are kept as their number and their XOR: 8 bytes a row, whatever its shape.
        self._degrees, self._neighbours = np.zeros(count, np.uint32), np.zeros(count, np.uint32)

    def keepers(self, rows: Array) -> Array:
        found = self._parents[rows]
        while not np.array_equal(above := self._parents[found], found):
            self._parents[found] = self._parents[above]
            found = self._parents[found]
        self._parents[rows] = found
        return found

    def join(self, first: Array, second: Array) -> None:
        parents, degrees, neighbours = self._parents.data, self._degrees.data, self._neighbours.data

        def root(row: int) -> int:
            while (parent := parents[row]) != row:
                parents[row] = parents[parent]
                row = parents[row]
            return row

        for one, other in zip(first.data, second.data, strict=True):
            low, high = root(one), root(other)
            if low != high:
                parents[max(low, high)] = min(low, high)
                degrees[one] += 1
                degrees[other] += 1
                neighbours[one] ^= other
                neighbours[other] ^= one

    def followers(self) -> tuple[Array, Array]:
        """The rows that are no keepers, and for each the similar row that is one step nearer to its keeper.

        Leaves are cut off until the keepers are left: a leaf's one neighbour is that step. It can be called once.
        """
        rows = np.flatnonzero(self._parents != np.arange(len(self._parents), dtype=np.uint32)).astype(np.uint32)
        parents, degrees, neighbours = self._parents.data, self._degrees.data, self._neighbours.data
        for row in rows.data:
            while degrees[row] == 1 and parents[row] != row:
                step = neighbours[row]
                degrees[row] = 0
                degrees[step] -= 1
                neighbours[step] ^= row
                row = step
        return rows, self._neighbours[rows]


def find_clusters(signatures: Signatures, count: int) -> tuple[Array, Array, Array]:
    """The rows that are no keepers, their keepers, and their matches: the keeper if similar, else a step to it."""
    forest = Forest(count)
    for band in range(KEYS if count else 0):
        for first, second in _candidates(*signatures.buckets(band)):
            apart = forest.keepers(first) != forest.keepers(second)
            first, second = first[apart], second[apart]
            similar = signatures.similar(first, second)
            forest.join(first[similar], second[similar])
    rows, matches = forest.followers()
    keepers = forest.keepers(rows)
    for start in range(0, len(rows), PAIRS_AT_ONCE):
        indirect = start + np.flatnonzero(matches[start : start + PAIRS_AT_ONCE] != keepers[start:][:PAIRS_AT_ONCE])
        direct = indirect[signatures.similar(rows[indirect], keepers[indirect])]
        matches[direct] = keepers[direct]
    return rows, keepers, matches


def _candidates(members: Array, leads: Array) -> Iterator[tuple[Array, Array]]:
    """Each row with the first of its bucket, and with the row before it. So a bucket costs its size, not the square."""
    firsts = np.flatnonzero(leads)
    for start in range(0, len(members), PAIRS_AT_ONCE):
        places = start + np.flatnonzero(~leads[start : start + PAIRS_AT_ONCE])
        yield members[firsts[np.searchsorted(firsts, places) - 1]], members[places]
        places = places[~leads[places - 1]]
        yield members[places - 1], members[places]
