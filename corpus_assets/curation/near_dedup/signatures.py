"""Rows' sketches and band keys, cached for each piece. The keys are spilled to a file for each band."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array, groups, offsets_of, ranges, slices, string_buffers, strings
from corpus_assets.core.cache import EntryWriter, mapped
from corpus_assets.core.stage import Job
from corpus_assets.curation.near_dedup.minhash import (
    AT_ONCE,
    BANDS,
    band_keys,
    band_width,
    footprints,
    may_reach,
    similarities,
    sketches_of,
)
from corpus_assets.curation.pieces import PieceWork
from corpus_assets.curation.text.passages import dialogue_and_replies
from corpus_assets.sources.format import Rows
from corpus_assets.sources.reading import WorkUnit, read_batches

SIGNATURE_VERSION = 3  # raise it when the same words would give another entry
KEYS = BANDS + 1
PAIRS_A_TASK = 4 * AT_ONCE
PAIR_COST = 100  # a pair of tiny rows takes as long as tokenizing this many bytes
_PLACE = np.dtype([("entry", "<u4"), ("start", "<i8"), ("size", "<u2")])  # of a sketch, in the cache


class Signatures:
    """Rows are known here by their rank, `ranks[position]`."""

    def __init__(self, job: Job[Any], rows: Rows, ranks: Array, threshold: float, scratch: Path) -> None:
        self._job, self._threshold, self._scratch = job, threshold, scratch
        width = band_width(threshold)
        work = PieceWork(job, rows, "signatures", (SIGNATURE_VERSION, width))
        work.complete(partial(_sign, width), "signing")
        self._paths, self._places = work.paths, np.empty(len(rows), _PLACE)
        self._footprints = np.empty(len(rows), np.uint64)
        # Only a conversation has a sketch of its replies; that of a document has the size 0.
        has_conversations = any(file.content.columns.conversation for file in rows.files)
        self._reply_places = np.zeros(len(rows) if has_conversations else 0, _PLACE)
        self._spill(work, ranks)

    def _spill(self, work: PieceWork, ranks: Array) -> None:
        with ExitStack() as files:
            rank_file, *band_files = (
                files.enter_context(open(self._scratch / str(name), "wb")) for name in ("ranks", *range(KEYS))
            )
            for number, (entry, indices, positions) in enumerate(work.entries()):
                offset = first = 0
                for count, hashes, reply_hashes in entry.meta:
                    prints = np.frombuffer(entry.payload, np.uint64, count, offset)
                    offset += prints.nbytes
                    table = np.frombuffer(entry.payload, np.uint32, (1 + KEYS) * count, offset).reshape(-1, count)
                    wanted = slice(*np.searchsorted(indices, np.array([first, first + count], indices.dtype)))
                    chosen, ranked = indices[wanted] - first, ranks[positions[wanted]]
                    self._places["entry"][ranked], self._places["size"][ranked] = number, table[0, chosen]
                    self._places["start"][ranked] = (offset + table.nbytes) // 8 + offsets_of(table[0])[chosen]
                    self._footprints[ranked] = prints[chosen]
                    rank_file.write(ranked.data)
                    for file, keys in zip(band_files, table[1:].take(chosen, axis=1), strict=True):
                        file.write(keys.data)
                    offset, first = offset + table.nbytes + 8 * hashes, first + count
                    if reply_hashes:
                        sizes = np.frombuffer(entry.payload, np.int64, count, offset)
                        self._reply_places["entry"][ranked], self._reply_places["size"][ranked] = number, sizes[chosen]
                        self._reply_places["start"][ranked] = offset // 8 + count + offsets_of(sizes)[chosen]
                        offset += 8 * (count + reply_hashes)

    def buckets(self, band: int) -> tuple[Array, Array]:
        """The rows that share their key in this band, by key and then by rank, and which of them start a bucket."""
        pairs = np.empty((len(self._places), 2), "<u4")
        pairs[:, 0] = np.frombuffer(mapped(self._scratch / "ranks"), np.uint32)
        pairs[:, 1] = np.frombuffer(mapped(self._scratch / str(band)), np.uint32)
        pairs.view("<u8").ravel().sort()
        leads = np.ones(len(pairs) + 1, bool)
        np.not_equal(pairs[1:, 1], pairs[:-1, 1], out=leads[1:-1])
        shared = ~(leads[:-1] & leads[1:])
        return pairs[:, 0][shared], leads[:-1][shared]

    def similar(self, first: Array, second: Array) -> Array:
        """Which of these pairs reach the threshold: as a whole and, where both are conversations, in their replies."""
        pairs = np.stack([first, second], axis=1)
        similar = may_reach(self._threshold, self._places["size"][pairs], self._footprints[pairs])
        similar[np.flatnonzero(similar)] = self._similarities(self._places, pairs[similar]) >= self._threshold
        if len(self._reply_places):
            both = np.flatnonzero(similar & self._reply_places["size"][pairs].all(axis=1))
            similar[both] = self._similarities(self._reply_places, pairs[both]) >= self._threshold
        return similar

    def _similarities(self, places: Array, pairs: Array) -> Array:
        chunks = (places[pairs[start : start + PAIRS_A_TASK]] for start in range(0, len(pairs), PAIRS_A_TASK))
        tasks = [
            ({entry: self._paths[entry] for entry in np.unique(chunk["entry"]).tolist()}, chunk) for chunk in chunks
        ]
        costs = [2 * int(chunk["size"].sum()) + PAIR_COST * len(chunk) for _, chunk in tasks]
        return np.concatenate([np.empty(0), *self._job.workers.map(_compare, tasks, label="comparing", costs=costs)])


def _sign(width: int, unit: WorkUnit, entry: EntryWriter) -> None:
    """For each batch: footprints, sizes, the keys band by band, then the sketches, aligned as KEYS is odd.

    For conversations, the sizes and the sketches of their replies follow.
    """
    entry.meta = []
    for batch in read_batches(unit):
        texts = batch.texts
        if not len(texts):
            continue
        replies: tuple[Array, Array] | None = None
        if unit.columns.conversation:
            said = [dialogue_and_replies(row) if row else ("", "") for row in slices(*string_buffers(texts))]
            texts, replies = strings([whole for whole, _ in said]), sketches_of(strings([own for _, own in said]))
        sizes, sketches = sketches_of(texts)
        keys = band_keys(sizes, sketches, width)
        if replies:
            # Questions about one passage fill a bucket, in which two real copies may never be compared. So every
            # second band also goes by the replies. The others still pair a conversation with a document.
            keys[2::2] ^= band_keys(*replies, 1)[2::2]
        for values in (footprints(sizes, sketches), sizes.astype(np.uint32), keys, sketches, *(replies or ())):
            entry.write(values)
        entry.meta.append((len(sizes), len(sketches), len(replies[1]) if replies else 0))


def _compare(task: tuple[dict[int, Path], Array]) -> Array:
    paths, places = task[0], task[1].ravel()
    sizes, starts = places["size"].astype(np.int64), np.empty(len(places), np.int64)
    sketches, filled = np.empty(sizes.sum(), np.uint64), 0
    for entry, members in groups(places["entry"]):
        data, wanted = mapped(paths[entry]), ranges(places["start"][members], sizes[members])
        sketches[filled : filled + len(wanted)] = np.frombuffer(data, np.uint64, len(data) // 8)[wanted]
        starts[members] = filled + offsets_of(sizes[members])[:-1]
        filled += len(wanted)
    spans = (slice(start, start + 2 * AT_ONCE) for start in range(0, len(starts), 2 * AT_ONCE))
    return np.concatenate([similarities(sketches, starts[at].reshape(-1, 2), sizes[at].reshape(-1, 2)) for at in spans])
