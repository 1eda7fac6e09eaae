"""Checks for any asset that has `sources` and a `<split>.documents.parquet` for each split."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, groups
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import format_list
from corpus_assets.core.parallel.workers import Workers
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import Frame, Table
from corpus_assets.rows.checks import first_equal, having
from corpus_assets.shards.format import documents_path
from corpus_assets.sources.checks import require_balance, rows_offered
from corpus_assets.sources.format import SPLITS, TEST, TRAIN, VALIDATION
from corpus_assets.sources.row_set import ORIGIN, RowSet, input_rows, open_rows


class Indexed(NamedTuple):
    """An asset's documents, joined with the rows that they were made from."""

    rows: RowSet
    documents: Table  # with the row's columns, the split that it is `listed_in`, and its `number` there

    def of_split(self, split: int) -> Table:
        return self.documents.filter(lambda frame: frame["listed_in"] == split)


def indexed_rows(job: Job[Any], asset: Asset) -> Indexed:
    if indexed_rows not in job.memo:  # Several checks share them.
        job.memo[indexed_rows] = indexed_in(input_rows(job, job.settings.sources), asset)
    return job.memo[indexed_rows]


def index_of(workers: Workers, asset: Asset, split: str) -> Table:
    return Table.of_parquet(workers, documents_path(asset.folder, split))


def indexed_in(rows: RowSet, asset: Asset) -> Indexed:
    indexed = joined_with_rows(rows, [index_of(rows.table.workers, asset, split) for split in SPLITS])
    if unknown := indexed.documents.filter(lambda frame: frame["position"] < 0).first("number"):
        raise CheckFailed(f"{document_name(unknown)} names a row that no source holds.")
    return indexed


def joined_with_rows(rows: RowSet, by_split: list[Table]) -> Indexed:
    named = Table(rows.table.workers, [])
    for split, table in enumerate(by_split):
        named += table.map(partial(_listed_in, split))
    columns = (*ORIGIN, "input", "text_hash", "key_hash", "bytes", "split", "flags", "listed_in", "number", "length")
    return Indexed(rows, rows.find(named).select(*columns).stored("checking"))


def _listed_in(split: int, frame: Frame) -> Frame:
    return frame.select("source", "file", "row", "number", "length") | {
        "listed_in": np.full(len(frame), split, np.uint8)
    }


def document_name(documents: Frame, number: int = 0) -> str:
    return f"{SPLITS[documents['listed_in'][number]]} document {documents['number'][number]}"


def documents_of(indexed: Indexed, some: Frame) -> Table:
    """All that were made from these rows."""
    positions = some["position"]
    return indexed.documents.filter(lambda frame: np.isin(frame["position"], positions))


def spans_of(job: Job[Any], asset: Asset, documents: Frame) -> list[tuple[str, slice]]:
    """For each of a few documents, its split and its place in that split's tokens."""
    starts = np.zeros(len(documents), np.int64)
    for split, members in groups(documents["listed_in"]):
        starts[members] = index_of(job.workers, asset, SPLITS[split]).take(documents["number"][members], "start")[
            "start"
        ]
    spans = zip(documents["listed_in"].tolist(), starts.tolist(), documents["length"].tolist(), strict=True)
    return [(SPLITS[split], slice(start, start + length)) for split, start, length in spans]


def _document_counts(asset: Asset) -> dict[str, int]:
    return {split: pq.read_metadata(documents_path(asset.folder, split)).num_rows for split in SPLITS}


@check()
def splits_are_disjoint(job: Job[Any], asset: Asset) -> str:
    """No text or split key is in two splits, and none that one of its sources holds out is trained on."""
    return require_disjoint(indexed_rows(job, asset))


@check()
def holdouts_are_barred(job: Job[Any], asset: Asset) -> str:
    """No training row has the text or split key of a source that the recipe holds out whole."""
    return require_barred(job, lambda: indexed_rows(job, asset))


def _row_table_of(job: Job[Any], holdout: Asset) -> RowSet:
    return open_rows(job.workers, holdout.folder)


def require_barred(
    job: Job[Any], indexed: Callable[[], Indexed], rows_of: Callable[[Job[Any], Asset], RowSet] = _row_table_of
) -> str:
    """It goes by the holdouts as they are published now, which the asset may know nothing of."""
    if not (holdouts := list(dict.fromkeys([*job.recipe.holdouts, *job.recipe.holdouts_of(job.name)]))):
        return "The recipe holds no source out whole."
    rows, training, count = indexed().rows, indexed().of_split(TRAIN), 0
    for name in holdouts:
        if (holdout := job.store.published(name)) is None:
            raise CheckFailed(f"{name} has not been built, so its rows may be trained on. Build again.")
        held = rows_of(job, holdout).held_out.select("text_hash", "key_hash").stored()
        for field in ("text_hash", "key_hash"):
            if first := (shared := having(training.select(*ORIGIN, field), held, field)).first():
                raise CheckFailed(
                    f"{shared.count():,} training rows are held out in {name}, the first being "
                    f"{rows.place(first)}. Build again to drop them."
                )
        count += held.max_rows
    return f"None of the {count:,} rows of {format_list(holdouts)} is trained on."


