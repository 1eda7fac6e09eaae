"""The rows of an asset that could be shown, by source. Tables are read a row group at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, to_arrow, to_numpy
from corpus_assets.core.manifest import Asset
from corpus_assets.report.details import spread
from corpus_assets.report.samples.reading import Pick
from corpus_assets.sources.edits import read_edits
from corpus_assets.sources.format import ROWS, TRAIN, SourceFile, read_files
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.lookup import FilesByOrigin, Place

CANDIDATES = 8  # spread over all rows, and as many again of the first ones, which are the quickest to read
HEAD_BYTES, HEAD_ROWS = 500_000, 4000  # the start of a file
MOST_KEPT = 256  # of one file
_ORIGINS = ["source", "reason", "file", "matched_file"]


@dataclass
class Candidate:
    row: Pick
    other: Pick | None = None
    line: dict[str, Any] | None = None  # of dropped.parquet
    is_shown: bool = False

    @property
    def picks(self) -> list[Pick]:
        return [self.row, self.other] if self.other else [self.row]


def _varied(positions: Array) -> list[int]:
    """The middle one first: the first rows of a file are seldom typical."""
    apart = np.roll(positions[spread(len(positions), CANDIDATES)], min(len(positions), CANDIDATES) // 2)
    return list(dict.fromkeys([*apart[::3], *apart, *positions[:CANDIDATES]]))


def dropped_rows(asset: Asset, files: FilesByOrigin) -> dict[str, dict[str, list[Candidate]]]:
    """By reason and source. `files` are those of its inputs."""
    found: dict[str, dict[str, list[Candidate]]] = defaultdict(dict)
    by_name = {name: file for (_, name), file in reversed(files.items())}
    with pq.ParquetFile(asset.folder / DROPPED, read_dictionary=_ORIGINS, pre_buffer=False) as file:
        for group in range(file.num_row_groups):
            source, reason = (each.combine_chunks() for each in file.read_row_group(group, _ORIGINS[:2]).columns)
            sources, reasons = source.dictionary.to_pylist(), reason.dictionary.to_pylist()
            codes = to_numpy(reason.indices) * len(sources) + to_numpy(source.indices)
            positions: list[int] = []
            for code in np.flatnonzero(np.bincount(codes)).tolist():
                if len(found[reasons[code // len(sources)]].get(sources[code % len(sources)], ())) < CANDIDATES:
                    positions += _varied(np.flatnonzero(codes == code))
            for line in file.read_row_group(group).take(to_arrow(np.array(positions))).to_pylist() if positions else ():
                own, name = files[line["source"], line["file"]], line["matched_file"]
                matched = files.get((line["source"], name)) or by_name.get(name)
                other = Pick(Place(matched, line["matched_row"])) if matched else None
                candidate = Candidate(Pick(Place(own, line["row"])), other, line)
                found[line["reason"]].setdefault(own.source, []).append(candidate)
    return found


def kept_rows(asset: Asset, most_files: int) -> dict[str, list[tuple[Place, int]]]:
    """For each source, the first rows of a few files with their sizes. They are training rows, if there are any."""
    files, found = read_files(asset.folder), {}
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, each in enumerate(files):
        numbers[each.source].append(number)
    with pq.ParquetFile(asset.folder / ROWS, pre_buffer=False) as file:
        tables = _RowGroups(file)
        for source, own in numbers.items():
            wanted = [own[at] for at in spread(len(own), most_files)]
            heads = [head for number in wanted for head in tables.head_of([number])] or list(tables.head_of(own))
            if heads:
                found[source] = [(Place(files[number], row), size) for number, row, size in heads]
    return found


class _RowGroups:
    def __init__(self, file: pq.ParquetFile) -> None:
        self._file, column = file, file.schema_arrow.names.index("file")
        found = (file.metadata.row_group(group).column(column).statistics for group in range(file.num_row_groups))
        self._bounds = [(each.min, each.max) if each and each.has_min_max else (0, 2**31) for each in found]
        self._latest: tuple[int, list[Array]] = -1, []

    def head_of(self, numbers: list[int]) -> Iterator[tuple[int, int, int]]:
        """The file, row and size of the first rows of the first of these files that has any."""
        for group, (low, high) in enumerate(self._bounds):
            if low <= numbers[-1] and numbers[0] <= high:
                if self._latest[0] != group:
                    table = self._file.read_row_group(group, ["file", "row", "bytes", "split"])
                    self._latest = group, list(map(to_numpy, table.columns))
                file, row, size, split = self._latest[1]
                if len(at := np.flatnonzero(np.isin(file, numbers))[:HEAD_ROWS]):
                    at = at[file[at] == file[at[0]]]
                    at = at[: max(1, int(np.searchsorted(np.cumsum(size[at]), HEAD_BYTES)))]
                    at = at[split[at] == TRAIN] if (split[at] == TRAIN).any() else at
                    at = at[spread(len(at), MOST_KEPT)]
                    yield from zip(file[at].tolist(), row[at].tolist(), size[at].tolist(), strict=True)
                    return


def kept_candidates(asset: Asset) -> dict[str, list[Candidate]]:
    return {
        source: [Candidate(Pick(rows[at][0])) for at in _varied(np.arange(len(rows)))]
        for source, rows in kept_rows(asset, 1).items()
    }


def rewritten_rows(asset: Asset, before: FilesByOrigin, output: Path) -> dict[str, list[Candidate]]:
    """For each source, from the first piece in which this asset changed a text."""
    found: dict[str, list[Candidate]] = {}
    for file in read_files(asset.folder):
        earlier, first_row = before[file.source, file.name], 0
        for piece, path in enumerate(file.edits):
            if path and path.startswith(f"{asset.name}/") and file.source not in found:
                rows = first_row + _changed_in(output / path, earlier, piece, output)
                pairs = [
                    Candidate(Pick(Place(earlier, int(row))), Pick(Place(file, int(row)))) for row in _varied(rows)
                ]
                found |= {file.source: pairs} if pairs else {}
            first_row += file.pieces[piece][2]
    return found


def _changed_in(path: Path, earlier: SourceFile, piece: int, output: Path) -> Array:
    """A rewriter's edits also hold those of the rewriters before it."""
    own = read_edits(path)
    if not (name := earlier.edits[piece] if earlier.edits else None):
        return own.rows
    carried = read_edits(output / name)
    is_same = np.isin(own.rows, carried.rows) & to_numpy(pc.equal(carried.over(own.rows, own.texts), own.texts))
    return own.rows[~is_same]
