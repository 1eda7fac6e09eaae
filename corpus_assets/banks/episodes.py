"""Episode files: lines with a `query`, `candidates` and perhaps a `group_id`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np

from corpus_assets.banks.format import EPISODE_FILES
from corpus_assets.banks.keys import distinct_fingerprints, fingerprints_from, joined, normalized_utf8
from corpus_assets.banks.lines import LineRange, ParsedKeys, chunks_of, keys_by_chunk
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError

if TYPE_CHECKING:  # Workers import this module, and have no use for Pydantic.
    from corpus_assets.core.stage import Job

Field = Literal["texts", "queries", "candidates", "groups"]
FIELDS: tuple[Field, ...] = ("texts", "queries", "groups")


class Candidate(msgspec.Struct, gc=False):
    text: str | None


class Episode(msgspec.Struct, gc=False):
    query: str | None
    candidates: list[Candidate]
    group_id: Any = None


def episode_hashes(job: Job[Any], folder: str) -> dict[str, str]:
    """The sha256 of both files, by their names as the recipe spells them."""
    names = [f"{folder.rstrip('/')}/{name}" for name in EPISODE_FILES]
    for name in names:
        if not job.recipe.resolve(name).is_file():
            raise CorpusError(
                f"{name} does not exist. `episodes` is a folder, relative to the recipe file, "
                "that holds train.jsonl and eval.jsonl; either may be empty."
            )
    return dict(zip(names, job.digests.of_all([job.recipe.resolve(name) for name in names]), strict=True))


def _episodes(chunk: LineRange) -> list[Episode]:
    try:
        return list(map(msgspec.json.Decoder(Episode).decode, chunk.split()))
    except (ValueError, RecursionError):  # A line is blank, or is not strictly JSON.
        return [episode for _, episode in _numbered(chunk)]


def _numbered(chunk: LineRange) -> Iterator[tuple[int, Episode]]:
    decode = msgspec.json.Decoder(Episode).decode
    for number, line in enumerate(chunk.split()):
        if line.isspace():
            continue
        try:
            yield number, decode(line)
        except (ValueError, RecursionError):
            yield number, _lenient(line, chunk, number)


def _lenient(line: bytes, chunk: LineRange, number: int) -> Episode:
    """Python's own writer gives NaN and halves of surrogate pairs, which are not strictly JSON."""
    try:
        return msgspec.convert(json.loads(line.decode("utf-8-sig")), Episode)
    except (ValueError, RecursionError) as error:
        fix = "Each line is one object with `query` and `candidates`, a list of objects with `text`."
        if isinstance(error, UnicodeDecodeError) or b"\0" in line:
            fix = "Save the file as UTF-8."
        reason = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise CorpusError(f"{chunk.path} line {chunk.first_line() + number} is no episode: {reason}. {fix}") from None


def _as_written(episodes: Sequence[Episode], field: Field) -> Iterator[str]:
    if field == "groups":
        values: list[str | None] = [str(each.group_id) for each in episodes if each.group_id is not None]
    elif field == "queries":
        values = [episode.query for episode in episodes]
    elif field == "candidates":
        values = [candidate.text for episode in episodes for candidate in episode.candidates]
    else:
        values = []
        for episode in episodes:
            values.append(episode.query)
            values += [candidate.text for candidate in episode.candidates]
    return filter(None, values)


def values_of(episodes: Sequence[Episode], field: Field) -> list[str]:
    """Stripped, not empty and distinct, in order of first appearance."""
    distinct = dict.fromkeys(map(str.strip, _as_written(episodes, field)))
    distinct.pop("", None)
    return list(distinct)


def episode_texts(folder: Path, field: Field = "texts") -> Iterator[list[str]]:
    for name in EPISODE_FILES:
        for chunk in chunks_of(folder / name):
            yield values_of(_episodes(chunk), field)


@dataclass(frozen=True)
class EpisodeScan:
    """What some lines hold, as fingerprints."""

    chunks: list[LineRange]
    episodes: int
    keys: dict[Field, Array]

    def locate(self, field: Field, key: Array) -> tuple[str, str]:
        """The value that has this key, given as an array of one, and the first line that holds it."""
        for chunk in self.chunks:
            for number, episode in _numbered(chunk):
                values = values_of([episode], field)
                for position in np.flatnonzero(fingerprints_from(normalized_utf8(values)) == key):
                    return values[position], f"{chunk.path.name} line {chunk.first_line() + number}"
        raise CorpusError("The episode files changed while they were being read. Build again.")


def part_chunks(folder: Path, split: int, parts: Sequence[tuple[int, int]] | None) -> list[list[LineRange]]:
    """The chunks of each part of train.jsonl or eval.jsonl. Without `parts`, their sizes, the file is one part."""
    path = folder / EPISODE_FILES[split]
    if not parts:
        return [chunks_of(path)]
    bounds = list(accumulate((sizes[split] for sizes in parts), initial=0))
    if bounds[-1] != path.stat().st_size:
        raise CorpusError(f"{path} does not have the size that the bank's manifest records. Restore it.")
    return [chunks_of(path, start, stop) for start, stop in pairwise(bounds)]


def scan_episodes(
    job: Job[Any], folder: Path, parts: Sequence[tuple[int, int]] | None = None
) -> list[tuple[EpisodeScan, EpisodeScan]]:
    """Train and eval, for each part of the files."""
    ranges = [
        group for pair in zip(*(part_chunks(folder, split, parts) for split in range(2)), strict=True) for group in pair
    ]
    pending = iter(keys_by_chunk(job, "episodes", _episode_keys, [chunk for group in ranges for chunk in group]))
    scans = []
    for group in ranges:
        own = [next(pending) for _ in group]
        keys = {field: joined(found[at] for _, found in own) for at, field in enumerate(FIELDS)}
        scans.append(EpisodeScan(group, sum(count for count, _ in own), keys))
    return list(zip(scans[::2], scans[1::2], strict=True))


def _episode_keys(chunk: LineRange) -> ParsedKeys:
    episodes = _episodes(chunk)
    return len(episodes), [distinct_fingerprints(_as_written(episodes, field)) for field in FIELDS]
