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

from corpus_assets.core.arrays import Array, groups, offsets_of, ranges, slices, string_buffers, strings
from corpus_assets.core.cache import EntryWriter, mapped
from corpus_assets.core.stage import Job
from corpus_assets.curation.pieces import PieceWork
from corpus_assets.curation.text.characters import WHOLE
from corpus_assets.curation.text.ngrams import (
    QUOTABLE_WORDS,
    ngram_hashes,
    opening_slots,
    run_hashes,
    runs_opening_with,
)
from corpus_assets.curation.text.passages import OPENING, PROMPT, passages_of
from corpus_assets.curation.text.words import Words, split_words, whole_hashes
from corpus_assets.sources.format import Rows
from corpus_assets.sources.reading import WorkUnit, read_batches

OVERLAP_VERSION = 2  # raise it when the same words would give another entry
GRAM = np.dtype([("hash", "<u8"), ("index", "<u4")])
SHORT = np.dtype([("slot", "<u4"), ("words", "<u2")])  # where to look for a short opening, and its length
# A row of a piece; a benchmark; the row of it with which the most n-grams are shared, and how many.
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
        return np.frombuffer(mapped(self.folder / name), dtype)


def index_benchmarks(works: Sequence[PieceWork], n: int, folder: Path) -> Index:
    counts = {}
    for number, work in enumerate(works):
        work.complete(partial(_write_grams, n), "reading benchmarks")
        if count := _index_one(work, folder / f"{number}.hashes", folder / f"{number}.rows"):
            counts[number] = count
    short = np.concatenate(
        [np.empty(0, SHORT), *(np.frombuffer(entry.meta, SHORT) for work in works for entry, _, _ in work.entries())]
    )
    openings = _filled(folder / "openings", np.uint8(0), 1 << FILTER_BITS)
    openings[short["slot"]] = 1
    openings.flush()
    bits = max(FILTER_BITS, (8 * sum(counts.values())).bit_length())
    index = Index(folder, tuple(counts), bits, tuple(np.unique(short["words"]).tolist()))
    present = _filled(folder / "filter", np.uint8(0), 1 << index.bits)
    for number, count in counts.items():
        hashes = index.read(f"{number}.hashes", np.uint64)
        for start in range(0, count, CHUNK_GRAMS):
            present[_top(hashes[start : start + CHUNK_GRAMS], index.bits)] = 1
    present.flush()
    return index


def benchmark_work(job: Job[Any], rows: Rows, n: int) -> PieceWork:
    return PieceWork(job, rows, "ngrams", (OVERLAP_VERSION, n))


def write_hits(index: Index, n: int, unit: WorkUnit, entry: EntryWriter) -> None:
    """A HIT for each row of the work unit and each benchmark that it overlaps."""
    present, openings = index.read("filter", np.bool_), index.read("openings", np.bool_)
    benchmarks = {
        number: (index.read(f"{number}.hashes", np.uint64), index.read(f"{number}.rows", np.uint32))
        for number in index.benchmarks
    }
    for passages in _passages(unit):
        votes: dict[int, list[tuple[Array, Array]]] = {}
        quotes = runs_opening_with(passages.words, openings, index.short_lengths) if index.short_lengths else ()
        for texts, hashes in chain(_grams(passages, n, short_kinds=(OPENING, PROMPT)), quotes):
            rows = passages.rows[texts]
            suspects = np.flatnonzero(present.take(_top(hashes, index.bits)))
            suspects = suspects[np.argsort(hashes[suspects])]  # searches in order stay in the processor's cache
            rows, hashes = rows[suspects], hashes[suspects]
            for number, (known, owners) in benchmarks.items():
                slots = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
                if len(found := np.flatnonzero(known[slots] == hashes)):
                    pairs = rows[found] << 32 | owners[slots[found]]
                    votes.setdefault(number, []).append(np.unique(pairs, return_counts=True))
        for number, counted in votes.items():
            entry.write(_best_matches(number, counted))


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
    rows: Array  # of each, in the work unit
    kinds: Array


