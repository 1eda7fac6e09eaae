"""Publishing what is left of the rows."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.process import release_freed_memory
from corpus_assets.core.stage import Job, Stats
from corpus_assets.sources.account import Account
from corpus_assets.sources.build import row_stats
from corpus_assets.sources.format import Rows, write_rows


def origins(rows: Rows, positions: Array) -> Array:
    """The fields that `Account.drop` reads of matched rows, at a quarter of the whole rows' size."""
    return np.rec.fromarrays(
        [rows.table[field][positions] for field in ("file", "row")], dtype=[("file", "<i4"), ("row", "<i8")]
    )


def write_narrowed(folder: Path, account: Account) -> Stats:
    """The account's rows are used up."""
    release_freed_memory()
    stats = account.write(folder)
    kept = account.rows.narrowed(account.kept)
    write_rows(folder, kept)
    return stats | row_stats(kept.table)


def with_withheld(rows: Rows) -> Rows:
    """The rows and, after them, the held-out rows that earlier curation dropped: those still bar training."""
    if not len(rows.withheld):
        return rows
    table = np.concatenate([rows.table, rows.withheld])
    rows.table = table[: len(rows)]  # one copy in memory, not two
    return replace(rows, table=table, withheld=table[:0])


def require_some_kept(job: Job[Any], account: Account) -> None:
    if len(account.rows) and not account.kept.any():
        raise CorpusError(f"{job.name} keeps no row: {account.summary()}. Loosen or remove the rule that drops most.")
