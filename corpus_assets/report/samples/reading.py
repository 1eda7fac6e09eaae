"""Reads sampled rows from the input files, within an allowance: a row can only be reached through those before it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job
from corpus_assets.report.details import UNREADABLE
from corpus_assets.report.samples.masking import readable, spelled
from corpus_assets.sources.files.handles import handles_for
from corpus_assets.sources.files.remote import is_url
from corpus_assets.sources.format import Columns, Content, SourceFile
from corpus_assets.sources.lookup import FilesByOrigin, Place, files_by_origin, find_rows

# Costs are estimates in seconds, never measured ones, so a slow machine shows the same rows as a quick one.
SECONDS_PER_ROW, SECONDS_PER_BYTE, SECONDS_TO_OPEN, SECONDS_TO_REQUEST = 7e-7, 2e-9, 0.003, 0.05
SHALLOW_SECONDS = 0.012  # about the first block of a piece, which is parsed for any row
PACKED_RATIO = 4  # of the text's size to that of a compressed or Parquet file
ROLLOUTS = "rollouts"


@dataclass
class Pick:
    """A row that may be shown."""

    place: Place
    is_chosen: bool = False
    raw: str | None = None  # once it has been read

    @property
    def is_conversation(self) -> bool:
        return self.place.file.content.columns.conversation

    @property
    def text(self) -> str:
        return readable(self.raw or "", is_conversation=self.is_conversation)

    @cached_property
    def depth(self) -> float:
        """The seconds that it takes to read up to it."""
        file, content = self.place.file, self.place.file.content
        is_seekable = not content.compression and content.encoding == "utf-8"
        rows = (
            file.rows
            if content.format == ROLLOUTS
            else 1 + (self.place.in_piece()[1] if is_seekable else self.place.row)
        )
        ratio = PACKED_RATIO if content.compression or content.format in ("parquet", ROLLOUTS) else 1
        return rows * (SECONDS_PER_ROW + SECONDS_PER_BYTE * ratio * file.bytes / file.rows)


def files_of(inputs: Sequence[Asset]) -> FilesByOrigin:
    """Those of row assets, and those of rollout tables in the same form."""
    files = files_by_origin(inputs)
    for tables in (asset for asset in inputs if asset.manifest.kind == "rollout_tables"):
        from corpus_assets.rollouts.format import read_dump

        for file in read_dump(tables.folder).files:
            content, pieces = Content(file.sha256, ROLLOUTS, None, "", Columns(text="")), [(0, 0, file.samples)]
            files[tables.name, file.name] = SourceFile(tables.name, file.name, file.bytes, content, pieces, True, 0)
    return files


class Reader:
    """`reachable` names the sources whose remote files may be read: this run has seen that their server answers."""

    def __init__(self, job: Job[Any], seconds: float, reachable: Collection[str]) -> None:
        self._job, self._seconds_left, self._reachable = job, seconds, reachable
        self._paid: dict[object, float] = {}
        self._chosen: list[Pick] = []

    def can_reach(self, pick: Pick) -> bool:
        return not is_url(pick.place.file.name) or pick.place.file.source in self._reachable

    def choose(self, picks: Sequence[Pick], *, is_needed: bool = False) -> bool:
        """All of them or none. Rows that are needed are chosen past the allowance, if they lie near a start."""
        costs: dict[object, float] = {}
        for pick in picks:
            file = pick.place.file
            opening = SECONDS_TO_REQUEST if is_url(file.name) else SECONDS_TO_OPEN
            key = file.source, file.name, pick.place.in_piece()[0]
            costs[key] = max(opening + pick.depth, costs.get(key, 0), self._paid.get(key, 0))
            if edits := pick.place.edits():
                with suppress(OSError):
                    costs[edits] = PACKED_RATIO * SECONDS_PER_BYTE * (self._job.store.output / edits).stat().st_size
        due = sum(cost - self._paid.get(key, 0) for key, cost in costs.items())
        is_shallow = all(pick.depth <= SHALLOW_SECONDS for pick in picks)
        if not all(map(self.can_reach, picks)) or (due > max(self._seconds_left, 0) and not (is_needed and is_shallow)):
            return False
        self._seconds_left -= due
        self._paid |= costs
        for pick in picks:
            pick.is_chosen = True
        self._chosen += picks
        return True

    def read(self) -> None:
        """A file at a time, so that one which cannot be read costs only its own rows."""
        by_file: dict[tuple[str, str], list[Pick]] = {}
        for pick in self._chosen:
            by_file.setdefault((pick.place.file.name, pick.place.file.content.sha256), []).append(pick)
        for picks in by_file.values():
            with suppress(*UNREADABLE):
                for pick, raw in zip(picks, self._texts([pick.place for pick in picks]), strict=True):
                    pick.raw = raw

    def _texts(self, places: list[Place]) -> list[str | None]:
        file = places[0].file
        if file.content.format != ROLLOUTS:
            return [row.text if row else None for row in find_rows(self._job, places)]
        from corpus_assets.rollouts.loading import load_samples

        path = Path(handles_for(self._job, {file.name: file.content.sha256})[file.name].path)
        samples = load_samples(path, int(path.stem.removeprefix("eval_")))
        keys = ("reward", "prompt", "response")
        return ["\n".join(f"{key}: {spelled(getattr(samples[place.row], key))}" for key in keys) for place in places]