def _passages(unit: WorkUnit) -> Iterator[_Passages]:
    first = 0
    for batch in read_batches(unit):
        texts, rows = batch.texts, first + np.arange(len(batch.texts))
        first += len(rows)
        kinds = np.full(len(rows), OPENING)
        if unit.columns.conversation:
            turns = [passages_of(row) if row else [] for row in slices(*string_buffers(texts))]
            texts = strings([text for row in turns for _, text in row])
            kinds = np.array([kind for row in turns for kind, _ in row])
            rows = np.repeat(rows, np.fromiter(map(len, turns), np.int64, len(turns)))
        yield _Passages(texts, split_words(texts), rows, kinds)


def _grams(passages: _Passages, n: int, short_kinds: tuple[int, ...]) -> Iterator[tuple[Array, Array]]:
    """Chunks of passages and hashes: of every n-gram, and of each passage of these kinds that has none."""
    may_match_whole = np.isin(passages.kinds, short_kinds)
    for texts, hashes in ngram_hashes(passages.words, n, weighted=True):
        may_match_whole[texts] = False
        yield texts, hashes
    short = np.flatnonzero(may_match_whole)
    yield short, whole_hashes(passages.texts, short)


def _write_grams(n: int, unit: WorkUnit, entry: EntryWriter) -> None:
    """The entry's metadata is a SHORT for each opening that may be quoted whole."""
    short = [np.empty(0, SHORT)]
    for passages in _passages(unit):
        # A later prompt such as "Why?" identifies no question, so only a short opening is indexed whole.
        for texts, hashes in _grams(passages, n, short_kinds=(OPENING,)):
            entry.write(np.rec.fromarrays([hashes, passages.rows[texts]], dtype=GRAM))
        words = passages.words
        weights = np.diff(offsets_of(words.quarters)[words.offsets])
        quotable = np.flatnonzero(
            (passages.kinds == OPENING) & (weights >= QUOTABLE_WORDS * WHOLE) & (weights < n * WHOLE)
        )
        for length, members in groups(np.diff(words.offsets)[quotable]):
            texts = quotable[members]
            starts = words.offsets[texts]
            entry.write(np.rec.fromarrays([run_hashes(words, starts, length), passages.rows[texts]], dtype=GRAM))
            first_words = words.hashes[ranges(starts, np.full(len(starts), QUOTABLE_WORDS))]
            slots = opening_slots(first_words, 1 << FILTER_BITS)[::QUOTABLE_WORDS]
            short.append(np.rec.fromarrays([slots, np.full(len(slots), length)], dtype=SHORT))
    entry.meta = np.concatenate(short).tobytes()


def _wanted_grams(work: PieceWork) -> Iterator[tuple[Array, Array]]:
    """Chunks of the benchmark's hashes, each with its row's position."""
    for entry, indices, positions in work.entries():
        grams = np.frombuffer(entry.payload, GRAM)
        for start in range(0, len(grams), CHUNK_GRAMS):
            chunk = grams[start : start + CHUNK_GRAMS]
            slots = np.minimum(np.searchsorted(indices, chunk["index"]), len(indices) - 1)
            wanted = indices[slots] == chunk["index"]
            yield chunk["hash"][wanted], positions[slots[wanted]]


def _index_one(work: PieceWork, hash_path: Path, row_path: Path) -> int:
    """Both files are changed in place, so that a large benchmark takes page cache rather than memory."""
    with open(hash_path, "wb") as file:
        count = sum(file.write(hashes.data) for hashes, _ in _wanted_grams(work)) // 8
    if count:
        known, owners = np.memmap(hash_path, np.uint64), _filled(row_path, np.uint32(0xFFFFFFFF), count)
        known.sort()
        for hashes, positions in _wanted_grams(work):
            order = np.argsort(hashes)
            np.minimum.at(owners, np.searchsorted(known, hashes[order]), positions[order])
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
