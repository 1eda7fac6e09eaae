"""The examples that a row's record holds, and whether they fit a pack's records."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from corpus_assets.core.arrays import Array, strings, to_arrow
from corpus_assets.core.tables import Frame, Shared
from corpus_assets.rows.results import ItemFiles
from corpus_assets.sft.encoding import NO_TARGET, TOO_LONG
from corpus_assets.sft.settings import SftPack
from corpus_assets.sft.tokens import have_targets
from corpus_assets.sft.turns import split_into_examples

BLOCK_TOKENS = 2_000_000
_REASONS = ("overlong", "no_target", "overlong", "no_target")  # in the order of the tests in `measured`


@dataclass(frozen=True)
class Examples:
    """It can be sent to workers."""

    settings: SftPack
    files: Shared[ItemFiles]
    is_rollout: Callable[[Frame], Array]

    def whole(self, records: Frame) -> Frame:
        """A line for each example. A row's lines follow one another."""
        if self.settings.turns == "all":
            return records
        return split_into_examples(self.files.value, records, ~self.is_rollout(records))

    def cut(self, records: Frame) -> Frame:
        """The same, with none longer than a record."""
        examples = self.whole(records)
        return examples | {"length": np.minimum(examples["length"], self.settings.sequence_length)}

    def measured(self, records: Frame) -> Frame:
        """Adds the number of each row's `examples`, their `tokens`, and any `reason` for which it cannot be used."""
        lengths, examples = self.whole(records)["length"], self.cut(records)
        firsts = np.flatnonzero(np.diff(examples["position"], prepend=-1))
        overlong, flags = lengths > self.settings.sequence_length, examples["flags"]
        failed = [flags & TOO_LONG != 0, flags & NO_TARGET != 0, overlong & (self.settings.overlong == "drop")]
        failed.append(self._lack_targets(examples, (overlong | self.is_rollout(examples)) & ~np.any(failed, axis=0)))
        by_row = np.logical_or.reduceat(failed, firsts, axis=1)
        return records | {
            "examples": np.diff(firsts, append=len(examples)),
            "tokens": np.add.reduceat(examples["length"], firsts, dtype=np.int64),
            "longest": np.maximum.reduceat(lengths, firsts),
            "truncated": np.add.reduceat(overlong, firsts, dtype=np.int64),
            "reason": strings(_REASONS).take(to_arrow(by_row.argmax(axis=0), np.asarray(by_row.any(axis=0)))),
        }

    def _lack_targets(self, examples: Frame, unsure: Array) -> Array:
        """A cut may have taken all trained tokens, and a rollout comes with no flag that says whether it has any."""
        lacking, numbers = np.zeros(len(examples), bool), np.flatnonzero(unsure)
        step = max(1, BLOCK_TOKENS // self.settings.sequence_length)
        for some in (numbers[first : first + step] for first in range(0, len(numbers), step)):
            lacking[some] = ~have_targets(*self.files.value.read(examples[some]))
        return lacking
