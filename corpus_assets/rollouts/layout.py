"""Which files of a dump folder make up each step, and which steps are finished."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from corpus_assets.rollouts.archive import is_complete

ROLLOUT_DIR, TRAIN_DIR = "rollout_data", "train_data"
VISIBLE_SECONDS = 10  # the age at which a rollout file is listed without a train file to vouch for it
WRITING_SECONDS = 60  # the age until which a file that does not load may be half-written

_NUMBER = r"(0|[1-9][0-9]{0,17})"
_ROLLOUT_NAME = re.compile(rf"{ROLLOUT_DIR}/(eval_)?{_NUMBER}\.pt")
_TRAIN_NAME = re.compile(rf"{TRAIN_DIR}/{_NUMBER}(?:_{_NUMBER})?\.pt")  # slime's has no rank


class Step(NamedTuple):
    evaluation: bool
    rollout_id: int

    @property
    def file(self) -> str:
        return f"{ROLLOUT_DIR}/{'eval_' * self.evaluation}{self.rollout_id}.pt"

    def __str__(self) -> str:
        return f"{'eval ' * self.evaluation}step {self.rollout_id}"


@dataclass(frozen=True)
class StepFiles:
    """Names are relative to the dump folder."""

    step: Step
    train: tuple[str, ...]  # in rank order

    @property
    def names(self) -> tuple[str, ...]:
        return (self.step.file, *self.train)


def steps_among(names: Iterable[str]) -> list[StepFiles]:
    """Training steps in order, then eval steps. Other names are ignored."""
    steps = []
    train: dict[Step, list[tuple[int, str]]] = {}
    for name in names:
        if match := _ROLLOUT_NAME.fullmatch(name):
            steps.append(Step(bool(match[1]), int(match[2])))
        elif match := _TRAIN_NAME.fullmatch(name):
            train.setdefault(Step(False, int(match[1])), []).append((int(match[2] or -1), name))
    return [StepFiles(step, tuple(name for _, name in sorted(train.get(step, [])))) for step in sorted(steps)]


def all_steps(folder: Path) -> list[StepFiles]:
    names = []
    for part in (ROLLOUT_DIR, TRAIN_DIR):
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder / part) as entries:
            names += [f"{part}/{entry.name}" for entry in entries if entry.is_file()]
    return steps_among(names)


def age(path: Path) -> float:
    return time.time() - os.path.getmtime(path)


def is_visible(folder: Path, files: StepFiles) -> bool:
    """Training starts only once the rollout file is written."""
    return bool(files.train) or age(folder / files.step.file) > VISIBLE_SECONDS


def finished_steps(folder: Path, taken: Collection[Step]) -> list[StepFiles]:
    """The visible steps with no half-written file. A step that is already `taken` stays, less any such file."""
    finished = []
    for files in all_steps(folder):
        with suppress(FileNotFoundError):  # The file may have been removed since it was listed.
            writing = [name for name in files.names if _is_being_written(folder / name)]
            if files.step in taken and files.step.file not in writing:
                finished.append(StepFiles(files.step, tuple(name for name in files.train if name not in writing)))
            elif not writing and is_visible(folder, files):
                finished.append(files)
    return finished


def _is_being_written(path: Path) -> bool:
    return age(path) < WRITING_SECONDS and not is_complete(path)
