"""Writes a split's shard files from cached records, at copy speed."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array, offsets_of, owners
from corpus_assets.core.writer import HashingWriter
from corpus_assets.shards.format import shard_name
from corpus_assets.tokenizer.format import TokenizerInfo
from corpus_assets.tokenizer.records import Records

BLOCK_TOKENS = 8_000_000


@dataclass(frozen=True)
class Shard:
    path: Path
    tokens: int  # padding included
    records: Records  # those that touch this file
    offsets: Array  # of their starts and the last one's end, from the file's start


def plan_shards(folder: Path, split: str, records: Records, context: int, shard_tokens: int) -> list[Shard]:
    offsets = offsets_of(records.table["length"].astype(np.int64) + 1)
    padded = -(-int(offsets[-1]) // context) * context
    step = shard_tokens // context * context
    shards = []
    for number, start in enumerate(range(0, padded, step)):
        stop = min(start + step, padded)
        first, last = _touching(offsets, start, stop)
        path = folder / shard_name(split, number)
        shards.append(Shard(path, stop - start, records.take(slice(first, last)), offsets[first : last + 1] - start))
    return shards


def write_shard(tokenizer: TokenizerInfo, shard: Shard) -> str:
    """Returns the file's sha256."""
    buffers = cycle(np.empty((2, min(BLOCK_TOKENS, shard.tokens)), tokenizer.dtype))
    with HashingWriter(shard.path) as file:
        for start in range(0, shard.tokens, BLOCK_TOKENS):
            block = next(buffers)[: shard.tokens - start]
            first, last = _touching(shard.offsets, start, start + len(block))
            offsets = shard.offsets[first : last + 1] - start
            shard.records.take(slice(first, last)).copy_into(block, offsets[:-1])
            ends = offsets[1:]
            block[ends[ends <= len(block)] - 1] = tokenizer.eos_id
            block[max(0, offsets[-1]) :] = tokenizer.pad_id
            file.write(block.data)
    return file.sha256


def _touching(offsets: Array, start: int, stop: int) -> tuple[int, int]:
    """The range of records that have a token between these positions."""
    first, last = owners(offsets, np.array([start, stop - 1])).tolist()
    return first, min(last + 1, len(offsets) - 1)
