"""A mark for each row of a table: the one thing about every row that the building process holds."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.tables.frame import Frame
from corpus_assets.core.tables.scratch import Scratch, Stored
from corpus_assets.core.tables.table import Table

_MANY_TASKS = 64  # each is sent the marks, so all but the fewest go into a file


class RowMask:
    """Rows are known by their column `position`, from 0."""

    def __init__(self, table: Table, count: int) -> None:
        self._new_scratch = table.scratch
        self._bits = np.zeros(count // 8 + 1, np.uint8)
        self._test: Callable[[Frame], Array] | None = None

    def mark(self, table: Table) -> None:
        for positions in table.results(lambda frame: frame["position"]):
            np.bitwise_or.at(self._bits, positions >> 3, (1 << (positions & 7)).astype(np.uint8))
            self._test = None

    def test(self) -> Callable[[Frame], Array]:
        """A function for the workers, which says of each row of a frame whether it is marked by now."""
        if self._test is None:
            scratch = self._new_scratch()
            self._test = partial(_marked, scratch, scratch.store(Frame({"bits": self._bits.copy()}), _MANY_TASKS))
        return self._test


def _marked(scratch: Scratch, stored: Stored, frame: Frame) -> Array:
    bits, positions = scratch.read(stored)["bits"], frame["position"]
    return (bits[positions >> 3] >> (positions & 7).astype(np.uint8) & 1).view(bool)
