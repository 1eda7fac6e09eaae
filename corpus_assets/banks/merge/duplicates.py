"""Compares the rows that a merge skips with those that stay. They lie scattered, a read each, so workers do it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from corpus_assets.banks.format import cosines, differ
from corpus_assets.banks.row_file import RowFiles
from corpus_assets.core.arrays import Array, owners

READ_COST = 250  # The cost of reading one row on its own, in the units of `Workers.map`.


@dataclass(frozen=True)
class Conflict:
    earlier: int
    later: int
    cosine: float
    needed: float


def _agreement(first: Array, second: Array) -> Array:
    """The cosine where the rows are equally long, and less where not: rounding does not stretch a vector."""
    lengths = [np.linalg.norm(rows.astype(np.float64), axis=1) for rows in (first, second)]
    with np.errstate(all="ignore"):
        return cosines(first, second) * np.nan_to_num(2 * lengths[0] * lengths[1] / (lengths[0] ** 2 + lengths[1] ** 2))


def compare_pairs(rows: RowFiles, least: Array, pairs: tuple[Array, Array]) -> tuple[int, Conflict | None]:
    """How many pairs differ, and the first whose cosine is below the `least` of either row's file."""
    first, second = map(rows.take, pairs)
    unequal = np.flatnonzero(differ(first, second))
    earlier, later = (numbers[unequal] for numbers in pairs)
    needed = np.minimum(least[owners(rows.offsets, earlier)], least[owners(rows.offsets, later)])
    found = _agreement(first[unequal], second[unequal])
    conflicts = (Conflict(earlier[at], later[at], found[at], needed[at]) for at in np.flatnonzero(found < needed))
    return len(unequal), next(conflicts, None)
