"""The workers' half of a source: hash and classify the rows of each piece."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import msgspec
import numpy as np
import xxhash

from corpus_assets.core.arrays import Array, slices, string_buffers, to_numpy
from corpus_assets.core.cache import Cache
from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.batches import Batch
from corpus_assets.sources.columns.roles import ambiguity_message
from corpus_assets.sources.columns.values import blank, first_filled, text_column
from corpus_assets.sources.files.split_names import split_from_value
from corpus_assets.sources.format import Columns
from corpus_assets.sources.formats import base
from corpus_assets.sources.parsed import keeping_texts
from corpus_assets.sources.reading import WorkUnit, read_batches
from corpus_assets.sources.splits import hash_keys

KEPT, EMPTY, BAD = range(3)
MAX_KINDS = 256  # a column with more labels than this is not a kind
PROBLEMS_KEPT = 5
MAX_UNREAD = 1000  # objects that are keyed by id have names without end
MORE_UNREAD = "(further names)"
SCANNED = np.dtype(
    [
        ("text_hash", "<u8"),
        ("text_hash_low", "<u8"),
        ("key_hash", "<u8"),
        ("bytes", "<u4"),
        ("kind", "<u4"),
        ("bucket", "<u2"),
        ("verdict", "u1"),
        ("flags", "u1"),
        ("split", "u1"),  # the one that the row itself declares; else train
    ]
)


class Summary(msgspec.Struct):
    rows: int = 0
    lines: int = 0
    repaired: int = 0
    problems: list[tuple[int, int | None, str]] = []  # the first few: row and line, from the piece's start, and why
    kinds: dict[int, str] = {}
    unread: dict[str, int] = {}  # for each column or key that has no part in the result, the rows that have a value


class Scanned(msgspec.Struct):
    """What a cache entry holds beside its rows."""

    summaries: list[Summary]
    messages: dict[int, str] = {}  # of every bad row, by its index in the work unit


def scan(cache: Cache, unit: WorkUnit, texts_folder: Path | None = None) -> list[Summary]:
    """Put the work unit's rows in the cache, unless they are there. Returns a summary of each piece that it has had."""
    if found := cache.get(unit.key):
        return msgspec.convert(found.meta, Scanned).summaries
    scanned = Scanned([Summary() for _ in unit.pieces])
    with cache.create(unit.key) as entry, keeping_texts(texts_folder, unit) as keep:
        for rows, batch in scanned_rows(unit, scanned):
            entry.write(rows)
            keep(batch.texts)
        entry.meta = scanned
    return scanned.summaries


def scanned_rows(unit: WorkUnit, scanned: Scanned) -> Iterator[tuple[Array, Batch]]:
    """Each batch with its SCANNED. It fills in `scanned` as it goes."""
    done = 0
    for batch in read_batches(unit):
        if batch.rivals:
            names = [unit.pieces[number].handle.name for number, _ in batch.origins]
            place = names[0] if len(set(names)) == 1 else f"A file from {names[0]} to {names[-1]}"
            raise CorpusError(ambiguity_message(place, batch.rivals))
        rows, problems, start = _classify(batch, unit.columns), sorted(batch.block.problems.items()), 0
        scanned.messages |= {done + position: problem for position, problem in problems}
        for number, block in batch.origins:
            summary, stop = scanned.summaries[number], start + block.size
            for position, problem in problems[bisect_left(problems, (start,)) : bisect_left(problems, (stop,))]:
                if len(summary.problems) < PROBLEMS_KEPT:
                    line = None if block.lines is None else summary.lines + int(block.lines[position - start])
                    summary.problems.append((summary.rows + position - start, line, problem))
            if names := [name for name in batch.roles.get("kind", ()) if name in block.columns]:
                rows["kind"][start:stop] = _kind_codes(block, names[0], summary.kinds)
            _count_unread(summary, batch, block, start)
            summary.rows += block.size
            summary.lines += block.line_count
            summary.repaired += block.repaired
            start = stop
        done += len(rows)
        yield rows, batch


def _count_unread(summary: Summary, batch: Batch, block: base.Block, start: int) -> None:
    """`block` is the part of the batch from `start` on."""
    counts = Counter(block.others)
    for name, positions in batch.unread.items():
        counts[name] += bisect_left(positions, start + block.size) - bisect_left(positions, start)
    for name, count in (+counts).items():
        listed = name if name in summary.unread or len(summary.unread) < MAX_UNREAD else MORE_UNREAD
        summary.unread[listed] = summary.unread.get(listed, 0) + count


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
        keys = first_filled(block, batch.roles.get("split_by", []), any_scalar=True)[0]
        for position in np.flatnonzero(blank(keys) & ~empty).tolist():
            block.problems.setdefault(position, f"the `split_by` column `{columns.split_by}` has no value")
    seed = int(columns.conversation)  # A document that spells a conversation's JSON is not that conversation.
    hashes = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, slices(offsets, data), repeat(seed))), ">u8")
    rows["text_hash"], rows["text_hash_low"], rows["bytes"] = hashes[::2], hashes[1::2], sizes
    rows["key_hash"], rows["bucket"] = hash_keys(keys)
    rows["flags"], rows["split"] = batch.flags, _declared_splits(batch, columns)
    rows["verdict"][empty] = EMPTY
    rows["verdict"][list(block.problems)] = BAD
    return rows


def _declared_splits(batch: Batch, columns: Columns) -> Array:
    """Of two columns that differ, the one that holds the row out further wins."""
    splits = np.zeros(batch.block.size, np.int8)
    for name in batch.roles.get("split_column", ()):
        values = text_column(batch.block, name, any_scalar=True).dictionary_encode()
        spellings, codes = values.dictionary.to_pylist(), to_numpy(values.indices)
        meanings = [split_from_value(spelling) for spelling in spellings]
        own = np.array([-1 if split is None else split for split in meanings], np.int8)[codes]
        splits = np.maximum(splits, own)
        if "split_column" not in columns.named:
            batch.unread[name] = np.flatnonzero(own < 0)
            continue
        for position in np.flatnonzero(own < 0).tolist():
            problem = f"`{name}` is {spellings[codes[position]][:40]!r}, which is none of train, validation and test"
            batch.block.problems.setdefault(position, problem)
    return splits


def _kind_codes(block: base.Block, column: str, kinds: dict[int, str]) -> Array:
    labels = text_column(block, column, any_scalar=True).dictionary_encode()
    codes = []
    for label in labels.dictionary.to_pylist():
        code = xxhash.xxh32_intdigest(label.encode()) | 1 if label else 0
        if code and len(kinds) < MAX_KINDS:
            kinds[code] = label[:100]
        codes.append(code if code in kinds else 0)
    return np.array(codes, np.uint32)[to_numpy(labels.indices)]
