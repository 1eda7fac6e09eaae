"""The two rules of all training data: no text twice, and no held-out text or split key in training."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from corpus_assets.core.arrays import are_repeated, positions_in
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Table
from corpus_assets.sources.format import ROWS, TEST, TRAIN, VALIDATION
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet, input_rows, is_training


def drop_duplicates_and_leaks(job: Job[Any], ledger: DropLedger) -> None:
    """Of equal rows a test copy stays, else a validation copy, else the first. The recipe's holdouts bar rows too."""
    rows = ledger.rows
    if len({(file.source, file.name) for file in rows.files}) < len(rows.files):
        # A row that comes both rewritten and as it was is one row, and the earlier input's stays.
        origins = rows.origins
        by_origin = rows.table.select(*ORIGIN).assign(origin=lambda frame: origins.value.of(frame))
        ledger.drop(by_origin.ranged("origin", origins.value.limit).map(partial(later_copies, ["origin"])), "duplicate")
    by_text = rows.table.select(*ORIGIN, "split", "text_hash", "text_hash_low").ranged("text_hash")
    ledger.drop(by_text.map(partial(later_copies, ["text_hash", "text_hash_low"])), "duplicate")
    drop_all_leaks(job, ledger, by_text)


def later_copies(key: Sequence[str], frame: Frame) -> Frame:
    """The rows that have another row's values in these columns, each matched with the one that stays.

    That is the first of those that are held out furthest, where the frame has `split`.
    """
    frame = frame[are_repeated(frame[key[0]])]
    claims = [frame["position"], *([TEST - frame["split"]] if "split" in frame else [])]
    frame = frame[np.lexsort([*claims, *(frame[name] for name in key)])]
    is_first = np.ones(len(frame), bool)
    is_first[1:] = np.any([frame[name][1:] != frame[name][:-1] for name in key], axis=0)
    firsts = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
    return matched_with(frame, frame[firsts])[~is_first]


def matched_with(frame: Frame, matches: Frame) -> Frame:
    """What the ledger lists of rows that are dropped for others."""
    return frame | {"matched_file": matches["file"], "matched_row": matches["row"]}


def drop_all_leaks(job: Job[Any], ledger: DropLedger, by_text: Table | None = None) -> None:
    """Of what the rows themselves hold out, and of what the recipe's other row tables do."""
    drop_leaks(ledger, ledger.rows, by_text)
    holdouts = [name for name in job.input_hashes if name not in job.settings.inputs]
    if tables := [name for name in holdouts if ROWS in job.input(name).manifest.files]:
        drop_leaks(ledger, input_rows(job, tables), by_text)


def drop_leaks(ledger: DropLedger, holder: RowSet, by_text: Table | None = None) -> None:
    """Drop each row whose text or key `holder` holds out further: in test for validation, in either for training.

    `by_text` is the ledger's rows, if they have been ranged by text already.
    """
    barred = holder.held_out.select("file", "row", "split", "key_hash", "text_hash").stored()
    for name, table in (("key_hash", ledger.rows.table), ("text_hash", by_text or ledger.rows.table)):
        if barred.max_rows:
            ledger.drop(table.select(*ORIGIN, "split", name).join(barred, name, partial(_leaks, name)), "leak", holder)


def _leaks(name: str, frame: Frame, barred: Frame) -> Frame:
    leaks = []
    for split in (TRAIN, VALIDATION):
        own, theirs = frame[frame["split"] == split], barred[barred["split"] > split]
        found = positions_in(theirs[name], own[name])
        leaks.append(matched_with(own[found >= 0], theirs[found[found >= 0]]))
    return Frame.concat(leaks)


def require_training_rows(ledger: DropLedger, names: Sequence[str]) -> None:
    if not any(is_training(frame).any() for frame in ledger.kept.frames()):
        raise CorpusError(
            f"No training rows are left in {', '.join(names)} ({ledger.summary()}). "
            "Add data, or check the sources' `split`, `validation` and `test`, their files' names and their columns."
        )
