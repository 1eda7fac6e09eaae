"""The row table: what a source or a curation asset publishes in place of a copy of the text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, strings, to_arrow

if TYPE_CHECKING:  # The loaders import this module, and need neither.
    from corpus_assets.core.stage import Stats
    from corpus_assets.core.tables import Table

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
ROW_GROUP = 1 << 18
FILES, ROWS, WITHHELD = "files.json", "rows.parquet", "withheld.parquet"

ROW: dict[str, type[np.generic]] = {
    "file": np.int32,  # position in the list of files
    "row": np.int64,  # from 0, blank lines not counted
    "text_hash": np.uint64,  # with the next, XXH3-128 of the document or conversation
    "text_hash_low": np.uint64,
    "key_hash": np.uint64,  # the first 8 bytes of the SHA-256 of the normalised split key
    "bytes": np.uint32,
    "kind": np.uint32,  # a key of `FileIndex.kinds`, or 0
    "split": np.uint8,
    "flags": np.uint8,
}
# A row's flags: its label says that it is an example of what not to say; a loss flag bars a reply of it, or a part.
UNDESIRABLE, FLAGGED_REPLY = 1, 2


class Columns(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a file's columns are read: by these names and, in each role that is not `named`, by the usual ones too."""

    text: str | None = None
    messages: str | None = None
    prompt: str | None = None
    think: str | None = None
    answer: str | None = None
    system: str | None = None
    tools: str | None = None
    split_by: str | None = None
    context: str | None = None
    history: str | None = None
    chosen: str | None = None
    rejected: str | None = None
    label: str | None = None
    split_column: str | None = None
    id: str | None = None
    named: tuple[str, ...] = ()  # the roles whose column the recipe names
    ignore: tuple[str, ...] = ()

    def by_role(self) -> dict[str, str]:
        return {role: name for role, name in msgspec.structs.asdict(self).items() if isinstance(name, str)}

    @property
    def conversation(self) -> bool:
        return self.text is None


class Dialect(msgspec.Struct, frozen=True):
    """How one CSV or TSV file is written."""

    delimiter: str = ""
    quoted: bool = True
    header: list[str] = []
    header_bytes: int = 0  # with all that comes before it
    spaced: bool = False  # a space after each delimiter belongs to it


class Content(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that decides which rows a file gives."""

    sha256: str
    format: str
    compression: str | None
    encoding: str
    columns: Columns
    dialect: Dialect | None = None
    separator: str | None = None


class SourceFile(msgspec.Struct, omit_defaults=True):
    source: str
    name: str  # as the recipe spells it
    bytes: int
    content: Content
    pieces: list[tuple[int, int, int]]  # start and stop, in the format's own unit, and the rows between them
    allow_special_tokens: bool
    max_bad_rows: int  # what is left of the source's allowance
    # Once rows are rewritten: for each piece, the file in the output that holds its changed texts, if any has changed.
    edits: tuple[str | None, ...] = ()
    redacted: bool = False  # its other columns are redacted whenever they are read

    @property
    def rows(self) -> int:
        return sum(count for _, _, count in self.pieces)


class FileIndex(msgspec.Struct):
    files: list[SourceFile]
    kinds: dict[int, str]


def write_rows(folder: Path, files: list[SourceFile], kinds: dict[int, str], kept: Table, withheld: Table) -> Stats:
    """Returns the stats of the rows that are kept."""
    (folder / FILES).write_bytes(msgspec.json.encode(FileIndex(files, kinds)) + b"\n")
    # Only a conversation can have a flag, and the column is left out where no row has one.
    may_have_flags = any(file.content.columns.conversation for file in files)
    _write_table(folder / WITHHELD, withheld, may_have_flags)
    return _write_table(folder / ROWS, kept, may_have_flags)


def _write_table(path: Path, table: Table, may_have_flags: bool) -> Stats:
    has_flags = may_have_flags and any(frame["flags"].any() for frame in table.frames())
    schema = pa.schema([(name, pa.from_numpy_dtype(ROW[name])) for name in ROW if name != "flags" or has_flags])
    counts, size = np.zeros(len(SPLITS), np.int64), 0
    # A large table is read many times, and these encodings are as small as zstd's and three times faster to read.
    # A small one keeps zstd, as the hash of its file is in locks and audits.
    deltas = {name: "DELTA_BINARY_PACKED" for name in schema.names if "hash" not in name}
    options = (
        {"compression": "none", "column_encoding": deltas} if table.max_rows > ROW_GROUP else {"compression": "zstd"}
    )
    with pq.ParquetWriter(path, schema, use_dictionary=False, **options) as writer:
        for frame in table.frames(ROW_GROUP):
            writer.write_table(pa.table([to_arrow(frame[name]) for name in schema.names], schema=schema))
            counts += np.bincount(frame["split"], minlength=len(SPLITS))
            size += int(frame["bytes"].sum())
    return {"splits": dict(zip(SPLITS, counts.tolist(), strict=True)), "text_bytes": size}


def read_files(folder: Path) -> list[SourceFile]:
    return read_index(folder).files


def count_rows(folder: Path) -> int:
    return int(pq.read_metadata(folder / ROWS).num_rows)


def read_index(folder: Path) -> FileIndex:
    return msgspec.json.decode((folder / FILES).read_bytes(), type=FileIndex)


def origin_columns(files: Sequence[SourceFile], file: Array, row: Array) -> dict[str, pa.Array]:
    """The `source`, `file` and `row` columns that trace rows back to the input. A file of -1 gives nulls."""
    numbers = to_arrow(file, valid=file >= 0)
    return {
        "source": strings([entry.source for entry in files]).cast(pa.string()).take(numbers),
        "file": strings([entry.name for entry in files]).cast(pa.string()).take(numbers),
        "row": to_arrow(row, valid=file >= 0),
    }
