"""The workers' half of a source: hash and classify the rows of each piece."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

import msgspec
import numpy as np
import xxhash

from corpus_assets.core.arrays import Array, slices, string_buffers, to_numpy
from corpus_assets.core.cache import Cache
from corpus_assets.sources.format import Columns
from corpus_assets.sources.formats import base
from corpus_assets.sources.reading import Batch, Bunch, blank, read_batches, text_column
from corpus_assets.sources.splits import hash_keys

KEPT, EMPTY, BAD = range(3)
MAX_KINDS = 256  # a column with more labels than this is not a kind
PROBLEMS_KEPT = 5
SCANNED = np.dtype(
    [
        ("text_hash", "<u8"),
        ("text_hash_low", "<u8"),
        ("key_hash", "<u8"),
        ("bytes", "<u4"),
        ("kind", "<u4"),
        ("bucket", "<u2"),
        ("verdict", "u1"),
    ]
)


class Summary(msgspec.Struct):
    rows: int = 0
    lines: int = 0
    repaired: int = 0
    problems: list[tuple[int, int | None, str]] = []  # row and line, from the piece's start, and why
    kinds: dict[int, str] = {}


def scan(cache: Cache, bunch: Bunch) -> list[Summary]:
    """Put the bunch's rows in the cache, unless they are there. Returns a summary of each piece that it has had."""
    if found := cache.get(bunch.key):
        return msgspec.convert(found.meta, list[Summary])
    summaries = [Summary() for _ in bunch.pieces]
    with cache.create(bunch.key) as entry:
        for rows in scanned_rows(bunch, summaries):
            entry.write(rows)
        entry.meta = summaries
    return summaries


def scanned_rows(bunch: Bunch, summaries: list[Summary]) -> Iterator[Array]:
    """Batches of SCANNED. It fills in the summary of each piece as it goes."""
    columns = bunch.columns
    for batch in read_batches(bunch):
        rows, problems, start = _classify(batch, columns), sorted(batch.block.problems.items()), 0
        for number, block in batch.origins:
            summary, stop = summaries[number], start + block.size
            for position, problem in problems[bisect_left(problems, (start,)) : bisect_left(problems, (stop,))]:
                if len(summary.problems) < PROBLEMS_KEPT:
                    line = None if block.lines is None else summary.lines + int(block.lines[position - start])
                    summary.problems.append((summary.rows + position - start, line, problem))
            if columns.kind:
                rows["kind"][start:stop] = _kind_codes(block, columns.kind, summary.kinds)
            summary.rows += block.size
            summary.lines += block.line_count
            summary.repaired += block.repaired
            start = stop
        yield rows


def _classify(batch: Batch, columns: Columns) -> Array:
    block = batch.block
    rows = np.zeros(block.size, SCANNED)
    offsets, data = string_buffers(batch.texts)
    sizes = np.diff(offsets)
    empty = blank(batch.texts)
    for position in np.flatnonzero(sizes > base.MAX_ROW_BYTES).tolist():
        block.problems[position] = f"the row is over the limit of {base.MAX_ROW_BYTES:,} bytes"
    keys = batch.texts if batch.keys is None else batch.keys
    if columns.split_by:
        keys = text_column(block, columns.split_by, any_scalar=True)
        for position in np.flatnonzero(blank(keys) & ~empty).tolist():
            block.problems.setdefault(position, f"the `split_by` column `{columns.split_by}` has no value")
    seed = int(columns.conversation)  # a document that spells a conversation's JSON is not that conversation
    hashes = np.frombuffer(b"".join([xxhash.xxh3_128_digest(text, seed) for text in slices(offsets, data)]), ">u8")
    rows["text_hash"], rows["text_hash_low"], rows["bytes"] = hashes[::2], hashes[1::2], sizes
    rows["key_hash"], rows["bucket"] = hash_keys(keys)
    rows["verdict"][empty] = EMPTY
    rows["verdict"][list(block.problems)] = BAD
    return rows


def _kind_codes(block: base.Block, column: str, kinds: dict[int, str]) -> Array:
    labels = text_column(block, column, any_scalar=True).dictionary_encode()
    codes = []
    for label in labels.dictionary.to_pylist():
        code = xxhash.xxh32_intdigest(label.encode()) | 1 if label else 0
        if code and len(kinds) < MAX_KINDS:
            kinds[code] = label[:100]
        codes.append(code if code in kinds else 0)
    return np.array(codes, np.uint32)[to_numpy(labels.indices)]
