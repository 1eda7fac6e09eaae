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
from corpus_assets.banks.keys import distinct_fingerprints, fingerprints_from, joined, spellings_of
from corpus_assets.banks.lines import Keyed, Lines, keys_by_piece, pieces_of
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError

if TYPE_CHECKING:  # workers import this module, and have no use for Pydantic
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


def _episodes(piece: Lines) -> list[Episode]:
    try:
        return list(map(msgspec.json.Decoder(Episode).decode, piece.split()))
    except (ValueError, RecursionError):  # a blank line, or one that needs a second look
        return [episode for _, episode in _numbered(piece)]


def _numbered(piece: Lines) -> Iterator[tuple[int, Episode]]:
    decode = msgspec.json.Decoder(Episode).decode
    for number, line in enumerate(piece.split()):
        if line.isspace():
            continue
        try:
            yield number, decode(line)
        except (ValueError, RecursionError):
            yield number, _lenient(line, piece, number)


def _lenient(line: bytes, piece: Lines, number: int) -> Episode:
    """Python's own writer gives NaN and halves of surrogate pairs, which are not strictly JSON."""
    try:
        return msgspec.convert(json.loads(line.decode("utf-8-sig")), Episode)
    except (ValueError, RecursionError) as error:
        fix = "Each line is one object with `query` and `candidates`, a list of objects with `text`."
        if isinstance(error, UnicodeDecodeError) or b"\0" in line:
            fix = "Save the file as UTF-8."
        reason = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise CorpusError(f"{piece.path} line {piece.first_line() + number} is no episode: {reason}. {fix}") from None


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
        for piece in pieces_of(folder / name):
            yield values_of(_episodes(piece), field)


@dataclass(frozen=True)
class Scan:
    """What some lines hold, as fingerprints."""

    pieces: list[Lines]
    episodes: int
    keys: dict[Field, Array]

    def locate(self, field: Field, key: Array) -> tuple[str, str]:
        """The value that has this key, given as an array of one, and the first line that holds it."""
        for piece in self.pieces:
            for number, episode in _numbered(piece):
                values = values_of([episode], field)
                for position in np.flatnonzero(fingerprints_from(spellings_of(values)) == key):
                    return values[position], f"{piece.path.name} line {piece.first_line() + number}"
        raise CorpusError("The episode files changed while they were being read. Build again.")


def part_pieces(folder: Path, split: int, parts: Sequence[tuple[int, int]] | None) -> list[list[Lines]]:
    """The pieces of each part of train.jsonl or eval.jsonl. Without `parts`, their sizes, the file is one part."""
    path = folder / EPISODE_FILES[split]
    if not parts:
        return [pieces_of(path)]
    bounds = list(accumulate((sizes[split] for sizes in parts), initial=0))
    if bounds[-1] != path.stat().st_size:
        raise CorpusError(f"{path} does not have the size that the bank's manifest records. Restore it.")
    return [pieces_of(path, start, stop) for start, stop in pairwise(bounds)]


def scan_episodes(
    job: Job[Any], folder: Path, parts: Sequence[tuple[int, int]] | None = None
) -> list[tuple[Scan, Scan]]:
    """Train and eval, for each part of the files."""
    ranges = [
        group for pair in zip(*(part_pieces(folder, split, parts) for split in range(2)), strict=True) for group in pair
    ]
    pending = iter(keys_by_piece(job, "episodes", _episode_keys, [piece for group in ranges for piece in group]))
    scans = []
    for group in ranges:
        own = [next(pending) for _ in group]
        keys = {field: joined(found[at] for _, found in own) for at, field in enumerate(FIELDS)}
        scans.append(Scan(group, sum(count for count, _ in own), keys))
    return list(zip(scans[::2], scans[1::2], strict=True))


def _episode_keys(piece: Lines) -> Keyed:
    episodes = _episodes(piece)
    return len(episodes), [distinct_fingerprints(_as_written(episodes, field)) for field in FIELDS]
