"""Finds the rows that share an n-gram with a benchmark, whose n-grams are indexed in files that workers map."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, groups, offsets_of, ranges, slices, string_buffers, strings, to_arrow
from corpus_assets.core.cache import mapped as map_file
from corpus_assets.core.stage import Job
from corpus_assets.curation.text.characters import WHOLE
from corpus_assets.curation.text.ngrams import (
    QUOTABLE_WORDS,
    ngram_hashes,
    opening_slots,
    run_hashes,
    runs_opening_with,
)
from corpus_assets.curation.text.passages import OPENING, PROMPT, passages_of
from corpus_assets.curation.text.words import WORDS_VERSION, Words, split_words, whole_hashes
from corpus_assets.rows.batch import RowBatch
from corpus_assets.rows.mapping import Mapped, map_batches
from corpus_assets.rows.results import ItemFiles, as_lists
from corpus_assets.sources.row_set import RowSet

OVERLAP_VERSION = 3  # raise it when the same words would give other results
SLOWNESS = 2  # than tokenizing
# A row of a batch; a benchmark; the row of it with which the most n-grams are shared, and how many.
HIT = np.dtype([("index", "<u4"), ("benchmark", "<u4"), ("match", "<u4"), ("shared", "<u4")])
CHUNK_GRAMS = 1 << 20
FILTER_BITS = 22  # at least: 4 MB, of which a benchmark of usual size sets one byte in thirty


@dataclass(frozen=True)
class Index:
    """For each benchmark, its hashes in order and the first row that has each. For all, a filter on the top bits."""

    folder: Path
    benchmarks: tuple[int, ...]  # those that have any text
    bits: int
    short_lengths: tuple[int, ...]  # in words, of the openings that are too short for an n-gram but may be quoted

    def read(self, name: str, dtype: type[np.generic]) -> Array:
        return np.frombuffer(map_file(self.folder / name), dtype)


def index_benchmarks(job: Job[Any], benchmarks: Sequence[RowSet], n: int, folder: Path) -> Index:
    counts, lengths = {}, set()
    openings = _filled(folder / "openings", np.uint8(0), 1 << FILTER_BITS)
    for number, rows in enumerate(benchmarks):
        function, version = partial(_benchmark_grams, n), (WORDS_VERSION, OVERLAP_VERSION, n)
        mapped = map_batches(
            job, rows, rows.with_withheld, function, version=version, label="indexing", area="ngrams", slowness=SLOWNESS
        )
        job.work["bytes_hashed"] += mapped.bytes_read
        if count := _index_one(mapped, folder / f"{number}.hashes", folder / f"{number}.rows"):
            counts[number] = count
        for short, _ in _lists_of(mapped, "short"):
            openings[short >> np.uint64(32)] = 1
            lengths.update(np.unique(short.astype(np.uint32)).tolist())
    openings.flush()
    bits = max(FILTER_BITS, (8 * sum(counts.values())).bit_length())
    index = Index(folder, tuple(counts), bits, tuple(sorted(lengths)))
    present = _filled(folder / "filter", np.uint8(0), 1 << index.bits)
    for number, count in counts.items():
        hashes = index.read(f"{number}.hashes", np.uint64)
        for start in range(0, count, CHUNK_GRAMS):
            present[_top(hashes[start : start + CHUNK_GRAMS], index.bits)] = 1
    present.flush()
    return index


def find_hits(index: Index, n: int, batch: RowBatch) -> dict[str, pa.Array]:
    """For each row, the `benchmark` and its row that `match` best, or -1, and all benchmarks that it `overlaps`."""
    present, openings = index.read("filter", np.bool_), index.read("openings", np.bool_)
    benchmarks = {
        number: (index.read(f"{number}.hashes", np.uint64), index.read(f"{number}.rows", np.uint32))
        for number in index.benchmarks
    }
    passages = _passages(batch)
    votes: dict[int, list[tuple[Array, Array]]] = {number: [] for number in benchmarks}
    quotes = runs_opening_with(passages.words, openings, index.short_lengths) if index.short_lengths else ()
    for texts, hashes in chain(_grams(passages, n, short_kinds=(OPENING, PROMPT)), quotes):
        suspects = np.flatnonzero(present.take(_top(hashes, index.bits)))
        suspects = suspects[np.argsort(hashes[suspects])]  # Searches in order stay in the processor's cache.
        rows, hashes = passages.rows[texts[suspects]], hashes[suspects]
        for number, (known, owners) in benchmarks.items():
            slots = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
            if len(found := np.flatnonzero(known[slots] == hashes)):
                votes[number].append(np.unique(rows[found] << 32 | owners[slots[found]], return_counts=True))
    hits = np.concatenate([np.empty(0, HIT), *(_best_matches(number, own) for number, own in votes.items() if own)])
    best, (benchmark, match) = best_hits(hits), np.full((2, len(batch)), -1)
    benchmark[best["index"]], match[best["index"]] = best["benchmark"], best["match"]
    overlaps = _by_row(len(batch), [(hits["index"], hits["benchmark"].astype(np.uint64))])
    return {"benchmark": to_arrow(benchmark), "match": to_arrow(match), "overlaps": overlaps}


def _by_row(count: int, found: list[tuple[Array, Array]]) -> pa.Array:
    """A list for each of so many rows, from chunks of rows and their values."""
    rows, values = (
        np.concatenate(column) for column in zip((np.empty(0, np.int64), np.empty(0, np.uint64)), *found, strict=True)
    )
    return as_lists(values[np.argsort(rows, kind="stable")], np.bincount(rows, minlength=count))


def _best_matches(benchmark: int, counted: list[tuple[Array, Array]]) -> Array:
    pairs, inverse = np.unique(np.concatenate([pairs for pairs, _ in counted]), return_inverse=True)
    hits = np.empty(len(pairs), HIT)
    hits["index"], hits["benchmark"], hits["match"] = pairs >> 32, benchmark, pairs & 0xFFFFFFFF
    hits["shared"] = np.bincount(inverse, np.concatenate([counts for _, counts in counted]))
    return best_hits(hits)


def best_hits(hits: Array) -> Array:
    """For each row, in order, the first of its hits that shares the most."""
    hits = hits[np.lexsort((~hits["shared"], hits["index"]))]
    return hits[np.unique(hits["index"], return_index=True)[1]]


@dataclass(frozen=True)
class _Passages:
    """The documents or turns of one batch."""

    texts: pa.LargeStringArray
    words: Words
    rows: Array  # of each, in the batch
    kinds: Array


def _passages(batch: RowBatch) -> _Passages:
    texts, rows, kinds = batch.texts, np.arange(len(batch)), np.full(len(batch), OPENING)
    if batch.is_conversation:
        turns = [passages_of(row) for row in slices(*string_buffers(texts))]
        texts = strings([text for row in turns for _, text in row])
        kinds = np.array([kind for row in turns for kind, _ in row])
        rows = np.repeat(rows, np.fromiter(map(len, turns), np.int64, len(turns)))
    return _Passages(texts, split_words(texts), rows, kinds)


def _grams(passages: _Passages, n: int, short_kinds: tuple[int, ...]) -> Iterator[tuple[Array, Array]]:
    """Chunks of passages and hashes: of every n-gram, and of each passage of these kinds that has none."""
    may_match_whole = np.isin(passages.kinds, short_kinds)
    for texts, hashes in ngram_hashes(passages.words, n, weighted=True):
        may_match_whole[texts] = False
        yield texts, hashes
    short = np.flatnonzero(may_match_whole)
    yield short, whole_hashes(passages.texts, short)


def _benchmark_grams(n: int, batch: RowBatch) -> dict[str, pa.Array]:
    """Each row's `grams`, and of each `short` opening that may be quoted, its slot and length as one number."""
    passages, short = _passages(batch), []
    # A later prompt such as "Why?" identifies no question, so only a short opening is indexed whole.
    grams = [(passages.rows[texts], hashes) for texts, hashes in _grams(passages, n, short_kinds=(OPENING,))]
    words = passages.words
    weights = np.diff(offsets_of(words.quarters)[words.offsets])
    quotable = np.flatnonzero((passages.kinds == OPENING) & (weights >= QUOTABLE_WORDS * WHOLE) & (weights < n * WHOLE))
    for length, members in groups(np.diff(words.offsets)[quotable]):
        rows, starts = passages.rows[quotable[members]], words.offsets[quotable[members]]
        grams.append((rows, run_hashes(words, starts, length)))
        first_words = words.hashes[ranges(starts, np.full(len(starts), QUOTABLE_WORDS))]
        slots = opening_slots(first_words, 1 << FILTER_BITS)[::QUOTABLE_WORDS]
        short.append((rows, (slots << 32 | length).view(np.uint64)))
    return {"grams": _by_row(len(batch), grams), "short": _by_row(len(batch), short)}


