"""The one pass over a stream's ids that its checks need.

Like a file's sha256, it is taken from the very bytes that are being written, and from the disk ever after.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.digests import stamp
from corpus_assets.core.stage import Job
from corpus_assets.shards.format import Stream

CACHED_TOKENS = 1 << 18
COUNTED_TOKENS = 1 << 24


@dataclass(frozen=True)
class Survey:
    largest: int
    eos_positions: Array
    tokens: int

    @staticmethod
    def of(ids: Array, eos_id: int) -> Survey:
        parts = (ids[start : start + CACHED_TOKENS] for start in range(0, len(ids), CACHED_TOKENS))
        return Survey.joined([Survey(int(part.max()), np.flatnonzero(part == eos_id), len(part)) for part in parts])

    @staticmethod
    def joined(parts: Sequence[Survey]) -> Survey:
        positions, tokens = [np.empty(0, np.int64)], 0
        for part in parts:
            positions.append(part.eos_positions + tokens)
            tokens += part.tokens
        return Survey(max((part.largest for part in parts), default=0), np.concatenate(positions), tokens)


def remember_survey(job: Job[Any], path: Path, eos_id: int, survey: Survey) -> None:
    job.memo[stamp(path), eos_id] = survey


def surveys(job: Job[Any], stream: Stream) -> list[Survey]:
    """One for each file."""
    eos_id = stream.manifest["eos_token_id"]
    unread = [path for path in stream.paths if (stamp(path), eos_id) not in job.memo]
    costs = [path.stat().st_size // 10 for path in unread]
    found = job.workers.map(partial(_read, stream.dtype, eos_id), unread, label="checking", costs=costs)
    for path, survey in zip(unread, found, strict=True):
        remember_survey(job, path, eos_id, survey)
    return [job.memo[stamp(path), eos_id] for path in stream.paths]


def count_id(job: Job[Any], stream: Stream, wanted: int) -> int:
    """How often the id stands in the stream, padding aside."""
    starts = range(0, stream.real_tokens, COUNTED_TOKENS)
    spans = [(start, min(start + COUNTED_TOKENS, stream.real_tokens)) for start in starts]
    costs = [(stop - start) // 10 for start, stop in spans]
    return sum(job.workers.map(partial(_count, stream, wanted), spans, label="checking", costs=costs))


def _count(stream: Stream, wanted: int, span: tuple[int, int]) -> int:
    return sum(int(np.count_nonzero(ids == wanted)) for ids in stream.views(*span))


def _read(dtype: np.dtype[Any], eos_id: int, path: Path) -> Survey:
    return Survey.of(np.asarray(np.memmap(path, dtype, "r")), eos_id)
