"""Writes a split's shard files from cached records, at copy speed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from corpus_assets.core.arrays import Array, offsets_of, owners
from corpus_assets.core.atomic import replacing
from corpus_assets.core.parallel.workers import Workers
from corpus_assets.core.tables import EMPTY, Frame, Shared, Table
from corpus_assets.core.writing import write_and_hash
from corpus_assets.rows.results import ItemFile, ItemFiles
from corpus_assets.shards.format import shard_name
from corpus_assets.shards.survey import Survey, Surveyor
from corpus_assets.tokenizer.format import TokenizerInfo
from corpus_assets.tokenizer.records import Records

BLOCK_TOKENS = 8_000_000
RUN_BYTES = 128_000_000
RECORD_BYTES = 100  # of memory for each record of a run, beside its tokens


class Shard(NamedTuple):
    path: Path
    span: range  # of its tokens in the stream, padding included
    records: Table  # some partitions of the stream, among them all that touch the shard


class Layout(NamedTuple):
    records: Table  # in stream order, each with its `offset`, and its `tokens` with the EOS
    real_tokens: int
    shards: list[Shard]


def lay_out(folder: Path, split: str, shuffled: Table, *, context: int, shard_tokens: int) -> Layout:
    shuffled = shuffled.assign(tokens=lambda frame: frame["length"].astype(np.int64) + 1)
    bounds = offsets_of(list(shuffled.results(lambda frame: int(frame["tokens"].sum()))))
    records = shuffled.zip(
        bounds[:-1].tolist(), lambda frame, first: frame | {"offset": lambda: first + offsets_of(frame["tokens"])[:-1]}
    )
    padded, step = -(-int(bounds[-1]) // context) * context, shard_tokens // context * context
    shards = []
    for number, start in enumerate(range(0, padded, step)):
        span = range(start, min(start + step, padded))
        first, last = owners(bounds, np.array([span[0], span[-1]])).tolist()
        touching = Table(records.workers, records.partitions[first : last + 1])
        shards.append(Shard(folder / shard_name(split, number), span, touching))
    return Layout(records, int(bounds[-1]), shards)


def write_shard(
    tokenizer: TokenizerInfo, files: Shared[ItemFiles], surveyor: Surveyor, shard: Shard
) -> tuple[str, Survey]:
    """Returns the file's sha256, and what the checks need to know of its ids."""
    survey = Survey()

    def surveyed() -> Iterator[Array]:
        for start, block in _blocks(tokenizer, files.value, shard):
            surveyor.add(survey, start, block)
            yield block

    return write_and_hash(shard.path, surveyed()), survey


def _blocks(tokenizer: TokenizerInfo, files: ItemFiles, shard: Shard) -> Iterator[tuple[int, Array]]:
    """The shard's ids, in one buffer that is filled again and again, each time with its place in the stream."""
    buffer = np.empty(min(BLOCK_TOKENS, len(shard.span)), tokenizer.dtype)
    for start, records in records_by_block(shard.records, shard.span[::BLOCK_TOKENS], shard.span.stop):
        block, offsets = buffer[: shard.span.stop - start], records["offset"] - start
        files.copy_into(block, records, offsets)
        ends = offsets + records["tokens"]
        block[ends[ends <= len(block)] - 1] = tokenizer.eos_id
        block[ends.max(initial=0) :] = tokenizer.pad_id
        yield start, block


def records_by_block(records: Table, starts: range, stop: int) -> Iterator[tuple[int, Frame]]:
    """For each block of a stream, its start and the records that have a token in it. Their `offset` ascends."""
    frames, waiting = records.frames(), EMPTY
    for start, end in pairwise([*starts, stop]):
        waiting = waiting[np.searchsorted(waiting["offset"], start, side="right").clip(1) - 1 :]
        while (not waiting or waiting["offset"][-1] < end) and (more := next(frames, None)):
            waiting = Frame.concat([waiting, more]).select("offset", "tokens", "chunk", "start", "length").loaded()
        inside = waiting[: np.searchsorted(waiting["offset"], end)]
        yield start, inside[inside["offset"] + inside["tokens"] > start].select(*inside.names).loaded()


def needs_runs(workers: Workers, size: int) -> bool:
    """Whether this many bytes of tokens would be read from a disk or a network rather than from the page cache."""
    return size > (RUN_BYTES if workers.scheduler else psutil.virtual_memory().available // 2)


def in_sorted_runs(records: Records) -> Records:
    """The same records, copied into a few large files, in each of which they lie by `split` and then by `key`.

    Shards are shuffled, so copying them from the cache is a random read for each record. From these runs it is a merge,
    in which each file is read from front to back. The cache is read in order too, a work unit at a time.
    """
    table, files, itemsize = records.table, records.files, records.files.value.dtype.itemsize
    sizes = dict(table.each(lambda frame: int(frame["length"].sum()) * itemsize + RECORD_BYTES * len(frame)))
    runs, scratch = table.merged([sizes.get(n, 0) for n in range(len(table.partitions))], RUN_BYTES), table.scratch()
    paths = [scratch.new_file() for _ in runs.partitions]

    def write_run(frame: Frame, number_and_path: tuple[int, Path]) -> Frame:
        frame = frame[np.lexsort([frame["key"], frame["split"]])]
        items, offsets = files.value.read(frame)
        with replacing(number_and_path[1]) as file:
            file.write(items.data)
        return frame | {"chunk": np.full(len(frame), number_and_path[0], np.int32), "start": offsets[:-1]}

    copied = runs.zip(enumerate(paths), write_run, [RUN_BYTES // 4] * len(paths)).stored("sorting tokens")
    return Records(copied, Shared(ItemFiles([ItemFile(str(path)) for path in paths], files.value.dtype), scratch))