_HELD_OUT = len(SPLITS)  # in place of a split, for a row that a source holds out


def require_disjoint(indexed: Indexed) -> str:
    rows, documents = indexed
    held_out = rows.held_out.assign(listed_in=lambda frame: np.full(len(frame), _HELD_OUT, np.uint8))
    barring = documents.filter(lambda frame: frame["listed_in"] != TRAIN) + held_out
    barring = barring.select("file", "row", "listed_in", "text_hash", "key_hash").stored()
    for name, what in (("text_hash", "text"), ("key_hash", "split key")):
        shared = documents.select(*ORIGIN, "listed_in", name).join(barring, name, partial(_in_two_places, name))
        if first := shared.first():
            where = "held out" if first["other"][0] == _HELD_OUT else f"in {SPLITS[first['other'][0]]}"
            raise CheckFailed(
                f"{rows.place(first)} is in {SPLITS[first['listed_in'][0]]}, but its {what} is {where}: "
                f"{rows.files[first['other_file'][0]].name} row {first['other_row'][0]}. "
                f"{shared.count():,} rows are like that."
            )
    counts = documents.totals(lambda frame: frame["listed_in"])
    return ", ".join(f"{counts[number]:,} {split}" for number, split in enumerate(SPLITS)) + "."


def _in_two_places(name: str, documents: Frame, barring: Frame) -> Frame:
    found = []
    for split, barred_by in ((TRAIN, [VALIDATION, TEST, _HELD_OUT]), (VALIDATION, [TEST])):
        own, others = documents[documents["listed_in"] == split], barring[np.isin(barring["listed_in"], barred_by)]
        equal = first_equal(own[name], others[name])
        own, others = own[equal >= 0], others[equal[equal >= 0]]
        found.append(own | {"other": others["listed_in"], "other_file": others["file"], "other_row": others["row"]})
    return Frame.concat(found)


def require_unflagged(indexed: Indexed, flags: int) -> str:
    def is_flagged(frame: Frame) -> Array:
        return frame["flags"] & flags != 0

    if wrong := indexed.documents.filter(is_flagged).first():
        split = SPLITS[wrong["listed_in"][0]]
        raise CheckFailed(f"{indexed.rows.place(wrong)} is in {split}, though its data says not to train on it.")
    return f"{indexed.rows.table.total(is_flagged):,} such rows were offered, and none was taken."


def require_few_unknown(job: Job[Any], unknown: int, total: int) -> str:
    seen = f"{unknown:,} of {total:,} ids ({unknown / max(1, total):.1%}) are the unknown token"
    if unknown > job.settings.max_unknown * total:
        raise CheckFailed(
            f"{seen}, over `max_unknown` ({job.settings.max_unknown:g}): {job.settings.tokenizer} cannot spell this "
            "text. Use a tokenizer that covers its script, such as a byte-level one, or raise `max_unknown`."
        )
    return f"{seen}."


@check()
def rows_balance(job: Job[Any], asset: Asset) -> str:
    """Every row of the sources is a document, or is listed in dropped.parquet."""
    extra = sum(asset.manifest.stats.get(name, 0) for name in ("rows_repeated", "further_examples"))
    kept = sum(_document_counts(asset).values()) - extra
    return require_balance(asset, rows_read=rows_offered(job, job.settings.sources), rows_kept=kept)


@check(blocking=False)
def held_out_splits_have_rows(_job: Job[Any], asset: Asset) -> str:
    """There is something to evaluate on."""
    counts = _document_counts(asset)
    if empty := [split for split, count in counts.items() if not count]:
        raise CheckFailed(
            f"No rows in {' or '.join(empty)}. Raise that share in a source, or give it a file of that name."
        )
    return f"{counts['validation']:,} validation and {counts['test']:,} test records."


@check(blocking=False)
def no_bytes_lost(_job: Job[Any], asset: Asset) -> str:
    """The tokenizer has an id for every byte of the text."""
    if count := asset.manifest.stats["rows_with_lost_bytes"]:
        raise CheckFailed(f"{count:,} rows hold a byte that the vocabulary lacks; the tokenizer leaves it out.")
    return "No byte was left out."
