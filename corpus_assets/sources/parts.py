"""Finds rows of the row table in their files again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import xxhash

from corpus_assets.core.arrays import Array, groups, offsets_of, owners
from corpus_assets.core.errors import InputChanged
from corpus_assets.core.stage import Job
from corpus_assets.sources.files.handles import handles_for
from corpus_assets.sources.format import ROW_GROUP, Rows, SourceFile
from corpus_assets.sources.reading import FileRange, RowSelection, read_selection
from corpus_assets.sources.work_units import Member, plan_units

REREAD_BYTES = 4_000_000  # about how far into a piece its sampled rows lie


def parts_of(
    job: Job[Any], rows: Rows, positions: Array, area: str = "", purpose: Callable[[SourceFile], str] = lambda _file: ""
) -> list[tuple[RowSelection, Array, Array]]:
    """Group some rows by work unit. Beside each part: where its rows stand in `positions`, and in `part.indices`.

    Work that is cached names its `area` of the cache, and gives in `purpose` all that it depends on beside the rows.
    """
    spans = [(file, edits, *span) for file in rows.files for span, edits in zip_longest(file.pieces, file.edits)]
    holders, indices = locate(rows, positions)
    wanted = np.flatnonzero(np.bincount(holders))
    chosen = [spans[number] for number in wanted.tolist()]
    handles = handles_for(job, {file.name: file.content.sha256 for file, *_ in chosen})
    members = [
        Member(
            FileRange(handles[file.name], file.content, start, stop, edits and job.store.output / edits),
            count,
            purpose(file),
        )
        for file, edits, start, stop, count in chosen
    ]
    planned = plan_units(job, members, area)
    unit_of, first_of = np.zeros((2, len(spans)), np.uint32)
    unit_of[wanted], first_of[wanted] = np.array(planned.places, np.uint32).reshape(-1, 2).T
    indices += first_of[holders]
    narrow: type[np.integer[Any]] = np.uint32 if len(positions) < 2**32 else np.int64
    parts = []
    for number, slots in groups(unit_of[holders]):
        distinct, inverse = _distinct(indices[slots])
        part = RowSelection(planned.units[number], distinct, int(rows.table["bytes"][positions[slots]].sum()))
        parts.append((part, slots.astype(narrow), inverse))
    return parts


def locate(rows: Rows, positions: Array) -> tuple[Array, Array]:
    """Each row's piece, counted through all files, and its index in that piece."""
    file_firsts = offsets_of([file.rows for file in rows.files])
    piece_firsts = offsets_of([count for file in rows.files for _, _, count in file.pieces])
    holders, indices = np.empty(len(positions), np.int32), np.empty(len(positions), np.uint32)
    for start in range(0, len(positions), ROW_GROUP):
        part = slice(start, start + ROW_GROUP)
        through = file_firsts[rows.table["file"][positions[part]]] + rows.table["row"][positions[part]]
        holders[part] = owners(piece_firsts, through)
        indices[part] = through - piece_firsts[holders[part]]
    return holders, indices


def _distinct(indices: Array) -> tuple[Array, Array]:
    """`np.unique` with the inverse, without its sort where the indices already ascend."""
    if np.all(indices[1:] > indices[:-1]):
        return indices, np.arange(len(indices), dtype=np.uint32)
    distinct, inverse = np.unique(indices, return_inverse=True)
    return distinct, inverse.astype(np.uint32)


def read_texts(job: Job[Any], rows: Rows, positions: Array, *, with_preference: bool = False) -> list[str]:
    """The text of a few rows, for samples and checks. An earlier release may have read other text from a row."""
    parts = parts_of(job, rows, positions)
    costs = [_rereading_cost(part) for part, _, _ in parts]
    tasks = [replace(part, with_preference=with_preference) for part, _, _ in parts]
    found = job.workers.map(_texts_of, tasks, label="sampling", costs=costs)
    texts = [""] * len(positions)
    for (_, slots, inverse), part_texts in zip(parts, found, strict=True):
        for slot, index in zip(slots.tolist(), inverse.tolist(), strict=True):
            texts[slot] = part_texts[index]
    if with_preference:  # These are not the texts that were hashed.
        return texts
    for position, text in zip(positions.tolist(), texts, strict=True):
        row = rows.table[position]
        seed = int(rows.files[row["file"]].content.columns.conversation)
        if xxhash.xxh3_128_intdigest(text.encode(), seed) >> 64 != int(row["text_hash"]):
            raise InputChanged(f"{rows.place(position)} no longer reads as it did when it was scanned. Build again.")
    return texts


def _rereading_cost(part: RowSelection) -> int:
    size = min(sum(piece.handle.bytes for piece in part.unit.pieces), REREAD_BYTES)
    return size * (5 if part.unit.columns.conversation else 1) + part.unit.opening_cost


def _texts_of(part: RowSelection) -> list[str]:
    return [text for _, texts in read_selection(part) for text in texts.to_pylist()]
