"""Which weight each row counts towards, and the mix of sources that a build obtained."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Stats
from corpus_assets.shards.settings import Mixture
from corpus_assets.sources.format import ROW_GROUP, Rows


def weight_numbers(rows: Rows, inputs: Array, positions: Array, settings: Mixture) -> Array:
    """For each position, the place in `weights` of its entry of `sources` if that is there, else of its origin."""
    numbers = {name: number for number, name in enumerate(settings.weights or ())}
    by_input = np.array([numbers.get(name, -1) for name in settings.sources], np.int32)[inputs[positions]]
    by_origin = np.array([numbers.get(file.source, -1) for file in rows.files], np.int32)[rows.table["file"][positions]]
    found = np.where(by_input >= 0, by_input, by_origin)
    if len(unweighted := positions[found < 0]):
        source = rows.files[rows.table["file"][unweighted[0]]].source
        raise CorpusError(
            f"{settings.sources[inputs[unweighted[0]]]} holds rows of {source}, which has no weight. "
            f"Add {source} to `weights`."
        )
    return found


@dataclass(frozen=True)
class Mix:
    """The rows at `positions`, how many times each is trained on, and its length in tokens."""

    rows: Rows
    inputs: Array
    settings: Mixture
    positions: Array
    copies: Array
    lengths: Array

    def _tokens_by(self, labels: Array, count: int) -> list[int]:
        """`labels` has a number below `count` for each position. A part at a time, as the products are float64."""
        parts = (slice(start, start + ROW_GROUP) for start in range(0, len(labels), ROW_GROUP))
        sums = (
            np.bincount(labels[part], self.copies[part] * self.lengths[part].astype(float), count) for part in parts
        )
        return list(map(int, sum(sums, np.zeros(count))))

    def by_input(self) -> dict[str, int]:
        names = self.settings.sources
        return dict(zip(names, self._tokens_by(self.inputs[self.positions], len(names)), strict=True))

    def stats(self, offered: Array) -> Stats:
        """`offered` is a mask of the training rows that there were to choose from."""
        files, weights = self.rows.files, self.settings.weights
        by_source = dict.fromkeys((file.source for file in files), 0)
        for file, tokens in zip(
            files, self._tokens_by(self.rows.table["file"][self.positions], len(files)), strict=True
        ):
            by_source[file.source] += tokens
        if not weights:
            return {"source_tokens": by_source}
        taken = self.copies > 0
        numbers = weight_numbers(self.rows, self.inputs, self.positions[taken], self.settings)
        obtained = np.bincount(numbers, self.copies[taken] * self.lengths[taken].astype(float))
        available = np.bincount(weight_numbers(self.rows, self.inputs, np.flatnonzero(offered), self.settings))
        epochs = np.bincount(numbers, self.copies[taken]) / available
        mix = {
            name: {
                "asked": round(weight / sum(weights.values()), 6),
                "obtained": round(float(obtained[number] / obtained.sum()), 6),
                "epochs": round(float(epochs[number]), 6),
            }
            for number, (name, weight) in enumerate(weights.items())
        }
        return {"source_tokens": by_source, "mix": mix}
