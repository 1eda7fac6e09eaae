"""Which records a batch holds. It is a function of the step alone, so there is no state to save."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import gcd
from operator import index

import numpy as np

from corpus_assets.loaders.errors import LoaderError

EPOCH_SEED_STRIDE = 1_000_003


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
    if seed < 0:
        raise LoaderError(f"The seed counts from 0; got {seed}.")
    generator = np.random.default_rng(index(seed) + EPOCH_SEED_STRIDE * epoch)
    stride = int(generator.integers(1, max(count, 2)))
    while gcd(stride, count) != 1:
        stride = stride + 1 if stride + 1 < count else 1
    return stride, int(generator.integers(0, count))


@dataclass(frozen=True)
class BatchSampler:
    """The records of each step's `training_batch`, for a DataLoader's `batch_sampler`."""

    count: int
    steps: range
    batch_size: int
    rank: int
    world_size: int
    seed: int

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[list[int]]:
        for step in self.steps:
            yield shuffled(ordinals(step, self.batch_size, self.rank, self.world_size), self.count, self.seed)
