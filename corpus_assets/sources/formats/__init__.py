"""File formats. Each module surveys a file and reads a range of it as blocks of columns."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from corpus_assets.sources.formats.base import Format

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "json_lines",
    ".ndjson": "json_lines",
    ".json": "json_lines",
}
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
KNOWN_ENDINGS = [*FORMATS, f"those with {', '.join(COMPRESSIONS)} added"]


def format_of(name: str) -> tuple[str, str | None] | None:
    """The format and compression that a file's name declares."""
    stem, dot, ending = name.lower().rpartition(".")
    compression = COMPRESSIONS.get(dot + ending)
    if compression:
        _, dot, ending = stem.rpartition(".")
    format_name = FORMATS.get(dot + ending)
    return (format_name, compression) if format_name else None


def reader_of(format_name: str) -> Format:
    return cast("Format", import_module(f"{__name__}.{format_name}"))
