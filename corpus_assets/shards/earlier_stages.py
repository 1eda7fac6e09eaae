"""What the entries under `after` trained on and held out. One model sees them all, so a later stage respects both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from corpus_assets.core.arrays import Array, positions_in
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job
from corpus_assets.shards.format import documents_path, origin_batches
from corpus_assets.shards.settings import TokenShards
from corpus_assets.sources.format import TRAIN, RowFinder, Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.selection import drop_leaks, input_rows


def earlier_stages(job: Job[TokenShards]) -> Iterator[tuple[Asset, Rows]]:
    """Each with the rows of its own sources."""
    for name in job.settings.after or ():
        stage = job.input(name)
        recorded = stage.manifest.fingerprint.settings
        if recorded["tokenizer"] != job.settings.tokenizer:
            raise CorpusError(f"{name} is an earlier stage of the same model, so give both the same `tokenizer`.")
        # Reuse goes by the hashes of the entries that are named, so a stage further back has to be named too.
        if missing := [other for other in recorded.get("after", ()) if other not in (job.settings.after or ())]:
            raise CorpusError(f"{name} comes after {missing[0]}, so {job.name} does too. Add {missing[0]} to `after`.")
        yield stage, input_rows(replace(job, input_hashes=stage.manifest.inputs), recorded["sources"])[0]


def follow_earlier_stages(job: Job[TokenShards], ledger: DropLedger) -> Array:
    """Drops what may not be used again, and returns a mask of the rows that were trained on, rewritten or not."""
    rows = ledger.rows
    used = np.zeros(len(rows), bool)
    for stage, theirs in earlier_stages(job):
        drop_leaks(ledger, theirs)
        among_ours, among_theirs = RowFinder(rows), RowFinder(theirs)
        trained = np.zeros(len(theirs), bool)
        for batch in origin_batches(documents_path(stage.folder, "train")):
            trained[among_theirs.positions(batch)] = True
            positions = among_ours.positions(batch)
            used[positions[positions >= 0]] = True
        used |= positions_in(theirs.table["text_hash"][trained], rows.table["text_hash"]) >= 0
        same_key = positions_in(theirs.table["key_hash"][trained], rows.table["key_hash"]) >= 0
        ledger.drop(np.flatnonzero((used | same_key) & (rows.table["split"] != TRAIN)), "used_earlier")
    if not job.settings.train_tokens:  # Only a budget can call for repeats.
        ledger.drop(np.flatnonzero(used), "used_earlier")
    return used
