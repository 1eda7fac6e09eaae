"""What a filter's function answers, as the reasons for which rows are dropped."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import to_numpy
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Table
from corpus_assets.rows.batch import RowError
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN

MAX_REASONS = 100  # beyond these, a reason is more likely a value than the name of a rule


def listed(answers: Any, count: int, origin: str) -> list[Any]:
    """A function's answers for a batch, however it holds them."""
    if isinstance(answers, pa.Array | pa.ChunkedArray):
        answers = answers.to_pylist()
    if not isinstance(answers, list | tuple | np.ndarray):
        raise RowError(0, f"{origin} returned {type(answers).__name__}. Return an array with a value for each row.")
    if len(answers) != count:
        raise RowError(0, f"{origin} returned {len(answers):,} values for {count:,} rows. Return one for each.")
    return list(answers)


def reasons_from(answers: Sequence[Any], origin: str, default: str) -> pa.Array:
    """Null for a row that is kept."""
    for position, answer in enumerate(answers):
        if not isinstance(answer, bool | np.bool_ | str) or answer == "":
            returned = "an empty string" if isinstance(answer, str) else type(answer).__name__
            raise RowError(position, f"{origin} returned {returned}. Return True, False, or the reason for dropping.")
    return pa.array([each if isinstance(each, str) else None if each else default for each in answers], pa.string())


def drop_by_reason(ledger: DropLedger, table: Table, default: str, column: str = "reason") -> None:
    """Drop the rows for which this column is not null."""
    dropped = table.map(
        lambda frame: (frame.select(*ORIGIN) | {"reason": frame.column(column)})[
            to_numpy(frame.column(column).is_valid())
        ]
    ).stored()
    reasons = dropped.results(lambda frame: frame.column("reason").unique()[: MAX_REASONS + 1].to_pylist())
    if len(set(chain.from_iterable(reasons))) > MAX_REASONS:
        ledger.drop(dropped.assign(value=lambda frame: frame.column("reason")), default)
    else:
        ledger.drop(dropped)


def require_some_kept(job: Job[Any], ledger: DropLedger) -> None:
    if len(ledger.rows) and not ledger.counts()["rows_kept"]:
        raise CorpusError(f"{job.name} keeps no row: {ledger.summary()}. Loosen or remove the rule that drops most.")
