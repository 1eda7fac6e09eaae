"""Writes a split's shard files from cached records, at copy speed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array, offsets_of, owners
from corpus_assets.core.cache import mapped
from corpus_assets.core.writing import write_and_hash
from corpus_assets.shards.format import shard_name
from corpus_assets.shards.survey import Survey
from corpus_assets.tokenizer.format import TokenizerInfo
from corpus_assets.tokenizer.records import RECORD, Records

BLOCK_TOKENS = 8_000_000
BLOCK_RECORDS = 1 << 18


@dataclass(frozen=True)
class Shard:
    path: Path
    tokens: int  # padding included
    chunks: Records  # with an empty table
    table: Path  # of the split's records in stream order; a file, as it grows with the corpus
    rows: slice  # the records that touch this shard
    lead: int  # tokens of the first of them that lie in earlier shards


def plan_shards(
    folder: Path, split: str, records: Records, order: Array, *, context: int, shard_tokens: int, scratch: Path
) -> tuple[list[Shard], Array]:
    """The files of a stream of `records` in this order, and the offset in it of each record."""
    offsets = np.zeros(len(order) + 1, np.int64)
    with open(scratch / split, "wb") as file:
        for start in range(0, len(order), BLOCK_RECORDS):
            table = records.table[order[start : start + BLOCK_RECORDS]]
            offsets[start + 1 :][: len(table)] = offsets[start] + np.cumsum(table["length"] + 1, dtype=np.int64)
            file.write(table.view(np.uint8).data)
    padded = -(-int(offsets[-1]) // context) * context
    step = shard_tokens // context * context
    shards = []
    for number, start in enumerate(range(0, padded, step)):
        stop = min(start + step, padded)
        rows, path = _touching(offsets, start, stop), folder / shard_name(split, number)
        lead = start - int(offsets[rows.start])
        shards.append(Shard(path, stop - start, records.take(slice(0)), scratch / split, rows, lead))
    return shards, offsets


def write_shard(tokenizer: TokenizerInfo, shard: Shard) -> tuple[str, Survey]:
    """Returns the file's sha256, and what the checks need to know of its ids."""
    parts = []

    def surveyed() -> Iterator[Array]:
        for block in _blocks(tokenizer, shard):
            parts.append(Survey.of(block, tokenizer.eos_id))
            yield block

    return write_and_hash(shard.path, surveyed()), Survey.joined(parts)


def _blocks(tokenizer: TokenizerInfo, shard: Shard) -> Iterator[Array]:
    """The shard's ids, in one buffer that is filled again and again."""
    records = replace(shard.chunks, table=np.frombuffer(mapped(shard.table), RECORD)[shard.rows])
    all_offsets = offsets_of(records.table["length"] + 1)
    buffer = np.empty(min(BLOCK_TOKENS, shard.tokens), tokenizer.dtype)
    for start in range(shard.lead, shard.lead + shard.tokens, BLOCK_TOKENS):
        block = buffer[: shard.lead + shard.tokens - start]
        rows = _touching(all_offsets, start, start + len(block))
        offsets = all_offsets[rows.start : rows.stop + 1] - start
        records.take(rows).copy_into(block, offsets[:-1])
        ends = offsets[1:]
        block[ends[ends <= len(block)] - 1] = tokenizer.eos_id
        block[max(0, offsets[-1]) :] = tokenizer.pad_id
        yield block


def _touching(offsets: Array, start: int, stop: int) -> slice:
    """The records that have a token between these positions."""
    first, last = owners(offsets, np.array([start, stop - 1])).tolist()
    return slice(first, min(last + 1, len(offsets) - 1))
