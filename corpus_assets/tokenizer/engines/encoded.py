"""The ids of many texts, in two flat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corpus_assets.core.arrays import Array, offsets_of, owners


@dataclass(frozen=True)
class Encoded:
    ids: Array  # uint32
    offsets: Array  # text i has ids[offsets[i]:offsets[i + 1]]

    @staticmethod
    def of(rows: Sequence[Array]) -> Encoded:
        return Encoded(np.concatenate([np.empty(0, np.uint32), *rows]), offsets_of([len(row) for row in rows]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    def rows_at(self, positions: Array) -> Array:
        """The distinct texts that hold these positions of `ids`."""
        return np.unique(owners(self.offsets, positions))

    def opened_with(self, first: int) -> Encoded:
        """With this id before each text that does not start with it."""
        lacking = np.diff(self.offsets) == 0
        lacking[~lacking] = self.ids[self.offsets[:-1][~lacking]] != first
        return Encoded(np.insert(self.ids, self.offsets[:-1][lacking], first), self.offsets + offsets_of(lacking))

    def replacing(self, rows: Array, others: Encoded) -> Encoded:
        """With the ids of these texts, given in ascending order, taken from `others`."""
        if len(rows) == len(self):
            return others
        parts, cursor = [], 0
        for number, row in enumerate(rows.tolist()):
            parts += [self.ids[cursor : self.offsets[row]], others[number]]
            cursor = self.offsets[row + 1]
        lengths = np.diff(self.offsets)
        lengths[rows] = np.diff(others.offsets)
        return Encoded(np.concatenate([*parts, self.ids[cursor:]]), offsets_of(lengths))
