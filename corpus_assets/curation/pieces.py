"""Work that is done once for a work unit of pieces, on all of its rows, and cached."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.cache import Cache, Entry, EntryWriter, cache_key
from corpus_assets.core.process import release_freed_memory
from corpus_assets.core.stage import Job
from corpus_assets.curation.text.words import WORDS_VERSION
from corpus_assets.sources.format import Rows
from corpus_assets.sources.parts import parts_of
from corpus_assets.sources.reading import WorkUnit

SLOWNESS = 2  # than tokenizing, which is what a task's cost is measured in
Fill = Callable[[WorkUnit, EntryWriter], None]


@dataclass(frozen=True)
class _Share:
    unit: WorkUnit
    bytes: int
    indices: Array  # ascending, in the work unit; a row that two inputs hold comes twice
    positions: Array  # of each in the rows


class PieceWork:
    def __init__(self, job: Job[Any], rows: Rows, area: str, depends_on: object) -> None:
        self._job = job
        self._shares = []
        purpose = cache_key(WORDS_VERSION, depends_on)
        for part, slots, inverse in parts_of(job, rows, np.arange(len(rows), dtype=np.uint32), area, lambda _: purpose):
            order = np.argsort(inverse, kind="stable")
            self._shares.append(
                _Share(part.unit, part.bytes, part.indices[inverse[order]], slots[order].astype(np.uint32))
            )
        self._cache = job.cache(area, [])
        self.missing = [share for share in self._shares if self._cache.get(share.unit.key) is None]

    @property
    def paths(self) -> list[Path]:
        """Of the entries, in their order."""
        return [self._cache.path(share.unit.key) for share in self._shares]

    def complete(self, fill: Fill, label: str) -> None:
        """Make the entries that the cache lacks."""
        release_freed_memory()
        tasks = [share.unit for share in self.missing]
        self._job.work["bytes_hashed"] += sum(share.bytes for share in self.missing)
        costs = [share.bytes * SLOWNESS + share.unit.opening_cost for share in self.missing]
        self._job.workers.map(partial(_make, self._cache, fill), tasks, label=label, costs=costs)

    def entries(self) -> Iterator[tuple[Entry, Array, Array]]:
        """Each work unit's entry, the wanted rows' indices in it (ascending), and their positions in the rows."""
        for share in self._shares:
            yield self._cache.require(share.unit.key), share.indices, share.positions


def _make(cache: Cache, fill: Fill, unit: WorkUnit) -> None:
    with cache.create(unit.key) as entry:
        fill(unit, entry)
