"""Finds the holdout pieces that are also training pieces, without reading every training token."""

from __future__ import annotations

import numpy as np
import xxhash

from corpus_assets.core.arrays import Array, positions_in, scrambled
from corpus_assets.packs.pieces import Pieces

SHORTEST_REPEAT = 32  # Shorter pieces, such as a document's last words, are equal by chance.
PROBE_TOKENS = 8
BUCKET_BITS = 24
_MULTIPLIERS = scrambled(np.arange(PROBE_TOKENS + 1), 0) | np.uint64(1)


def repeated_in_training(tokens: Array, training: Pieces, holdout: Pieces) -> Array:
    """Whether each holdout piece is long enough to count and has the ids of a training piece."""
    repeated = np.zeros(len(holdout), bool)
    long = np.flatnonzero(holdout.lengths >= SHORTEST_REPEAT)
    if not len(long):
        return repeated
    wanted = np.zeros(1 << BUCKET_BITS, bool)
    for part in holdout[long].by_start():
        wanted[piece_buckets(tokens, part)] = True
    hashes = [np.empty(0, np.uint64)]
    for part in training.by_start():  # Reading in file order suits packs that are larger than memory.
        part = part[part.lengths >= SHORTEST_REPEAT]
        hashes.append(piece_hashes(tokens, part[wanted[piece_buckets(tokens, part)]]))
    repeated[long] = positions_in(np.concatenate(hashes), piece_hashes(tokens, holdout[long])) >= 0
    return repeated


def piece_buckets(tokens: Array, pieces: Pieces) -> Array:
    """A hash of each piece's length and middle tokens: equal pieces share it, and few others do."""
    places = np.minimum(pieces.lengths[:, None] // 2 + np.arange(PROBE_TOKENS), pieces.lengths[:, None] - 1)
    probes = tokens[pieces.starts[:, None] + places].astype(np.uint64)
    mixed = probes @ _MULTIPLIERS[1:] + pieces.lengths.astype(np.uint64) * _MULTIPLIERS[0]
    return (mixed >> (64 - BUCKET_BITS)).view(np.int64)


def piece_hashes(tokens: Array, pieces: Pieces) -> Array:
    """The same whichever type the ids are stored in."""
    digests = (
        xxhash.xxh3_64_intdigest(tokens[start : start + length].astype("<u4").data)
        for _, starts, lengths in pieces.chunks()
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True)
    )
    return np.fromiter(digests, np.uint64, len(pieces))
