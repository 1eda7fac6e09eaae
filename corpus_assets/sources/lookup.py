"""Finds rows in their files by their origin alone, with no row table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from corpus_assets.core.arrays import to_arrow
from corpus_assets.core.errors import InputChanged
from corpus_assets.core.manifest import Asset
from corpus_assets.core.output.store import Store
from corpus_assets.core.stage import Job
from corpus_assets.sources.batches import conversation_batch, document_batch
from corpus_assets.sources.columns.roles import spellings_of, wanted_for_text
from corpus_assets.sources.columns.values import first_filled
from corpus_assets.sources.edits import read_edits
from corpus_assets.sources.files.handles import handles_for
from corpus_assets.sources.format import FILES, Content, SourceFile, read_files
from corpus_assets.sources.formats.base import Block, Wanted
from corpus_assets.sources.reading import FileRange, blocks_of
from corpus_assets.sources.text.redaction import redacted

FilesByOrigin = dict[tuple[str, str], SourceFile]  # by the `source` and `file` that an index or a ledger gives


class Place(NamedTuple):
    """A row as one asset has it: the file's entry says which rewritten texts lie over it."""

    file: SourceFile
    row: int

    def in_piece(self) -> tuple[int, int]:
        """The number of the piece that holds it, and its index there."""
        index = self.row
        for number, (_, _, count) in enumerate(self.file.pieces):
            if index < count:
                return number, index
            index -= count
        raise InputChanged(f"{self.file.name} has no row {self.row}. Build again.")

    def edits(self) -> str | None:
        return self.file.edits[self.in_piece()[0]] if self.file.edits else None


class FoundRow(NamedTuple):
    text: str  # a conversation's is its JSON
    id: str | None


def input_version(store: Store, asset: Asset, name: str) -> Asset | None:
    """The version of an input that the asset was built from, if it is still published or kept."""
    sha256, published = asset.manifest.inputs[name], store.published(name)
    return published if published and published.manifest.sha256 == sha256 else store.versions.get(name, sha256)


def files_by_origin(assets: Iterable[Asset | None]) -> FilesByOrigin:
    """Of a file that several of them offer, the first one's entry counts, as it does in a build."""
    files: FilesByOrigin = {}
    for asset in assets:
        for file in read_files(asset.folder) if asset and FILES in asset.manifest.files else ():
            files.setdefault((file.source, file.name), file)
    return files


def find_rows(job: Job[Any], places: Sequence[Place], *, on_workers: bool = False) -> list[FoundRow | None]:
    """None where the file has changed or gone. Each piece is read once, as far as the last row that is wanted."""
    slots: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for slot, place in enumerate(places):
        slots[place.file.source, place.file.name, place.file.content.sha256, place.in_piece()[0]].append(slot)
    tasks, costs, owners = [], [], []
    for own in slots.values():
        file, piece = places[own[0]].file, places[own[0]].in_piece()[0]
        with suppress(InputChanged):
            handle = handles_for(job, {file.name: file.content.sha256})[file.name]
            indices = sorted({places[slot].in_piece()[1] for slot in own})
            tasks.append((FileRange(handle, file.content, *file.pieces[piece][:2]), indices))
            costs.append(file.bytes // len(file.pieces) + handle.opening_cost)
            owners.append(own)
    read = job.workers.map(_read, tasks, label="finding rows", costs=costs) if on_workers else map(_read, tasks)
    found: list[FoundRow | None] = [None] * len(places)
    for own, rows in zip(owners, read, strict=True):
        for slot in own:
            found[slot] = rows.get(places[slot].in_piece()[1])
    return _as_rewritten(job.store, places, found)


def _read(task: tuple[FileRange, list[int]]) -> dict[int, FoundRow]:
    piece, indices = task
    columns = piece.content.columns
    wanted = Wanted(wanted_for_text(columns).names.union(spellings_of(columns)["id"]))
    found: dict[int, FoundRow] = {}
    first = 0
    try:
        for block in blocks_of(piece, wanted):
            if inside := [index - first for index in indices if first <= index < first + block.size]:
                found |= zip((first + at for at in inside), _rows_in(block, inside, piece.content), strict=True)
            first += block.size
            if first > indices[-1]:
                break
        piece.handle.require_unchanged()
    except InputChanged:
        return {}
    return found


def _rows_in(block: Block, positions: list[int], content: Content) -> list[FoundRow]:
    columns = {
        name: [column[at] for at in positions]
        if isinstance(column, list)
        else column.take(to_arrow(np.array(positions)))
        for name, column in block.columns.items()
    }
    own = Block(len(positions), columns)
    is_conversation = content.columns.conversation
    batch = conversation_batch(own, content, range(own.size)) if is_conversation else document_batch(own, content)
    ids, _ = first_filled(own, batch.roles.get("id", []), any_scalar=True)
    return [FoundRow(text, name or None) for text, name in zip(batch.texts.to_pylist(), ids.to_pylist(), strict=True)]


def _as_rewritten(store: Store, places: Sequence[Place], found: list[FoundRow | None]) -> list[FoundRow | None]:
    """A row whose edits are gone is not found: its original text may hold what they removed."""
    slots: dict[str | None, list[int]] = defaultdict(list)
    for slot, place in enumerate(places):
        slots[place.edits()].append(slot)
    result: list[FoundRow | None] = [None] * len(places)
    for path, own in slots.items():
        with suppress(InputChanged):
            edits = read_edits(store.output / path) if path else None
            for slot in own:
                if (row := found[slot]) is None:
                    continue
                if edits and len(at := np.flatnonzero(edits.rows == places[slot].in_piece()[1])):
                    row = row._replace(text=edits.texts[at[0]].as_py())
                result[slot] = row._replace(id=redacted(row.id)) if row.id and places[slot].file.redacted else row
    return result


def id_fact(job: Job[Any], names: list[str], origin: dict[str, Any]) -> dict[str, str]:
    """The id of the row that has this `source`, `file` and `row`, if it has one and its file is still there."""
    with suppress(InputChanged):
        if file := files_by_origin(map(job.input, names)).get((origin["source"], origin["file"])):
            [row] = find_rows(job, [Place(file, origin["row"])])
            return {"id": row.id} if row and row.id else {}
    return {}
