"""Compares the rows that a merge skips with those that stay. They lie scattered, a read each, so workers do it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from corpus_assets.banks.format import cosines, differ
from corpus_assets.banks.row_file import RowFiles
from corpus_assets.core.arrays import Array, owners

READ_COST = 250  # of one scattered row, in the workers' units


@dataclass(frozen=True)
class Conflict:
    earlier: int
    later: int
    cosine: float
    needed: float


def compare_pairs(rows: RowFiles, least: Array, pairs: tuple[Array, Array]) -> tuple[int, Conflict | None]:
    """How many pairs differ, and the first whose cosine is below the `least` of either row's file."""
    first, second = map(rows.take, pairs)
    unequal = np.flatnonzero(differ(first, second))
    earlier, later = (numbers[unequal] for numbers in pairs)
    needed = np.maximum(least[owners(rows.offsets, earlier)], least[owners(rows.offsets, later)])
    found = cosines(first[unequal], second[unequal])
    conflicts = (Conflict(earlier[at], later[at], found[at], needed[at]) for at in np.flatnonzero(found < needed))
    return len(unequal), next(conflicts, None)
