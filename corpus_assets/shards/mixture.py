"""Which weight each row counts towards, and the mix of sources that a build obtained."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Stats
from corpus_assets.core.tables import Frame, Table
from corpus_assets.shards.settings import Mixture
from corpus_assets.sources.row_set import RowSet


def weight_numbers(rows: RowSet, table: Table, settings: Mixture) -> Callable[[Frame], Array]:
    """Gives a row the place in `weights` of its entry of `sources` if that is there, else of its original source."""
    numbers = {name: number for number, name in enumerate(settings.weights or ())}
    by_input = np.array([numbers.get(name, -1) for name in settings.sources], np.int32)
    by_origin = rows.by_file(lambda file: numbers.get(file.source, -1))

    def number_of(frame: Frame) -> Array:
        return np.where(by_input[frame["input"]] >= 0, by_input[frame["input"]], by_origin(frame))

    if unweighted := table.filter(lambda frame: number_of(frame) < 0).first():
        source = rows.files[unweighted["file"][0]].source
        raise CorpusError(
            f"{settings.sources[unweighted['input'][0]]} holds rows of {source}, which has no weight. "
            f"Add {source} to `weights`."
        )
    return number_of


@dataclass(frozen=True)
class Mix:
    rows: RowSet
    settings: Mixture
    trained: Table  # the rows of the training split, with their `tokens` and the number of their `copies`

    def _tokens_by(self, labels: Callable[[Frame], Array]) -> Counter[int]:
        return self.trained.totals(labels, lambda frame: frame["copies"] * frame["tokens"].astype(np.int64))

    def by_input(self) -> dict[str, int]:
        tokens = self._tokens_by(itemgetter("input"))
        return {name: tokens[number] for number, name in enumerate(self.settings.sources)}

    def stats(self, offered: Table) -> Stats:
        """`offered` has the training rows that there were to choose from."""
        files, weights = self.rows.files, self.settings.weights
        by_source = dict.fromkeys((file.source for file in files), 0)
        for number, tokens in self._tokens_by(itemgetter("file")).items():
            by_source[files[number].source] += tokens
        if not weights:
            return {"source_tokens": by_source}
        number_of = weight_numbers(self.rows, offered, self.settings)
        obtained, available = self._tokens_by(number_of), offered.totals(number_of)
        copies = self.trained.totals(number_of, itemgetter("copies"))
        mix = {
            name: {
                "asked": round(weight / sum(weights.values()), 6),
                "obtained": round(obtained[number] / obtained.total(), 6),
                "epochs": round(copies[number] / available[number], 6),
            }
            for number, (name, weight) in enumerate(weights.items())
        }
        return {"source_tokens": by_source, "mix": mix}


def once(table: Table) -> Table:
    return table.assign(copies=lambda frame: np.ones(len(frame), np.uint8))


def with_copies(frame: Frame) -> Frame:
    """Each line as often as its `copies` say. `copy` counts the lines of one row, which must follow one another."""
    if frame["copies"].max() > 1:
        frame = frame[np.repeat(np.arange(len(frame)), frame["copies"])]
    return frame | {"copy": partial(_places_in_runs, frame)}


def _places_in_runs(frame: Frame) -> Array:
    firsts = np.flatnonzero(np.diff(frame["position"], prepend=-1))
    return (np.arange(len(frame)) - np.repeat(firsts, np.diff(firsts, append=len(frame)))).astype(np.uint64)


def rows_repeated(table: Table) -> int:
    return table.total(lambda frame: frame["copies"] - 1)


def of_split(table: Table, split: int) -> Table:
    return table.filter(lambda frame: frame["split"] == split)
