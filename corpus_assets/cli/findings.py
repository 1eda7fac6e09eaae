"""What `init` finds at a path: its files, grouped into sources that are each read one way, and measured."""

from __future__ import annotations

import glob
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.settings import Recipe
from corpus_assets.sources.batches import Batch
from corpus_assets.sources.columns.guessing import Guess, guess_columns
from corpus_assets.sources.files.handles import Handle, open_handle
from corpus_assets.sources.files.listing import ListedFile, Listing, find_files
from corpus_assets.sources.files.split_names import splits_by_name
from corpus_assets.sources.format import SPLITS, TRAIN, UNDESIRABLE
from corpus_assets.sources.formats.columnar import have_values
from corpus_assets.sources.reading import FileRange, WorkUnit
from corpus_assets.sources.scan import BAD, KEPT, SCANNED, Scanned, Summary, scanned_rows
from corpus_assets.sources.settings import Source
from corpus_assets.sources.splits import assign_splits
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
    split: str | None = None  # where a name declares one, but not so that the source would see it by itself
    formats: Counter[str] = field(default_factory=Counter)
    share_read: float = 1.0  # the counts below are of this share of the bytes
    rows: int = 0
    training_rows: int = 0
    bad_rows: int = 0
    first_problem: str = ""
    row_bytes: list[int] = field(default_factory=list)  # of some rows from all over
    text_bytes: int = 0
    kept_rows: int = 0
    declared_rows: int = 0  # that a column holds out
    undesirable_rows: int = 0
    summaries: list[Summary] = field(default_factory=list)
    read: dict[str, str] = field(default_factory=dict)  # the role of each column that some row makes use of
    sample: tuple[int, str] = (-1, "")  # how much of the reading a row shows, and its text

    @property
    def conversations(self) -> bool:
        return "text" not in self.guess.shape

    @property
    def settings(self) -> dict[str, Any]:
        columns = self.guess.shape if self.guess.reason else {}
        separator = {"separator": self.guess.separator} if self.guess.separator else {}
        return {"kind": "source", "files": self.pattern, **columns, **separator}


def look_at(recipe: Recipe, patterns: list[str]) -> tuple[list[Finding], list[str]]:
    """The sources that these paths hold, and the files there that none reads."""
    listings = {pattern: find_files(recipe, _plain(pattern)) for pattern in patterns}
    named = splits_by_name([file for listing in listings.values() for file in listing.files])
    declared = named.doubtful | named.held_out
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
    findings = [part for finding in findings for part in _by_stated_split(finding, listing, declared)]
    for finding in findings:
        own = {handle.name for handle in finding.files}
        finding.exclude = _rules([file for file in listing.files if file.name not in own], own)
        _measure(finding)
        if finding.bad_rows and not finding.kept_rows:
            raise CorpusError(
                f"No row of {finding.pattern} can be read; the first is in {finding.first_problem}. Mend the files, or "
                "write a source for them that names the right columns. No recipe was written."
            )
    return findings, listing.skipped + left_out


def _by_stated_split(finding: Finding, listing: Listing, declared: dict[str, int]) -> list[Finding]:
    """Files whose split the recipe has to state get a source of their own, as `split` applies to all of one."""
    own = {handle.name for handle in finding.files}
    seen = splits_by_name([file for file in listing.files if file.name in own], separated=bool(finding.guess.separator))
    held_out = seen.doubtful | declared
    groups: dict[str | None, list[Handle]] = {}
    for handle in finding.files:
        stated = handle.name in held_out and handle.name not in seen.held_out
        groups.setdefault(SPLITS[held_out[handle.name]] if stated else None, []).append(handle)
    return [
        Finding(
            finding.pattern,
            finding.guess,
            files,
            held_out=sorted(held_out.keys() & {file.name for file in files}),
            split=split,
        )
        for split, files in sorted(groups.items(), key=lambda group: group[0] or "")
    ]


def _grouped(pattern: str, guesses: dict[Handle, Guess | None]) -> tuple[list[Finding], list[str]]:
    findings: dict[object, Finding] = {}
    left_out = []
    has_rows = any(guess and guess.shape and not guess.one_object for guess in guesses.values())
    for handle, guess in guesses.items():
        if guess and (not guess.shape or (guess.one_object and has_rows)):
            left_out.append(handle.name)
        elif guess:
            way = tuple(guess.shape.items()) if guess.reason else ("text" in guess.shape, guess.separator)
            findings.setdefault(way, Finding(pattern, guess)).files.append(handle)
    if not findings:
        raise CorpusError(
            f"{pattern} holds no rows of text that can be read. If its files are not UTF-8, or not what their names "
            "say, write a source for it with `encoding` or `format`."
        )
    next(iter(findings.values())).files += [handle for handle, guess in guesses.items() if guess is None]
    return list(findings.values()), left_out


def _rules(others: list[ListedFile], own: set[str]) -> list[str]:
    """Few `exclude` rules that match the other files and none of these: whole folders or endings where possible."""
    own_folders = {str(folder) for name in own for folder in Path(name).parents}
    own_endings = {os.path.splitext(name)[1] for name in own}
    rules: dict[str, None] = {}
    for file in others:
        name, anchor = file.name, "" if file.root else "./"  # A bare name would match at any depth.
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
            _count(finding, FileRange(handle, content, start, stop), settings, held_out=handle.name in held_out)
            read += handle.bytes / len(ranges)


def _count(finding: Finding, piece: FileRange, settings: Source, *, held_out: bool) -> None:
    summary, parts = Summary(), [np.empty(0, SCANNED)]
    for scanned, batch in scanned_rows(WorkUnit("", [piece], [0]), Scanned([summary])):
        parts.append(scanned)
        _look_at_batch(finding, batch, scanned)
    rows = np.concatenate(parts)
    kept = rows[rows["verdict"] == KEPT]
    undesirable = kept["flags"] & UNDESIRABLE != 0
    finding.summaries.append(summary)
    finding.kept_rows += len(kept)
    finding.declared_rows += int(np.sum(kept["split"] != TRAIN))
    finding.undesirable_rows += int(np.sum(undesirable))
    finding.rows += len(rows)
    finding.bad_rows += int(np.sum(rows["verdict"] == BAD))
    finding.text_bytes += int(kept["bytes"].sum())
    finding.row_bytes += kept["bytes"][:: 1 + len(kept) // 1000].tolist()
    if not held_out:
        splits = assign_splits(kept["key_hash"], kept["bucket"], settings.validation, settings.test)
        finding.training_rows += int(np.sum((splits == TRAIN) & (kept["split"] == TRAIN)))
    if summary.problems and not finding.first_problem:
        finding.first_problem = f"{piece.handle.name}: {summary.problems[0][2]}"


def _look_at_batch(finding: Finding, batch: Batch, scanned: Array) -> None:
    """Note the columns in use, and take as the sample the first row that has a value in the most of them."""
    usable = (scanned["verdict"] == KEPT) & (scanned["flags"] & UNDESIRABLE == 0)
    used = np.zeros(len(scanned), int)
    for role, names in batch.roles.items():
        for name in names:
            rows = have_values(batch.block.columns[name]) & (scanned["verdict"] == KEPT)
            rows[batch.unread.get(name, [])] = False
            used += rows
            if rows.any():
                finding.read.setdefault(name, role)
    if usable.any() and used[best := int(np.argmax(np.where(usable, used, -1)))] > finding.sample[0]:
        finding.sample = (int(used[best]), batch.texts[best].as_py())
