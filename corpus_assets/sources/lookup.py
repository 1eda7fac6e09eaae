"""Finds a row in its file by its origin alone, with no row table."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from corpus_assets.core.errors import InputChanged
from corpus_assets.core.stage import Job
from corpus_assets.sources.columns.roles import roles_among, spellings_of, wanted_for_text
from corpus_assets.sources.columns.values import first_filled
from corpus_assets.sources.files.handles import Handle, handles_for
from corpus_assets.sources.format import FILES, SourceFile, read_files
from corpus_assets.sources.formats.base import Wanted
from corpus_assets.sources.reading import FileRange, blocks_of
from corpus_assets.sources.text.redaction import redacted


def id_fact(job: Job[Any], names: list[str], origin: dict[str, Any]) -> dict[str, str]:
    """The id of the row that has this `source`, `file` and `row`, if it has one and its file is still there."""
    with suppress(InputChanged):
        folders = (asset.folder for asset in map(job.input, names) if FILES in asset.manifest.files)
        for file in (file for folder in folders for file in read_files(folder)):
            if (file.source, file.name) == (origin["source"], origin["file"]):
                fact = _id_in(handles_for(job, {file.name: file.content.sha256})[file.name], file, origin["row"])
                return {key: redacted(value) for key, value in fact.items()} if file.redacted else fact
    return {}


def _id_in(handle: Handle, file: SourceFile, row: int) -> dict[str, str]:
    columns = file.content.columns
    wanted = Wanted(wanted_for_text(columns).names.union(spellings_of(columns)["id"]))
    for start, stop, count in file.pieces:
        if row >= count:
            row -= count
            continue
        for block in blocks_of(FileRange(handle, file.content, start, stop), wanted):
            if row < block.size:
                ids, _ = first_filled(block, roles_among(block.columns, columns).get("id", []), any_scalar=True)
                return {"id": found} if (found := ids[row].as_py()) else {}
            row -= block.size
    return {}
