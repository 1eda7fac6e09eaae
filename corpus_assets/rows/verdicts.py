"""What a filter's function answers, as the reasons for which rows are dropped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, groups, to_arrow, to_numpy
from corpus_assets.rows.batch import RowError
from corpus_assets.sources.ledger import DropLedger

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


def drop_by_reason(ledger: DropLedger, positions: Array, reasons: pa.Array, default: str) -> None:
    given = to_numpy(reasons.is_valid())
    encoded = reasons.filter(to_arrow(given)).dictionary_encode()
    if len(encoded.dictionary) > MAX_REASONS:
        ledger.drop_for(positions[given], default, encoded.dictionary_decode())
        return
    for code, members in groups(to_numpy(encoded.indices)):
        ledger.drop(positions[given][members], encoded.dictionary[code].as_py())
