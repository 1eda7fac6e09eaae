"""The near-duplicate stage: sign, cluster, and keep one row of each cluster."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.core.tables import Frame, Table
from corpus_assets.curation.examples import Pairs, preview, write_examples
from corpus_assets.curation.near_dedup.clusters import find_clusters
from corpus_assets.curation.near_dedup.signatures import Signatures
from corpus_assets.curation.settings import NearDedup
from corpus_assets.rows.holdout import matched_with
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, input_rows, is_held_out, is_training

MAX_ROWS = 2**32


def build(job: Job[NearDedup], folder: Path) -> Stats:
    ledger = DropLedger(rows := input_rows(job, job.settings.sources))
    if rows.with_withheld.max_rows >= MAX_ROWS:
        raise CorpusError(
            f"{job.name} is offered {len(rows):,} rows, and the limit is {MAX_ROWS:,}. Split its sources."
        )
    signatures, offered = Signatures(job, rows), len(rows)
    followers = Table.of(job.workers, find_clusters(signatures)).map(partial(_described, signatures.table))
    dropped = followers.filter(lambda frame: frame["position"] < offered).stored()  # The others were withheld already.
    ledger.drop(dropped, "near_duplicate")
    write_examples(job, folder, [Pairs(rows, rows, dropped)])
    sizes = dropped.ranged("keeper", signatures.table.max_rows + 1).results(_cluster_sizes)
    counts, largest = zip((0, 0), *sizes, strict=True)
    return ledger.write_with_rows(folder) | {
        "clusters": sum(counts),
        "largest_cluster": max(largest),
        "training_rows_near_held_out": dropped.total(lambda frame: is_training(frame) & frame["keeper_is_held_out"]),
    }


def _described(signed: Table, followers: Frame) -> Frame:
    matches = signed.take(followers["match"], *ORIGIN)
    return matched_with(signed.take(followers["slot"], *ORIGIN, "split"), matches) | {
        "matched_position": matches["position"],
        "keeper": followers["keeper"],
        "keeper_is_held_out": is_held_out(signed.take(followers["keeper"], "split")),
    }


def _cluster_sizes(dropped: Frame) -> tuple[int, int]:
    """How many clusters these rows are of, and the size of the largest with its keeper."""
    sizes = np.unique(dropped["keeper"], return_counts=True)[1]
    return len(sizes), int(sizes.max()) + 1


STAGE = Stage(version=2, build=build, preview=preview)
