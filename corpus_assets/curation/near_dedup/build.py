"""The near-duplicate stage: sign, cluster, and keep one row of each cluster."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.process import release_freed_memory
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.curation.examples import preview, write_examples
from corpus_assets.curation.near_dedup.clusters import find_clusters
from corpus_assets.curation.near_dedup.signatures import Signatures
from corpus_assets.curation.settings import NearDedup
from corpus_assets.rows.narrowing import origins, with_withheld, write_narrowed
from corpus_assets.sources.format import TEST, TRAIN, Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.selection import input_rows


def build(job: Job[NearDedup], folder: Path) -> Stats:
    with TemporaryDirectory(dir=folder) as scratch:
        found = _cluster(job, Path(scratch))
    release_freed_memory()
    ledger = DropLedger(input_rows(job, job.settings.sources)[0])
    stats = _drop(job, folder, ledger, found)
    del found
    return write_narrowed(folder, ledger) | stats


def _cluster(job: Job[NearDedup], scratch: Path) -> list[Array]:
    """The positions of the rows that are no keepers, of their keepers and of their matches."""
    rows = with_withheld(input_rows(job, job.settings.sources)[0])
    order = _by_rank(rows)
    signatures = Signatures(job, rows, _inverse(order), job.settings.threshold, scratch)
    del rows  # it is as large as all that clustering needs, and quick to read again
    release_freed_memory()
    return [order[ranks] for ranks in find_clusters(signatures, len(order))]


def _drop(job: Job[NearDedup], folder: Path, ledger: DropLedger, found: list[Array]) -> Stats:
    offered = found[0] < len(ledger.rows)  # the others were withheld already
    dropped, keepers, matched = (positions[offered] for positions in found)
    rows = with_withheld(ledger.rows)
    ledger.drop(dropped, "near_duplicate", origins(rows, matched))
    write_examples(job, folder, [(rows, dropped, rows, matched)])
    splits, (_, sizes) = rows.table["split"], np.unique(keepers, return_counts=True)
    return {
        "clusters": len(sizes),
        "largest_cluster": int(sizes.max()) + 1 if len(sizes) else 0,
        "training_rows_near_held_out": int(np.count_nonzero((splits[dropped] == TRAIN) & (splits[keepers] != TRAIN))),
    }


def _by_rank(rows: Rows) -> Array:
    """Positions, with the best claim to stay first: test, validation, then training, each in input order.

    Withheld rows come last in their split, so they displace rows of the later splits only. A row that
    token assets will leave out comes after the others of its split, or it would take a good twin with it.
    """
    claims = 2 * (TEST - rows.table["split"]) + (rows.table["flags"] != 0)
    return np.argsort(claims, kind="stable").astype(np.uint32)


def _inverse(order: Array) -> Array:
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order), dtype=order.dtype)
    return ranks


STAGE = Stage(version=2, build=build, preview=preview)
