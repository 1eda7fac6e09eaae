"""The near-duplicate stage: sign, cluster, and keep one row of each cluster."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.curation.clusters import find_clusters
from corpus_assets.curation.examples import preview, write_examples
from corpus_assets.curation.narrowing import origins, write_narrowed
from corpus_assets.curation.pieces import with_withheld
from corpus_assets.curation.settings import NearDedup
from corpus_assets.curation.signatures import Signatures
from corpus_assets.sources.account import Account
from corpus_assets.sources.format import TEST, TRAIN, Rows
from corpus_assets.sources.selection import input_rows


def build(job: Job[NearDedup], folder: Path) -> Stats:
    rows, _ = input_rows(job, job.settings.sources)
    account = Account(rows)
    stats = _drop_near_duplicates(job, folder, account)
    return write_narrowed(folder, account) | stats


def _drop_near_duplicates(job: Job[NearDedup], folder: Path, account: Account) -> Stats:
    threshold, offered = job.settings.threshold, len(account.rows)
    rows = with_withheld(account.rows)
    order = _by_rank(rows)
    with TemporaryDirectory(dir=folder) as scratch:
        signatures = Signatures(job, rows, _inverse(order), threshold, Path(scratch))
        found = find_clusters(signatures, len(rows), threshold)
        del signatures
    live = order[found[0]] < offered
    dropped, keepers, matched = (order[ranks[live]] for ranks in found)
    del found, order
    account.drop(dropped, "near_duplicate", origins(rows, matched))
    write_examples(job, folder, [(rows, dropped, rows, matched)])
    splits, (_, sizes) = rows.table["split"], np.unique(keepers, return_counts=True)
    return {
        "clusters": len(sizes),
        "largest_cluster": int(sizes.max()) + 1 if len(sizes) else 0,
        "training_rows_near_held_out": int(np.count_nonzero((splits[dropped] == TRAIN) & (splits[keepers] != TRAIN))),
    }


def _by_rank(rows: Rows) -> Array:
    """Positions, with the best claim to stay first: test, validation, then training, each in input order.

    Withheld rows come last in their split, so they displace rows of the later splits only.
    """
    return np.argsort(TEST - rows.table["split"], kind="stable").astype(np.uint32)


def _inverse(order: Array) -> Array:
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order), dtype=order.dtype)
    return ranks


STAGE = Stage(version=1, build=build, preview=preview)
