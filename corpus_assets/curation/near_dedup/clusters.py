"""Joins similar rows into clusters. The row of a cluster that has the lowest rank is its keeper."""

from __future__ import annotations

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.tables import EMPTY, Frame
from corpus_assets.curation.near_dedup.signatures import Signatures

PAIRS_AT_ONCE = 1 << 19
TYPICAL_PAIR_COST = 500


class Forest:
    """Union-find that also remembers the pairs that joined each cluster, which form a tree."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count, dtype=np.uint32)
        # A row's neighbours in the tree are kept as their number and their XOR: 8 bytes a row, whatever its shape.
        self._degrees, self._neighbours = np.zeros(count, np.uint32), np.zeros(count, np.uint32)

    def roots(self, rows: Array) -> Array:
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

    @property
    def members(self) -> Array:
        """The rows that have been joined to any other."""
        return np.flatnonzero(self._degrees).astype(np.uint32)

    def steps(self, followers: Array, keepers: Array) -> Array:
        """For each row that is no keeper, the similar row that is one step nearer to its keeper.

        Leaves are cut off until the keepers are left: a leaf's one neighbour is that step. It can be called once.
        """
        self._degrees[keepers] += 2  # A keeper then never counts as a leaf.
        degrees, neighbours = self._degrees.data, self._neighbours.data
        for row in followers.data:
            while degrees[row] == 1:
                step = neighbours[row]
                degrees[row] = 0
                degrees[step] -= 1
                neighbours[step] ^= row
                row = step
        return self._neighbours[followers]


def find_clusters(signatures: Signatures) -> Frame:
    """Each follower's `slot`, its `keeper`, and its `match`: the keeper if that is similar, else a step to it."""
    forest = Forest(signatures.table.max_rows)
    for candidates in signatures.candidates():
        for start in range(0, len(candidates), PAIRS_AT_ONCE):
            pairs = candidates[start : start + PAIRS_AT_ONCE]
            pairs = pairs[forest.roots(pairs["first"]) != forest.roots(pairs["second"])]
            pairs = pairs[signatures.similar(pairs)]
            forest.join(pairs["first"], pairs["second"])
    if not len(members := forest.members):
        return EMPTY
    roots = forest.roots(members)
    order = np.lexsort([signatures.table.take(members, "rank")["rank"], roots])
    members, is_keeper = members[order], np.append(True, np.diff(roots[order]) != 0)
    followers, keepers = members[~is_keeper], members[is_keeper][np.cumsum(is_keeper) - 1][~is_keeper]
    matches = forest.steps(followers, keepers)
    indirect = np.flatnonzero(matches != keepers)
    costs = np.full(len(indirect), TYPICAL_PAIR_COST)
    direct = indirect[
        signatures.similar(Frame({"first": followers[indirect], "second": keepers[indirect], "cost": costs}))
    ]
    matches[direct] = keepers[direct]
    return Frame({"slot": followers, "keeper": keepers, "match": matches})