def _lists_of(mapped: Mapped, name: str) -> Iterator[tuple[Array, Array]]:
    """Chunks of the values in a column of lists, each value with its row's position."""
    files = ItemFiles(mapped.files, np.dtype(np.uint64))
    for rows in mapped.table(lambda frame, results: frame | results.spans(name) | {"chunk": frame["unit"]}).frames():
        for _, members in groups(offsets_of(rows["length"])[:-1] // CHUNK_GRAMS):
            yield files.read(rows[members])[0], np.repeat(rows["position"][members], rows["length"][members])


def _index_one(mapped: Mapped, hash_path: Path, row_path: Path) -> int:
    """Both files are changed in place, so that a large benchmark takes page cache rather than memory."""
    with open(hash_path, "wb") as file:
        count = sum(file.write(hashes.data) for hashes, _ in _lists_of(mapped, "grams")) // 8
    if count:
        known, owners = np.memmap(hash_path, np.uint64), _filled(row_path, np.uint32(0xFFFFFFFF), count)
        known.sort()
        for hashes, positions in _lists_of(mapped, "grams"):
            order = np.argsort(hashes)
            np.minimum.at(owners, np.searchsorted(known, hashes[order]), positions[order].astype(np.uint32))
        known.flush()
        owners.flush()
    return count


def _filled(path: Path, value: np.generic, count: int) -> np.memmap[Any, Any]:
    """Written out before it is mapped: on a full disk a write raises an error, but a mapped page kills the process."""
    with open(path, "wb") as file:
        for start in range(0, count, CHUNK_GRAMS):
            file.write(np.full(min(CHUNK_GRAMS, count - start), value).data)
    return np.memmap(path, value.dtype)


def _top(hashes: Array, bits: int) -> Array:
    return (hashes >> np.uint64(64 - bits)).view(np.int64)
