"""Chooses the training rows that fill `train_tokens`, tokenizing little more than it keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from math import ceil
from operator import itemgetter

import numpy as np

from corpus_assets.core.arrays import Array, scrambled
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.tables import Frame, Table
from corpus_assets.shards.mixture import weight_numbers
from corpus_assets.shards.settings import Mixture
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet

FIRST_BYTES_PER_TOKEN = 0.25  # far too little, so the first round only measures the true ratio
MARGIN = 1.02


@dataclass
class _Pool:
    rows: Table  # in the order in which they are taken, with their `rank` in it and the `bytes_before` them
    tokens_wanted: int
    counted: Table  # the first of those rows, with their `tokens`
    counted_bytes: int = 0
    counted_tokens: int = 0

    def next_rows(self) -> Table:
        done, found = self.counted.max_rows, self.counted_tokens
        ratio = MARGIN * self.counted_bytes / found if found else FIRST_BYTES_PER_TOKEN * 2 ** done.bit_length()
        limit = self.counted_bytes + (self.tokens_wanted - found) * ratio
        return self.rows.filter(lambda frame: (frame["rank"] >= done) & (frame["bytes_before"] <= limit))

    @property
    def is_short(self) -> bool:
        return self.counted_tokens < self.tokens_wanted and self.counted.max_rows < self.rows.max_rows

    def add(self, counted: Table) -> None:
        self.counted += counted
        self.counted_bytes += counted.total(itemgetter("bytes"))
        self.counted_tokens += counted.total(itemgetter("tokens"))


def fill_budget(
    ledger: DropLedger, candidates: Table, settings: Mixture, seed: int, count_tokens: Callable[[Table], Table]
) -> Table:
    """The candidates that are taken, with the number of their `copies`. The others are dropped.

    `count_tokens` adds the column `tokens`, which is 0 for a row that is unusable. Rows that are `used` are taken last.
    """
    ordered = _pools(ledger.rows, candidates, settings, seed)
    nothing = Table(candidates.workers, [])
    pools = [_Pool(_ranked(rows, number), wanted, nothing) for number, (rows, wanted) in enumerate(ordered)]
    while short := [pool for pool in pools if pool.is_short]:
        counted = count_tokens(sum((pool.next_rows() for pool in short), nothing))
        for number, pool in enumerate(pools):
            pool.add(counted.filter(partial(_has_value, "pool", number)).stored())
    taken = nothing
    for name, pool in zip(settings.weights or [""], pools, strict=True):
        if settings.weights and not pool.counted_tokens:
            raise CorpusError(f"{name} has a weight but no training rows. Remove it from `sources` and `weights`.")
        passes, rest = divmod(pool.tokens_wanted, pool.counted_tokens) if settings.weights else (0, pool.tokens_wanted)
        in_order = pool.counted.sorted("rank", pool.counted.max_rows + 1)
        own = (
            in_order.with_total_before("tokens_before", itemgetter("tokens"))
            .map(partial(_taken, passes, rest))
            .stored()
        )
        ledger.drop(pool.rows.filter(partial(_ranks_from, own.max_rows)).select(*ORIGIN), "over_budget")
        taken += own
    return taken


def _has_value(name: str, value: int, frame: Frame) -> Array:
    return frame[name] == value


def _ranks_from(rank: int, frame: Frame) -> Array:
    return frame["rank"] >= rank


def _taken(passes: int, rest: int, frame: Frame) -> Frame:
    """Every row is taken for each whole pass, and once more if it starts within the tokens that are left."""
    copies = passes + (frame["tokens_before"] < rest).astype(np.int64)
    return (frame | {"copies": copies})[copies > 0]


def _ranked(rows: Table, pool: int) -> Table:
    ranked = rows.numbered("rank").with_total_before("bytes_before", itemgetter("bytes"))
    return ranked.assign(pool=lambda frame: np.full(len(frame), pool, np.uint16))


def _pools(rows: RowSet, candidates: Table, settings: Mixture, seed: int) -> list[tuple[Table, int]]:
    """For each, its rows in order and the tokens that it is to give."""
    budget, size_of = settings.train_tokens or 0, itemgetter("bytes")
    # Scrambled twice, so that this order is neither the stream's nor that of the tokenizer's sample.
    shuffled = candidates.assign(key=lambda frame: scrambled(scrambled(frame["text_hash"], 0), seed)).sorted("key")
    ordered = shuffled.filter(lambda frame: ~frame["used"]) + shuffled.filter(itemgetter("used"))
    if weights := settings.weights:
        total = sum(Fraction(str(weight)) for weight in weights.values())
        numbered = ordered.assign(pool=weight_numbers(rows, candidates, settings))
        return [
            (
                numbered.filter(partial(_has_value, "pool", number)).stored(),
                ceil(budget * Fraction(str(weight)) / total),
            )
            for number, weight in enumerate(weights.values())
        ]

    def group_of(frame: Frame) -> Array:
        return 2 * frame["input"].astype(np.int32) + frame["used"]

    # There is one pool, in which all sources are used up at the same pace.
    totals = ordered.totals(group_of, size_of)
    sizes = np.array([totals[group] for group in range(2 * len(settings.sources))], np.int64)
    paced = ordered.with_total_before("progress", size_of, group_of).assign(
        progress=lambda frame: frame["used"] + frame["progress"] / sizes[group_of(frame)]
    )
    return [(paced.sorted("progress", limit=2), budget)]
