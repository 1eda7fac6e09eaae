"""Joining the rows of several inputs, with no text twice and no held-out text in training."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array, offsets_of, owners, positions_in, scrambled
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.sources.format import (
    ROW,
    TEST,
    TRAIN,
    VALIDATION,
    RowFinder,
    Rows,
    SourceFile,
    count_rows,
    read_rows,
)
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.work_units import SMALL_BYTES

SPOT_BYTES = 200_000
SPOT_PIECES = 3
SPOT_POOL = 50_000
LOOKUP_ROWS = 1 << 20


def input_rows(job: Job[Any], names: Sequence[str]) -> tuple[Rows, Array]:
    """The rows of these inputs in order, and for each row the position of its input in `names`."""
    folders = [job.input(name).folder for name in names]
    ends = offsets_of([count_rows(folder) for folder in folders])
    joined = np.empty(ends[-1], ROW)  # read into in place, as joining copies would double the peak
    parts = [read_rows(folder, out) for folder, out in zip(folders, np.split(joined, ends[1:-1]), strict=True)]
    inputs = np.repeat(np.arange(len(parts), dtype=np.uint16), [len(part) for part in parts])
    return _joined(parts, joined), inputs


def _joined(parts: Sequence[Rows], table: Array) -> Rows:
    """One after another; the parts, whose tables are consecutive slices of `table`, are used up."""
    numbers: dict[object, int] = {}
    files: list[SourceFile] = []
    for part in parts:
        for entry in part.files:
            if numbers.setdefault(_identity(entry), len(files)) == len(files):
                files.append(entry)
        renumbered = np.array([numbers[_identity(entry)] for entry in part.files], np.int32)
        for own in (part.table, part.withheld):
            own["file"] = renumbered[own["file"]]
    return Rows(
        files,
        table,
        np.concatenate([part.withheld for part in parts]),
        {code: label for part in parts for code, label in part.kinds.items()},
    )


def _identity(file: SourceFile) -> object:
    return file.source, file.name, file.edits, file.redacted


def drop_duplicates_and_leaks(job: Job[Any], ledger: DropLedger) -> None:
    """Of equal rows a test copy stays, else a validation copy, else the first. The recipe's holdouts bar rows too."""
    rows = ledger.rows
    if len({(file.source, file.name) for file in rows.files}) < len(rows.files):
        # A row that comes both rewritten and as it was is one row, and the earlier input's stays.
        firsts = RowFinder(rows).first_copies(rows.table)
        later = np.flatnonzero(firsts != np.arange(len(rows)))
        ledger.drop(later, "duplicate", rows.table[firsts[later]])
    duplicates, originals = _duplicates(rows.table)
    ledger.drop(duplicates, "duplicate", rows.table[originals])
    drop_all_leaks(job, ledger)


def drop_all_leaks(job: Job[Any], ledger: DropLedger) -> None:
    """Of what the rows themselves hold out, and of what the recipe does."""
    drop_leaks(ledger, ledger.rows)
    if holdouts := [name for name in job.input_hashes if name not in job.settings.inputs]:
        drop_leaks(ledger, input_rows(job, holdouts)[0])


def drop_leaks(ledger: DropLedger, holder: Rows) -> None:
    """Drop each row whose text or key `holder` holds out further: in test for validation, in either for training."""
    table = ledger.rows.table
    held_out = np.concatenate([holder.table[holder.table["split"] != TRAIN], holder.withheld])
    for split, barred in ((TRAIN, held_out), (VALIDATION, held_out[held_out["split"] == TEST])):
        step = max(LOOKUP_ROWS, len(barred))  # each lookup also indexes all the barred rows
        for field, start in product(("key_hash", "text_hash"), range(0, len(table), step)):
            part = table[start : start + step]
            found = positions_in(barred[field], part[field])
            leaks = np.flatnonzero((found >= 0) & (part["split"] == split))
            ledger.drop(start + leaks, "leak", barred[found[leaks]], holder)


def require_training_rows(ledger: DropLedger, names: Sequence[str]) -> None:
    if not np.any(ledger.kept & (ledger.rows.table["split"] == TRAIN)):
        raise CorpusError(
            f"No training rows are left in {', '.join(names)} ({ledger.summary()}). "
            "Add data, or check the sources' `split`, `validation` and `test`, their files' names and their columns."
        )


def _duplicates(table: Array) -> tuple[Array, Array]:
    """The positions of the copies that go, and of the row that stays for each."""
    repeated = _repeated(table["text_hash"])
    step = max(LOOKUP_ROWS, len(repeated))
    suspected = np.zeros(len(table), bool)
    for start in range(0, len(table), step):
        suspected[start : start + step] = positions_in(repeated, table["text_hash"][start : start + step]) >= 0
    suspects = np.flatnonzero(suspected)
    high, low = table["text_hash"][suspects], table["text_hash_low"][suspects]
    order = np.lexsort((TEST - table["split"][suspects], low, high))  # stable, so input order breaks ties
    suspects, high, low = suspects[order], high[order], low[order]
    leads = np.ones(len(suspects), bool)
    leads[1:] = (high[1:] != high[:-1]) | (low[1:] != low[:-1])
    return suspects[~leads], suspects[leads][np.cumsum(leads) - 1][~leads]


def _repeated(values: Array) -> Array:
    ordered = np.sort(values)
    return ordered[1:][ordered[1:] == ordered[:-1]]


def spot_sample(rows: Rows, candidates: Array, seed: int, count: int = 128) -> Array:
    """Seeded positions for a check to reread: from a few pieces of every source, and little text in all."""
    table = rows.table
    chosen = [np.empty(0, np.int64)]
    sources = {name: number for number, name in enumerate(dict.fromkeys(file.source for file in rows.files))}
    source_of = np.array([sources[file.source] for file in rows.files], np.int32)
    small = np.array([file.bytes < SMALL_BYTES for file in rows.files], bool)
    source = source_of[table["file"][candidates]]
    for number in np.flatnonzero(np.bincount(source)):
        pool = candidates[source == number]
        pool = pool[:: 1 + len(pool) // SPOT_POOL]
        pool = pool[np.argsort(scrambled(table["text_hash"][pool], seed), kind="stable")]
        sizes = table["bytes"][pool]
        pool = pool[sizes <= max(SPOT_BYTES // 8, sizes.min())]
        # Reading a piece costs the same for one row as for many, so the rest lie in small files or near the first.
        near = small[table["file"][pool]]
        for first in table[pool[:SPOT_PIECES]]:
            ends = np.cumsum([0, *(size for _, _, size in rows.files[first["file"]].pieces)])
            piece = owners(ends, first["row"])
            same_file = np.flatnonzero(table["file"][pool] == first["file"])
            near[same_file[owners(ends, table["row"][pool[same_file]]) == piece]] = True
        pool = (pool if len(pool) <= count // len(sources) and sizes.sum() <= SPOT_BYTES else pool[near])[
            : max(1, count // len(sources))
        ]
        within = np.cumsum(table["bytes"][pool], dtype=np.int64) <= SPOT_BYTES // len(sources)
        within[0] = True
        chosen.append(pool[within])
    return np.concatenate(chosen)
