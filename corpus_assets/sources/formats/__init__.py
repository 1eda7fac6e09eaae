"""File formats. Each module surveys a file and reads a range of it as blocks of columns."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from corpus_assets.sources.formats.base import Format

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".txt": "text",
    ".md": "text",
    ".markdown": "text",
}
COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
KNOWN_ENDINGS = f"{', '.join(FORMATS)}, perhaps with one of {', '.join(COMPRESSIONS)} after it"
_MODULES = {"jsonl": "json_lines", "json": "json_values", "csv": "delimited", "tsv": "delimited"}


def format_of(name: str) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name declares."""
    stem, dot, ending = name.lower().rpartition(".")
    compression = COMPRESSIONS.get(dot + ending)
    if compression:
        _, dot, ending = stem.rpartition(".")
    return FORMATS.get(dot + ending), compression


@cache
def reader_of(format_name: str) -> Format:
    return cast("Format", import_module(f"{__name__}.{_MODULES.get(format_name, format_name)}"))
