"""Which records a batch holds. It is a function of the version and the step alone."""

from __future__ import annotations

from functools import lru_cache
from math import gcd
from operator import index

import numpy as np

from corpus_assets.core.arrays import scrambled
from corpus_assets.loaders.errors import LoaderError

EPOCH_SEED_STRIDE = 1_000_003
FEISTEL_ROUNDS = 6
PERMUTED_BLOCK = 8192  # places that are worked out together, as one batch alone would take longer than reading it


def ordinals(step: int, batch_size: int, rank: int, world_size: int) -> range:
    """This rank's places, at this step, in the one sequence that all ranks share."""
    # Python's integers, unlike NumPy's, cannot overflow.
    step, batch_size, rank, world_size = map(index, (step, batch_size, rank, world_size))
    if step < 0 or batch_size < 1 or not 0 <= rank < world_size:
        raise LoaderError(
            "The step counts from 0, batch_size from 1, and rank from 0 to world_size - 1; "
            f"got step {step}, batch_size {batch_size}, rank {rank} and world_size {world_size}."
        )
    first = (step * world_size + rank) * batch_size
    return range(first, first + batch_size)


def shuffled(places: range, count: int, seed: int) -> list[int]:
    """The record at each place. Every epoch of `count` places holds each record once."""
    records: list[int] = []
    while places:
        epoch, position = divmod(places.start, count)
        stride, shift = _affine_map(count, seed, epoch)
        stop = min(count, position + len(places))
        records += [value % count for value in range(stride * position + shift, stride * stop + shift, stride)]
        places = places[stop - position :]
    return records


@lru_cache(maxsize=64)
def _affine_map(count: int, seed: int, epoch: int) -> tuple[int, int]:
    _require_seed(seed)
    generator = np.random.default_rng(index(seed) + EPOCH_SEED_STRIDE * epoch)
    stride = int(generator.integers(1, max(count, 2)))
    while gcd(stride, count) != 1:
        stride = stride + 1 if stride + 1 < count else 1
    return stride, int(generator.integers(0, count))


def permuted(places: range, count: int, seed: int) -> list[int]:
    """As `shuffled`, for records whose neighbours are alike: a stride would often land in one long document again."""
    records: list[int] = []
    while places:
        epoch, position = divmod(places.start, count)
        block, first = divmod(position, PERMUTED_BLOCK)
        found = _permuted_block(count, seed, epoch, block)[first : first + len(places)]
        records += found
        places = places[len(found) :]
    return records


@lru_cache(maxsize=8)
def _permuted_block(count: int, seed: int, epoch: int, block: int) -> list[int]:
    """A Feistel network permutes all numbers of an even count of bits. Those past `count` go through it again."""
    _require_seed(seed)
    half = np.uint64(max(2, ((count - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = scrambled(np.arange(FEISTEL_ROUNDS) + FEISTEL_ROUNDS * epoch, index(seed)).tolist()
    records = np.arange(block * PERMUTED_BLOCK, min(count, (block + 1) * PERMUTED_BLOCK), dtype=np.uint64)
    pending = np.arange(len(records))
    while len(pending):
        left, right = records[pending] >> half, records[pending] & mask
        for key in keys:
            left, right = right, left ^ (scrambled(right, key) & mask)
        records[pending] = left << half | right
        pending = pending[records[pending] >= count]
    return records.tolist()


def _require_seed(seed: int) -> None:
    if seed < 0:
        raise LoaderError(f"The seed counts from 0; got {seed}.")
