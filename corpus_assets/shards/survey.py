"""The one pass over a stream's ids that its checks need.

Like a file's sha256, it is taken from the very bytes that are being written, and from the disk ever after.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.digests import stamp
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Scratch
from corpus_assets.shards.format import Stream

CACHED_TOKENS = 1 << 18
SURVEYED_TOKENS = 1 << 23
COUNTED_TOKENS = 1 << 24


@dataclass
class Survey:
    """Of one file."""

    largest: int = 0
    blocks: list[tuple[range, Callable[[], Frame]]] = field(default_factory=list)  # each span, and its `eos` positions


@dataclass(frozen=True)
class Surveyor:
    """It can be sent to workers."""

    eos_id: int
    scratch: Scratch
    blocks: int  # in all files that it surveys

    def add(self, survey: Survey, start: int, ids: Array) -> None:
        found = []
        for first in range(0, len(ids), CACHED_TOKENS):
            part = ids[first : first + CACHED_TOKENS]
            survey.largest = max(survey.largest, int(part.max()))
            found.append(np.flatnonzero(part == self.eos_id) + start + first)
        stored = self.scratch.store(Frame({"eos": np.concatenate(found)}), self.blocks)
        survey.blocks.append((range(start, start + len(ids)), partial(self.scratch.read, stored)))


def surveyor_for(job: Job[Any], eos_id: int, tokens: int) -> Surveyor:
    return Surveyor(eos_id, Scratch(job.workers.staging), 1 + tokens // SURVEYED_TOKENS)


def remember_survey(job: Job[Any], path: Path, surveyor: Surveyor, survey: Survey) -> None:
    """The surveyor is kept too, as the survey's scratch files go when it does."""
    job.memo[stamp(path), surveyor.eos_id] = survey, surveyor


def surveys(job: Job[Any], stream: Stream) -> list[Survey]:
    """One for each file."""
    surveyor = surveyor_for(job, stream.manifest["eos_token_id"], len(stream))
    starts = dict(zip(stream.paths, stream.offsets.tolist(), strict=False))
    unread = [(path, start) for path, start in starts.items() if (stamp(path), surveyor.eos_id) not in job.memo]
    costs = [path.stat().st_size // 10 for path, _ in unread]
    found = job.workers.map(partial(_read, stream.dtype, surveyor), unread, label="checking", costs=costs)
    for (path, _), survey in zip(unread, found, strict=True):
        remember_survey(job, path, surveyor, survey)
    return [job.memo[stamp(path), surveyor.eos_id][0] for path in stream.paths]


def eos_between(found: list[Survey], start: int, stop: int) -> Array:
    """The positions in the stream of its EOS ids."""
    reads = (read for survey in found for span, read in survey.blocks if span.start < stop and span.stop > start)
    positions = Frame.concat(read() for read in reads)["eos"]
    return positions[(positions >= start) & (positions < stop)]


def count_id(job: Job[Any], stream: Stream, wanted: int) -> int:
    """How often the id stands in the stream, padding aside."""
    starts = range(0, stream.real_tokens, COUNTED_TOKENS)
    spans = [(start, min(start + COUNTED_TOKENS, stream.real_tokens)) for start in starts]
    costs = [(stop - start) // 10 for start, stop in spans]
    return sum(job.workers.map(partial(_count, stream, wanted), spans, label="checking", costs=costs))


def _count(stream: Stream, wanted: int, span: tuple[int, int]) -> int:
    return sum(int(np.count_nonzero(ids == wanted)) for ids in stream.views(*span))


def _read(dtype: np.dtype[Any], surveyor: Surveyor, file: tuple[Path, int]) -> Survey:
    ids, survey = np.asarray(np.memmap(file[0], dtype, "r")), Survey()
    for first in range(0, len(ids), SURVEYED_TOKENS):
        surveyor.add(survey, file[1] + first, ids[first : first + SURVEYED_TOKENS])
    return survey
