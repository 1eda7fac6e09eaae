"""A first look at each file: its format, its columns, and the pieces in which it is read."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import msgspec

from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.sources.columns.roles import ColumnsMissing, choose_columns
from corpus_assets.sources.files.handles import Handle
from corpus_assets.sources.format import Columns, Content, Dialect
from corpus_assets.sources.formats import format_of, reader_of
from corpus_assets.sources.formats.base import SURVEY_BYTES, Layout, Range
from corpus_assets.sources.formats.json_values import holds_lines
from corpus_assets.sources.formats.streams import Input
from corpus_assets.sources.reading import READER_VERSION, FileRange
from corpus_assets.sources.settings import NAMED_ROLES, Source

Survey = tuple[Content, list[Range]]
HOPELESS_ROWS = 1000
_READING_SETTINGS = (*NAMED_ROLES, "format", "encoding", "delimiter", "quoted", "ignore", "separator")
_CUT_BY_READING = ("json", "csv", "tsv", "arrow")


def survey_all(job: Job[Source], files: list[tuple[Handle, str]]) -> list[list[FileRange]]:
    """The pieces of each file. Only those that the source's last build did not see are opened."""
    key = cache_key(READER_VERSION, job.name, [getattr(job.settings, name) for name in _READING_SETTINGS])
    cache = job.cache("surveys", [key])
    entry = cache.get(key)
    known = msgspec.msgpack.decode(entry.payload, type=dict[str, Survey]) if entry else {}
    labels = [f"{sha256} {format_of(handle.name)}" for handle, sha256 in files]
    new = {label: file for label, file in zip(labels, files, strict=True) if label not in known}
    if new:
        costs = [_cost(handle, job.settings) for handle, _ in new.values()]
        surveys = job.workers.map(partial(survey, job.settings), list(new.values()), label="surveying", costs=costs)
        known.update(zip(new, surveys, strict=True))
        with cache.create(key) as writer:
            writer.write(msgspec.msgpack.encode({label: known[label] for label in labels}))
    return [
        [FileRange(handle, known[label][0], start, stop) for start, stop in known[label][1]]
        for label, (handle, _) in zip(labels, files, strict=True)
    ]


def _cost(handle: Handle, settings: Source) -> int:
    format_name, compression = format_of(handle.name)
    whole = (settings.format or format_name) in _CUT_BY_READING and not compression
    return handle.opening_cost + (handle.bytes // 2 if whole else min(handle.bytes, SURVEY_BYTES))


def survey(settings: Source, file: tuple[Handle, str]) -> Survey:
    handle, sha256 = file
    format_name, source = open_input(handle, settings)
    if format_name == "text":
        _require_plain_documents(handle, settings)
        settings = settings.model_copy(update={"text": None, "ignore": None})
    columns, layout = _columns(format_name, source, settings)
    ranges = reader_of(format_name).ranges(replace(source, dialect=layout.dialect)) if layout else [(0, 0)]
    handle.require_unchanged()
    dialect = layout.dialect if layout else None
    return Content(
        sha256, format_name, source.compression, settings.encoding, columns, dialect, source.separator
    ), ranges


def open_input(handle: Handle, settings: Source) -> tuple[str, Input]:
    """The format that a file is read as, and its bytes."""
    declared, compression = format_of(handle.name)
    format_name = settings.format or declared or "text"
    dialect, separator = Dialect(settings.delimiter or "", settings.quoted), settings.separator
    source = Input(handle, compression, settings.encoding, dialect, separator if format_name == "text" else None)
    if compression and not handle.bytes:
        raise CorpusError(f"{handle.name} is cut short: it has no bytes. Copy or download it again, or remove it.")
    if format_name in ("json", "jsonl") and settings.format != "jsonl":
        return "jsonl" if holds_lines(source) else "json", source
    if format_name == "parquet" and compression:
        with handle.open() as raw:
            if raw.read(4) == b"PAR1":  # in x.parquet.gzip, the ending names the codec inside
                return format_name, replace(source, compression=None)
    return format_name, source


def _columns(format_name: str, source: Input, settings: Source) -> tuple[Columns, Layout | None]:
    """The layout is None if the file has no rows."""
    name = source.file.name
    missing, layout = None, None
    for layout in reader_of(format_name).layouts(source):
        if layout.names:
            try:
                return choose_columns(layout, settings, name), layout
            except ColumnsMissing as error:
                missing = error
        elif layout.bad_rows > max(settings.max_bad_rows, HOPELESS_ROWS):
            raise CorpusError(
                f"{name} {layout.first_problem}. None of its first {layout.bad_rows:,} rows can be read, which is more "
                "than `max_bad_rows`. If it is not one JSON object a line, set the source's `format`."
            )
    if missing:
        raise missing
    return Columns(text="text"), layout  # Every row is bad or empty, and the scan will list each.


def _require_plain_documents(handle: Handle, settings: Source) -> None:
    if named := [role for role in NAMED_ROLES if role != "text" and getattr(settings, role)]:
        raise CorpusError(
            f"{handle.name} is a text file, which has no column for `{named[0]}`. "
            "List it under `exclude`, give it a source of its own, or set `format` if it holds rows."
        )
