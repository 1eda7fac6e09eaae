"""Checks of `train_tokens`, `weights` and `after`, from the document indexes that were written."""

from __future__ import annotations

from collections import Counter
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, strings, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import Frame, RowMask, Table
from corpus_assets.rows.checks import having
from corpus_assets.shards.earlier_stages import earlier_stages
from corpus_assets.shards.index_checks import Indexed, index_of, indexed_in, indexed_rows
from corpus_assets.shards.settings import Mixture, TokenShards
from corpus_assets.sources.format import TRAIN
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.row_set import ORIGIN

SHARE_TOLERANCE = 0.01


def require_shares(settings: Mixture, asset: Asset, indexed: Indexed) -> str:
    weights, files, trained = settings.weights or {}, indexed.rows.files, indexed.of_split(TRAIN)
    count, length_of = len(files), itemgetter("length")
    tokens: Counter[str] = Counter()
    for pair, total in trained.totals(
        lambda frame: frame["input"].astype(np.int64) * count + frame["file"], length_of
    ).items():
        entry, origin = settings.sources[pair // count], files[pair % count].source
        tokens[entry if entry in weights else origin] += total
    # A row is taken whole, with all of its examples where it has several.
    longest = max(trained.results(partial(_longest, bool(asset.manifest.stats.get("further_examples")))))
    for name in {**weights, **tokens}:
        wanted = (settings.train_tokens or 0) * weights.get(name, 0) / sum(weights.values())
        if name not in weights or not wanted - 1 < tokens[name] < wanted + longest + 1:
            raise CheckFailed(f"{name} has {tokens[name]:,} training tokens, but its weight asks for {wanted:,.0f}.")
    return ", ".join(f"{name} {tokens[name] / tokens.total():.1%}" for name in weights) + "."


def _longest(by_row: bool, documents: Frame) -> int:
    owners = np.unique(documents["position"], return_inverse=True)[1] if by_row else np.arange(len(documents))
    return int(np.bincount(owners, documents["length"]).max())


@check()
def tokens_follow_weights(job: Job[TokenShards], asset: Asset) -> str:
    """Each weight has its share of `train_tokens`, and less than one record more."""
    if not job.settings.weights:
        return "There are no weights."
    return require_shares(job.settings, asset, indexed_rows(job, asset))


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
    ours = indexed_rows(job, asset)
    rows, seen = ours.rows, RowMask(ours.rows.table, len(ours.rows))
    for stage, their_rows in earlier_stages(job):
        theirs = indexed_in(their_rows, stage)
        for own, others in ((ours.of_split(TRAIN), _evaluated(theirs)), (_evaluated(ours), theirs.of_split(TRAIN))):
            for field in ("text_hash", "key_hash"):
                if leak := having(own.select(*ORIGIN, field), others, field).first():
                    raise CheckFailed(f"{rows.place(leak)} is trained on in one stage, and held out in another.")
        seen.mark(having(rows.table.select("position", "text_hash"), theirs.of_split(TRAIN), "text_hash"))
        seen.mark(rows.find(index_of(job.workers, stage, "train")).filter(lambda frame: frame["position"] >= 0))
    is_seen = seen.test()
    repeats = ours.of_split(TRAIN).filter(is_seen)
    if not job.settings.train_tokens and (first := repeats.first()):
        raise CheckFailed(f"{rows.place(first)} was trained on in an earlier stage, and no budget calls for it.")
    names = sorted({file.source for file in rows.files})
    source_of = rows.by_file(lambda file: names.index(file.source))

    def group_of(frame: Frame) -> Array:
        return frame["input"].astype(np.int64) * len(names) + source_of(frame)

    repeating = repeats.totals(group_of)
    spare = (
        Table.of_parquet(job.workers, asset.folder / DROPPED).filter(_is_over_budget).select("source", "file", "row")
    )
    if (
        unused := rows.find(spare)
        .filter(lambda frame: ~is_seen(frame) & np.isin(group_of(frame), list(repeating)))
        .first()
    ):
        raise CheckFailed(f"{rows.place(unused)} is unused, yet its source repeats an earlier stage's rows.")
    return f"{repeating.total():,} of {ours.of_split(TRAIN).count():,} training records were in an earlier stage."


def _evaluated(indexed: Indexed) -> Table:
    return indexed.documents.filter(lambda frame: frame["listed_in"] != TRAIN)


def _is_over_budget(lines: Frame) -> Array:
    return to_numpy(pc.is_in(lines.column("reason").cast(pa.large_string()), strings(["over_budget"])))
