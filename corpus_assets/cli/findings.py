"""What `init` finds at a path: its files, grouped into sources that are each read one way, and measured."""

from __future__ import annotations

import glob
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.settings import Recipe
from corpus_assets.sources.files import Handle, open_handle
from corpus_assets.sources.format import SPLITS, TRAIN
from corpus_assets.sources.guessing import Guess, guess_columns
from corpus_assets.sources.listing import Found, Listing, find_files
from corpus_assets.sources.reading import Bunch, Piece
from corpus_assets.sources.scan import BAD, KEPT, SCANNED, Summary, scanned_rows
from corpus_assets.sources.settings import Source
from corpus_assets.sources.splits import assign_splits, declared_splits
from corpus_assets.sources.survey import survey

# Of each source. Beyond any of these, its counts are estimates.
MEASURED_BYTES, MEASURED_FILES, MEASURED_ROWS = 200_000_000, 2000, 400_000


@dataclass
class Finding:
    """Files that one source can read."""

    pattern: str
    guess: Guess
    files: list[Handle] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    held_out: list[str] = field(default_factory=list)  # files whose names declare a split
    split: str | None = None  # where the path itself declares one, which a source would not see
    formats: Counter[str] = field(default_factory=Counter)
    share_read: float = 1.0  # the counts below are of this share of the bytes
    rows: int = 0
    training_rows: int = 0
    bad_rows: int = 0
    first_problem: str = ""
    row_bytes: list[int] = field(default_factory=list)  # of some rows from all over
    text_bytes: int = 0

    @property
    def conversations(self) -> bool:
        return "text" not in self.guess.shape

    @property
    def settings(self) -> dict[str, Any]:
        columns = self.guess.shape if self.guess.reason else {}
        return {"kind": "source", "files": self.pattern, **columns}


def look_at(recipe: Recipe, patterns: list[str]) -> tuple[list[Finding], list[str]]:
    """The sources that these paths hold, and the files there that none reads."""
    listings = {pattern: find_files(recipe, _plain(pattern)) for pattern in patterns}
    declared = declared_splits([file for listing in listings.values() for file in listing.files])
    looked = [_look_at_one(recipe, pattern, listing, declared) for pattern, listing in listings.items()]
    return [finding for findings, _ in looked for finding in findings], [name for _, names in looked for name in names]


def _plain(pattern: str) -> Source:
    return Source.model_validate({"kind": "source", "files": pattern})


def _look_at_one(
    recipe: Recipe, pattern: str, listing: Listing, declared: dict[str, int]
) -> tuple[list[Finding], list[str]]:
    plain = _plain(pattern)
    handles = [open_handle(recipe, file) for file in listing.files]
    findings, left_out = _grouped(pattern, {handle: guess_columns(handle, plain) for handle in handles})
    declared_within = declared_splits(listing.files)
    for finding in findings:
        own = {handle.name for handle in finding.files}
        finding.held_out = sorted(own & declared.keys())
        finding.split = next((SPLITS[declared[name]] for name in finding.held_out if name not in declared_within), None)
        finding.exclude = _rules([file for file in listing.files if file.name not in own], own)
        _measure(finding)
    return findings, listing.skipped + left_out


def _grouped(pattern: str, guesses: dict[Handle, Guess | None]) -> tuple[list[Finding], list[str]]:
    findings: dict[object, Finding] = {}
    left_out = []
    has_rows = any(guess and guess.shape and not guess.one_object for guess in guesses.values())
    for handle, guess in guesses.items():
        if guess and (not guess.shape or (guess.one_object and has_rows)):
            left_out.append(handle.name)
        elif guess:
            way = tuple(guess.shape.items()) if guess.reason else "text" in guess.shape
            findings.setdefault(way, Finding(pattern, guess)).files.append(handle)
    if not findings:
        raise CorpusError(
            f"{pattern} holds no rows of text that can be read. If its files are not UTF-8, or not what their names "
            "say, write a source for it with `encoding` or `format`."
        )
    next(iter(findings.values())).files += [handle for handle, guess in guesses.items() if guess is None]
    return list(findings.values()), left_out


def _rules(others: list[Found], own: set[str]) -> list[str]:
    """Few `exclude` rules that match the other files and none of these: whole folders or endings where possible."""
    own_folders = {str(folder) for name in own for folder in Path(name).parents}
    own_endings = {os.path.splitext(name)[1] for name in own}
    rules: dict[str, None] = {}
    for file in others:
        name, anchor = file.name, "./" * (not file.root)  # a bare name would match at any depth
        folder, ending = os.path.dirname(name), os.path.splitext(name)[1]
        if str(Path(folder)) not in own_folders:
            rules[f"{anchor}{glob.escape(folder)}/"] = None
        else:
            rules[anchor + glob.escape(name) if ending in own_endings or len(others) < 4 else f"*{ending}"] = None
    return list(rules)


def _measure(finding: Finding) -> None:
    settings = Source.model_validate(finding.settings | {"max_bad_rows": 2**62})
    read, total = 0.0, sum(handle.bytes for handle in finding.files)
    # Training files first, so that a large test file does not use up the allowance.
    held_out = set(finding.held_out)
    for number, handle in enumerate(sorted(finding.files, key=lambda handle: handle.name in held_out)):
        content, ranges = survey(settings, (handle, cache_key(handle.name)))
        finding.formats[" ".join(filter(None, (content.compression, content.format)))] += 1
        for start, stop in ranges:
            if read >= MEASURED_BYTES or (read and number >= MEASURED_FILES) or finding.rows >= MEASURED_ROWS:
                finding.share_read = read / total
                return
            _count(finding, Piece(handle, content, start, stop), settings, held_out=handle.name in held_out)
            read += handle.bytes / len(ranges)


def _count(finding: Finding, piece: Piece, settings: Source, *, held_out: bool) -> None:
    summary = Summary()
    rows = np.concatenate([np.empty(0, SCANNED), *scanned_rows(Bunch("", [piece], [0]), [summary])])
    kept = rows[rows["verdict"] == KEPT]
    finding.rows += len(rows)
    finding.bad_rows += int(np.sum(rows["verdict"] == BAD))
    finding.text_bytes += int(kept["bytes"].sum())
    finding.row_bytes += kept["bytes"][:: 1 + len(kept) // 1000].tolist()
    if not held_out:
        splits = assign_splits(kept["key_hash"], kept["bucket"], settings.validation, settings.test)
        finding.training_rows += int(np.sum(splits == TRAIN))
    if summary.problems and not finding.first_problem:
        finding.first_problem = f"{piece.handle.name}: {summary.problems[0][2]}"
