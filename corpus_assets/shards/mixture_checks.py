"""Checks of `train_tokens`, `weights` and `after`, from the document indexes that were written."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.shards.earlier_stages import earlier_stages
from corpus_assets.shards.format import documents_path, origin_batches, read_spans
from corpus_assets.shards.index_checks import indexed_positions, indexed_rows
from corpus_assets.shards.settings import Mixture, TokenShards
from corpus_assets.sources.format import TRAIN, RowFinder, Rows
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.selection import input_rows

SHARE_TOLERANCE = 0.01


def require_shares(settings: Mixture, asset: Asset, rows: Rows, inputs: Array, trained: Array) -> str:
    """`trained` is the position among `rows` of each training document, and `inputs` has each row's entry."""
    weights, (_, lengths) = settings.weights or {}, read_spans(documents_path(asset.folder, "train"))
    pairs, inverse = np.unique(
        inputs[trained].astype(np.int64) * len(rows.files) + rows.table["file"][trained], return_inverse=True
    )
    tokens: Counter[str] = Counter()
    for pair, count in zip(pairs.tolist(), np.bincount(inverse, lengths), strict=True):
        entry, origin = settings.sources[pair // len(rows.files)], rows.files[pair % len(rows.files)].source
        tokens[entry if entry in weights else origin] += int(count)
    # A row is taken whole, with all of its examples where it has several.
    longest = np.bincount(trained, lengths).max() if asset.manifest.stats.get("further_examples") else lengths.max()
    for name in {**weights, **tokens}:
        wanted = (settings.train_tokens or 0) * weights.get(name, 0) / sum(weights.values())
        if name not in weights or not wanted - 1 < tokens[name] < wanted + longest + 1:
            raise CheckFailed(f"{name} has {tokens[name]:,} training tokens, but its weight asks for {wanted:,.0f}.")
    return ", ".join(f"{name} {tokens[name] / tokens.total():.1%}" for name in weights) + "."


@check()
def tokens_follow_weights(job: Job[TokenShards], asset: Asset) -> str:
    """Each weight has its share of `train_tokens`, and less than one record more."""
    if not job.settings.weights:
        return "There are no weights."
    rows, inputs = input_rows(job, job.settings.sources)
    return require_shares(job.settings, asset, rows, inputs, indexed_rows(job, asset)[1][TRAIN])


@check(blocking=False)
def budget_is_met(job: Job[Any], asset: Asset) -> str:
    """The sources could fill `train_tokens`, within 1% of each weight's share and without repeating rows."""
    wanted, stats = job.settings.train_tokens, asset.manifest.stats
    found = stats["splits"]["train"]["tokens"]
    if wanted and found < wanted:
        raise CheckFailed(f"The sources hold {found:,} training tokens, short of the {wanted:,} asked for.")
    if repeats := stats.get("rows_repeated"):
        raise CheckFailed(f"`weights` asked for more than a source holds: {repeats:,} records are repeats.")
    if repeats := stats.get("rows_used_earlier"):
        raise CheckFailed(f"Too few rows were unused: {repeats:,} are repeats from an earlier stage.")
    for name, share in stats.get("mix", {}).items():
        if abs(share["obtained"] - share["asked"]) > SHARE_TOLERANCE:
            raise CheckFailed(
                f"{name} has {share['obtained']:.1%} of the tokens, not {share['asked']:.1%}, as records are taken "
                "whole. Raise `train_tokens`."
            )
    return f"{found:,} training tokens, no row twice."


@check()
def earlier_stages_are_respected(job: Job[TokenShards], asset: Asset) -> str:
    """No source repeats a row of a stage under `after` while it has unused ones, and no stage leaks into another."""
    if not job.settings.after:
        return "No stage comes before this one."
    rows, by_split = indexed_rows(job, asset)
    table, finder, seen = rows.table, RowFinder(rows), np.zeros(len(rows), bool)
    for stage, theirs in earlier_stages(job):
        their_splits = indexed_positions(theirs, stage)
        their_training, their_rest = theirs.table[their_splits[TRAIN]], theirs.table[np.concatenate(their_splits[1:])]
        for ours, others in ((by_split[TRAIN], their_rest), (np.concatenate(by_split[1:]), their_training)):
            for field in ("text_hash", "key_hash"):
                if len(leaks := ours[np.isin(table[field][ours], others[field])]):
                    raise CheckFailed(f"{rows.place(leaks[0])} is trained on in one stage, and held out in another.")
        seen |= np.isin(table["text_hash"], their_training["text_hash"])
        for batch in origin_batches(documents_path(stage.folder, "train")):
            seen |= np.isin(np.arange(len(rows)), finder.positions(batch))
    repeats = by_split[TRAIN][seen[by_split[TRAIN]]]
    if len(repeats) and not job.settings.train_tokens:
        raise CheckFailed(f"{rows.place(repeats[0])} was trained on in an earlier stage, and no budget calls for it.")
    _, inputs = input_rows(job, job.settings.sources)
    names = sorted({file.source for file in rows.files})
    origins = np.array([names.index(file.source) for file in rows.files])[table["file"]]
    groups = inputs.astype(np.int64) * len(names) + origins
    with pq.ParquetFile(asset.folder / DROPPED) as dropped:
        for batch in dropped.iter_batches():
            spare = finder.positions(batch.filter(pc.equal(batch["reason"], "over_budget")))
            if len(unused := spare[~seen[spare] & np.isin(groups[spare], groups[repeats])]):
                raise CheckFailed(f"{rows.place(unused[0])} is unused, yet its source repeats an earlier stage's rows.")
    return f"{len(repeats):,} of {len(by_split[TRAIN]):,} training records were in an earlier stage."
