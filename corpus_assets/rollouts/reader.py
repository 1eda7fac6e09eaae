"""`DumpReader`: a dump folder from Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from corpus_assets.rollouts.archive import to_torch
from corpus_assets.rollouts.format import GROUPS, STEPS, SUMMARY, Row, batch_of
from corpus_assets.rollouts.join import JoinedStep, TrainRow, join_step
from corpus_assets.rollouts.layout import ROLLOUT_DIR, TRAIN_DIR, Step, StepFiles, all_steps, is_visible
from corpus_assets.rollouts.loading import well_formed
from corpus_assets.rollouts.tables import group_rows, step_row, summary_rows
from corpus_assets.rollouts.tokens import dump_tokenizer, token_rows

if TYPE_CHECKING:
    from pandas import DataFrame
    from tokenizers import Tokenizer


class RolloutIds(NamedTuple):
    train: list[int]
    eval: list[int]


class DumpReader:
    """Reads the dump of a miles or slime run, which may be live. It writes nothing and remembers nothing.

    Loading a step raises `FileNotFoundError`, `DumpStillWriting`, `DumpUnreadable` or `DumpMismatch`.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.rollout_dir = self.path / ROLLOUT_DIR
        self.train_dir = self.path / TRAIN_DIR

    def rollout_ids(self) -> RolloutIds:
        """The steps whose rollout file is over 10 seconds old, or whose training has left a file."""
        steps = [files.step for files in self._visible()]
        return RolloutIds(
            train=[step.rollout_id for step in steps if not step.evaluation],
            eval=[step.rollout_id for step in steps if step.evaluation],
        )

    def load_joined(self, rollout_id: int, *, evaluation: bool = False) -> JoinedStep:
        """A step's samples and train rows, whether or not it is listed yet. Only this method needs torch."""
        step = join_step(self.path, self._files(rollout_id, evaluation), to_torch)
        return replace(step, train_rows={key: _with_tensors(row) for key, row in step.train_rows.items()})

    def summary(self, rollout_id: int, *, evaluation: bool = False) -> DataFrame:
        """A row for each sample, in rollout order."""
        return _frame(self._summary(self._files(rollout_id, evaluation)), SUMMARY)

    def groups(self, rollout_id: int, *, evaluation: bool = False) -> DataFrame:
        """A row for each prompt group."""
        summary = self._summary(self._files(rollout_id, evaluation))
        return _frame(group_rows(summary, evaluation=evaluation), GROUPS)

    def tokens(
        self,
        rollout_id: int,
        sample_index: int,
        *,
        occurrence: int = 0,
        start: int = 0,
        end: int | None = None,
        evaluation: bool = False,
        tokenizer: Tokenizer | None = None,
    ) -> DataFrame:
        """A row for each token of one sample, from `start` to `end`. The dump's own tokenizer decodes them."""
        from pandas import DataFrame

        step = join_step(self.path, self._files(rollout_id, evaluation))
        if (sample_index, occurrence) not in step.keys:
            raise KeyError(f"Step {rollout_id} has no sample {sample_index}, occurrence {occurrence}.")
        number = step.keys.index((sample_index, occurrence))
        return DataFrame(token_rows(step, number, slice(start, end), tokenizer or dump_tokenizer(self.path)))

    def step_aggregates(self) -> DataFrame:
        """A row for each listed training step."""
        rows = []
        for files in self._visible():
            if not files.step.evaluation:
                summary = self._summary(files)
                rows.append(step_row(files.step.rollout_id, summary, group_rows(summary, evaluation=False)))
        return _frame(rows, STEPS)

    def _visible(self) -> list[StepFiles]:
        return [files for files in all_steps(self.path) if is_visible(self.path, files)]

    def _files(self, rollout_id: int, evaluation: bool) -> StepFiles:
        step = Step(bool(evaluation), int(rollout_id))
        return next((files for files in all_steps(self.path) if files.step == step), StepFiles(step, ()))

    def _summary(self, files: StepFiles) -> list[Row]:
        joined = join_step(self.path, files)
        with well_formed(self.path / files.step.file):
            return summary_rows(joined)


def _with_tensors(row: TrainRow) -> TrainRow:
    return replace(row, **{name: to_torch(value) for name, value in vars(row).items() if isinstance(value, np.ndarray)})


def _frame(rows: Sequence[Row], schema: pa.Schema) -> DataFrame:
    """Left to pandas, a column of integers or booleans would change its type in a step that has a null."""
    nullable = {pa.int64(): "Int64", pa.bool_(): "boolean"}
    types = {field.name: nullable[field.type] for field in schema if field.nullable and field.type in nullable}
    return batch_of(rows, schema).to_pandas(integer_object_nulls=True).astype(types)
