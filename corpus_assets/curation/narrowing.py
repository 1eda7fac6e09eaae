"""Publishing what is left of the rows."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.process import release_freed_memory
from corpus_assets.core.stage import Stats
from corpus_assets.sources.account import Account
from corpus_assets.sources.build import row_stats
from corpus_assets.sources.format import ROW_GROUP, Rows, write_rows


def origins(rows: Rows, positions: Array) -> Array:
    """The fields that `Account.drop` reads of matched rows, at a quarter of the whole rows' size."""
    return np.rec.fromarrays(
        [rows.table[field][positions] for field in ("file", "row")], dtype=[("file", "<i4"), ("row", "<i8")]
    )


def write_narrowed(folder: Path, account: Account) -> Stats:
    """The account's rows are used up: the kept ones move to the front, as a copy would double the memory."""
    release_freed_memory()
    stats, rows, keep = account.write(folder), account.rows, account.kept
    withheld, filled = [rows.withheld], 0
    for start in range(0, len(rows), ROW_GROUP):
        span = slice(start, start + ROW_GROUP)
        part = replace(rows, table=rows.table[span], withheld=rows.withheld[:0]).narrowed(keep[span])
        rows.table[filled : filled + len(part)] = part.table
        withheld.append(part.withheld)
        filled += len(part)
    write_rows(folder, replace(rows, table=rows.table[:filled], withheld=np.concatenate(withheld)))
    return stats | row_stats(rows.table[:filled])
