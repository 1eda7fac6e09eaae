"""Chooses the training rows that fill `train_tokens`, tokenizing little more than it keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil

import numpy as np

from corpus_assets.core.arrays import Array, groups, scrambled
from corpus_assets.core.errors import CorpusError
from corpus_assets.shards.mixture import weight_numbers
from corpus_assets.shards.settings import Mixture
from corpus_assets.sources.format import Rows

FIRST_BYTES_PER_TOKEN = 0.25  # far too little, so the first round only measures the true ratio
MARGIN = 1.02


@dataclass
class _Pool:
    positions: Array  # in the order in which they are taken
    tokens_wanted: int
    tokens: Array = field(default_factory=lambda: np.empty(0, np.int64))  # of the rows tokenized so far

    def next_rows(self, rows: Rows) -> Array:
        done, found = len(self.tokens), int(self.tokens.sum())
        if found >= self.tokens_wanted:
            return self.positions[:0]
        sizes = rows.table["bytes"][self.positions]
        ratio = MARGIN * sizes[:done].sum() / found if found else FIRST_BYTES_PER_TOKEN * 2 ** done.bit_length()
        count = np.searchsorted(np.cumsum(sizes[done:], dtype=np.int64), (self.tokens_wanted - found) * ratio) + 1
        return self.positions[done : done + count]


def fill_budget(
    rows: Rows,
    inputs: Array,
    candidates: Array,
    settings: Mixture,
    seed: int,
    count_tokens: Callable[[Array], Array],
    used: Array,
) -> tuple[Array, Array]:
    """The rows that are taken, and how many times each.

    `count_tokens` tokenizes rows, and gives 0 for any that is unusable. Rows in the mask `used` are taken last.
    """
    pools = _pools(rows, inputs, candidates, settings, seed, used)
    while any(map(len, batches := [pool.next_rows(rows) for pool in pools])):
        counts = np.split(count_tokens(np.concatenate(batches)), np.cumsum([len(batch) for batch in batches])[:-1])
        for pool, new in zip(pools, counts, strict=True):
            pool.tokens = np.concatenate([pool.tokens, new])
    taken, copies = [], []
    for name, pool in zip(settings.weights or [""], pools, strict=True):
        available = int(pool.tokens.sum())
        passes, rest = 0, pool.tokens_wanted
        if settings.weights:
            if not available:
                raise CorpusError(f"{name} has a weight but no training rows. Remove it from `sources` and `weights`.")
            passes, rest = divmod(pool.tokens_wanted, available)
        times = passes + (np.cumsum(pool.tokens) - pool.tokens < rest)
        taken.append(pool.positions[: len(times)][times > 0])
        copies.append(times[times > 0])
    return np.concatenate(taken), np.concatenate(copies)


def _pools(rows: Rows, inputs: Array, candidates: Array, settings: Mixture, seed: int, used: Array) -> list[_Pool]:
    budget = settings.train_tokens or 0
    # Scrambled twice, so that this order is neither the stream's nor that of the tokenizer's sample.
    candidates = candidates[
        np.argsort(scrambled(scrambled(rows.table["text_hash"][candidates], 0), seed), kind="stable")
    ]
    candidates = candidates[np.argsort(used[candidates], kind="stable")]
    if weights := settings.weights:
        total = sum(Fraction(str(weight)) for weight in weights.values())
        numbers = weight_numbers(rows, inputs, candidates, settings)
        return [
            _Pool(candidates[numbers == number], ceil(budget * Fraction(str(weight)) / total))
            for number, weight in enumerate(weights.values())
        ]
    # One pool, in which all sources are used up at the same pace.
    progress = used[candidates].astype(float)
    for _, members in groups(2 * inputs[candidates].astype(np.int32) + used[candidates]):
        sizes = rows.table["bytes"][candidates[members]].astype(np.int64)
        progress[members] += (np.cumsum(sizes) - sizes) / sizes.sum()
    return [_Pool(candidates[np.argsort(progress, kind="stable")], budget)]
