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
from corpus_assets.sources.build import row_stats
from corpus_assets.sources.format import Rows, write_rows
from corpus_assets.sources.ledger import DropLedger


def origins(rows: Rows, positions: Array) -> Array:
    """The fields that `DropLedger.drop` reads of matched rows, at a quarter of the whole rows' size."""
    return np.rec.fromarrays(
        [rows.table[field][positions] for field in ("file", "row")], dtype=[("file", "<i4"), ("row", "<i8")]
    )


def write_narrowed(folder: Path, ledger: DropLedger) -> Stats:
    """The account's rows are used up."""
    release_freed_memory()
    stats = ledger.write(folder)
    kept = ledger.rows.narrowed(ledger.kept)
    write_rows(folder, kept)
    return stats | row_stats(kept.table)


def with_withheld(rows: Rows) -> Rows:
    """The rows and, after them, the held-out rows that earlier curation dropped: those still bar training."""
    if not len(rows.withheld):
        return rows
    table = np.concatenate([rows.table, rows.withheld])
    rows.table = table[: len(rows)]  # one copy in memory, not two
    return replace(rows, table=table, withheld=table[:0])


def require_some_kept(job: Job[Any], ledger: DropLedger) -> None:
    if len(ledger.rows) and not ledger.kept.any():
        raise CorpusError(f"{job.name} keeps no row: {ledger.summary()}. Loosen or remove the rule that drops most.")
