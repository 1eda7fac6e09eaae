"""Tries a filter's rules on some rows, in turn. A dropped row names the first that it breaks, with its value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, strings, to_arrow, to_numpy
from corpus_assets.core.tables import Frame, Shared
from corpus_assets.curation.filter.domains import is_blocked
from corpus_assets.curation.filter.language_codes import standard_code
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.thresholds import signal_of
from corpus_assets.sources.row_set import ORIGIN

if TYPE_CHECKING:
    from corpus_assets.curation.filter.where import Where


SIGNAL = "signal "  # before a signal's name in a frame, as a user's column may have the name of one of ours


@dataclass(frozen=True)
class Rules:
    """It can be sent to workers."""

    settings: Filter
    signals: Callable[[Frame], dict[str, pa.Array]]
    is_conversation: Callable[[Frame], Array]
    blocked: Shared[set[str]] | None
    where: Where | None

    def __call__(self, rows: Frame) -> Frame:
        """Adds each row's signals, its `reason` and `value` or null, and what `quality` made of it."""
        settings, signals, verdicts = self.settings, self.signals(rows), _Verdicts(len(rows))
        if self.blocked:
            hosts = signals["domain"]
            found = [host for host in hosts.unique().drop_null().to_pylist() if is_blocked(host, self.blocked.value)]
            verdicts.drop(to_numpy(pc.is_in(hosts, strings(found).cast(hosts.type))), "blocked_domain", hosts)
        if settings.language:
            wanted = strings(list(map(standard_code, settings.language)))
            verdicts.drop(~to_numpy(pc.is_in(signals["language"], wanted)), "language", signals["language"])
            unsure = to_numpy(signals["language_score"]) < settings.min_language_score
            verdicts.drop(unsure, "min_language_score", signals["language_score"])
        quality = self._drop_poor(rows, signals, verdicts) if settings.quality else {}
        if self.where:
            holds, values, numbers = self.where(rows, signals)
            verdicts.drop(~holds, "where", values)
            signals |= numbers
        return rows.select(*ORIGIN) | verdicts.columns() | quality | {SIGNAL + name: signals[name] for name in signals}

    def _drop_poor(self, rows: Frame, signals: dict[str, pa.Array], verdicts: _Verdicts) -> dict[str, Array]:
        """The rules are for English prose, so they spare conversations, and rows that are known to be in another."""
        judged = verdicts.kept & ~self.is_conversation(rows)
        if "language" in signals:
            judged &= to_numpy(pc.is_in(signals["language"], strings(["en"])))
        spared = verdicts.kept & ~judged
        for rule, limit in self.settings.rules.items():
            values = signals[signal_of(rule)]
            numbers = np.asarray(values.to_numpy(zero_copy_only=False)) if values.null_count else to_numpy(values)
            verdicts.drop(judged & (numbers < limit if rule.startswith("min_") else numbers > limit), rule, values)
        return {"spared": spared, "judged": judged, "passed": judged & verdicts.kept}


class _Verdicts:
    def __init__(self, count: int) -> None:
        self.kept = np.ones(count, bool)
        self._reasons, self._values = (pa.nulls(count, pa.string()) for _ in range(2))

    def drop(self, mask: Array, reason: str, values: pa.Array) -> None:
        if count := np.count_nonzero(mask := mask & self.kept):
            new, reasons = to_arrow(mask), strings([reason]).cast(pa.string()).take(to_arrow(np.zeros(count, np.int8)))
            self._reasons = pc.replace_with_mask(self._reasons, new, reasons)
            self._values = pc.replace_with_mask(self._values, new, values.filter(new).cast(pa.string()))
            self.kept = self.kept & ~mask

    def columns(self) -> dict[str, pa.Array]:
        return {"reason": self._reasons, "value": self._values}
