"""Rows' sketches and band keys, the pairs of rows that share a key, and whether those are similar."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, are_repeated, slices, string_buffers, strings, to_arrow
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Shared, Table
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
from corpus_assets.curation.settings import NearDedup
from corpus_assets.curation.text.passages import dialogue_and_replies
from corpus_assets.curation.text.words import WORDS_VERSION
from corpus_assets.rows.batch import RowBatch
from corpus_assets.rows.mapping import map_batches
from corpus_assets.rows.results import ItemFiles, Results, as_lists
from corpus_assets.sources.format import ROW_GROUP, TEST
from corpus_assets.sources.row_set import ORIGIN, RowSet

SIGNATURE_VERSION = 4  # raise it when the same words would give other results
KEYS = BANDS + 1
SLOWNESS = 2  # than tokenizing
BAND_ROWS = 1 << 24  # of one band that a worker sorts at once, in about 300 MB
PAIRS_A_TASK = 4 * AT_ONCE
PAIR_COST = 100  # a pair of tiny rows takes as long as tokenizing this many bytes
POSITION_BITS = 40


class Signatures:
    """Rows are known here by their `slot`, which is their number in `table`."""

    def __init__(self, job: Job[NearDedup], rows: RowSet) -> None:
        self._threshold, width = job.settings.threshold, band_width(job.settings.threshold)
        mapped = map_batches(
            job,
            rows,
            rows.with_withheld.select(*ORIGIN, "bytes", "split", "flags"),
            partial(_sign, width),
            version=(WORDS_VERSION, SIGNATURE_VERSION, width),
            label="signing",
            area="signatures",
            slowness=SLOWNESS,
        )
        job.work["bytes_hashed"] += mapped.bytes_read
        signed = mapped.table(_with_signatures)
        self.table = signed.merged([each.rows for each in signed.partitions], ROW_GROUP).stored("signing")
        self._shared = self.table.share((self.table, ItemFiles(mapped.files, np.dtype(np.uint64))))

    def candidates(self) -> Iterator[Frame]:
        """Pairs of slots, `first` and `second`, that share a key and may be similar, band by band."""
        slots, count = (
            self.table.numbered("slot").assign(slot=lambda frame: frame["slot"].astype(np.uint32)),
            -(-self.table.max_rows // BAND_ROWS),
        )
        bands = (slots.map(partial(_keys_of, band)).ranged("key", 2**32, count) for band in range(KEYS))
        # A band that has to be spilled is a task for every worker by itself, and its files go before the next one's.
        for table in bands if count > 1 else [sum(bands, Table(slots.workers, []))]:
            for _, found in table.each(partial(_pairs, self._shared, self._threshold), "pairing"):
                yield from filter(None, found)

    def similar(self, pairs: Frame) -> Array:
        """Which of these pairs reach the threshold: as a whole and, where both are conversations, in their replies."""
        tasks = [pairs[start : start + PAIRS_A_TASK].loaded() for start in range(0, len(pairs), PAIRS_A_TASK)]
        costs = [int(task["cost"].sum()) for task in tasks]
        compare = partial(_compare, self._shared, self._threshold)
        return np.concatenate(
            [np.empty(0, bool), *self.table.workers.map(compare, tasks, label="comparing", costs=costs)]
        )


def _sign(width: int, batch: RowBatch) -> dict[str, pa.Array]:
    """Only a conversation has a sketch of its replies."""
    texts = batch.texts
    if batch.is_conversation:
        said = [dialogue_and_replies(row) for row in slices(*string_buffers(texts))]
        texts = strings([whole for whole, _ in said])
        reply_sizes, reply_sketches = sketches_of(strings([own for _, own in said]))
    sizes, sketches = sketches_of(texts)
    keys = band_keys(sizes, sketches, width)
    results = {"footprint": to_arrow(footprints(sizes, sketches)), "sketch": as_lists(sketches, sizes)}
    if batch.is_conversation:
        # Questions about one passage fill a bucket, in which two real copies may never be compared. So every
        # second band also goes by the replies. The others still pair a conversation with a document.
        keys[2::2] ^= band_keys(reply_sizes, reply_sketches, 1)[2::2]
        results["replies"] = as_lists(reply_sketches, reply_sizes)
    return results | {f"key {band}": to_arrow(own) for band, own in enumerate(keys)}


def _with_signatures(frame: Frame, results: Results) -> Frame:
    """The lowest `rank` of a cluster stays: test rows come first, then validation rows, each in input order.

    Withheld rows come last in their split, so they displace rows of the later splits only. A row that
    token assets will leave out comes after the others of its split, or it would take a good twin with it.
    """
    claims = 2 * (TEST - frame["split"].astype(np.int64)) + (frame["flags"] != 0)
    none = {"start": np.zeros(len(frame), np.int64), "length": np.zeros(len(frame), np.uint32)}
    replies = results.spans("replies") if "replies" in results.schemas[0].names else none
    return (
        frame.select(*ORIGIN, "split")
        | {"rank": claims << POSITION_BITS | frame["position"], "chunk": frame["unit"].astype(np.int32)}
        | results.spans("sketch")
        | {f"reply {name}": values for name, values in replies.items()}
        | {name: results.numbers(name) for name in ("footprint", *(f"key {band}" for band in range(KEYS)))}
    )


def _keys_of(band: int, frame: Frame) -> Frame:
    return Frame({"key": frame[f"key {band}"], "slot": partial(frame.column, "slot")})


def _pairs(shared: Shared[tuple[Table, ItemFiles]], threshold: float, band: Frame) -> list[Frame]:
    """Each row with the first of its bucket, then with the row before it: a bucket costs its size, not the square."""
    if not (band := band[are_repeated(band["key"])]):
        return []
    members = shared.value[0].take(band["slot"], "rank", "length", "footprint") | {
        "slot": band["slot"],
        "key": band["key"],
    }
    members = members[np.lexsort([members["rank"], members["key"]])]
    leads = np.append(True, np.diff(members["key"]) != 0)
    later = np.flatnonzero(~leads)
    third_on = later[~leads[later - 1]]
    found = []
    for pair in (np.flatnonzero(leads)[np.cumsum(leads) - 1][later], later), (third_on - 1, third_on):
        both = np.stack(pair, axis=1)
        both = both[may_reach(threshold, members["length"][both], members["footprint"][both])]
        first, second = members["slot"][both].T.copy()
        found.append(
            Frame({"first": first, "second": second, "cost": PAIR_COST + 2 * members["length"][both].sum(axis=1)})
        )
    return found


def _compare(shared: Shared[tuple[Table, ItemFiles]], threshold: float, pairs: Frame) -> Array:
    table, files = shared.value
    slots = np.stack([pairs["first"], pairs["second"]], axis=1).ravel()
    rows = table.take(slots, "chunk", "start", "length", "reply start", "reply length")
    similar = _similarities(files, rows) >= threshold
    both = similar & rows["reply length"].reshape(-1, 2).all(axis=1)
    if both.any():
        replies = rows | {"start": rows["reply start"], "length": rows["reply length"]}
        similar[both] = _similarities(files, replies[np.repeat(both, 2)]) >= threshold
    return similar


def _similarities(files: ItemFiles, rows: Frame) -> Array:
    """Of the first row with the second, the third with the fourth, and so on."""
    sketches, offsets = files.read(rows)
    starts, sizes = offsets[:-1].reshape(-1, 2), np.diff(offsets).reshape(-1, 2)
    spans = (slice(start, start + AT_ONCE) for start in range(0, len(starts), AT_ONCE))
    return np.concatenate([similarities(sketches, starts[at], sizes[at]) for at in spans])
