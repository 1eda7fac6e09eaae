"""The row table: what a source or a curation asset publishes in place of a copy of the text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, offsets_of, strings, to_arrow, to_numpy

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
ROW_GROUP = 1 << 18
FILES, ROWS = "files.json", "rows.parquet"

ROW = np.dtype(
    [
        ("file", "<i4"),  # position in `Rows.files`
        ("row", "<i8"),  # from 0, blank lines not counted
        ("text_hash", "<u8"),  # with the next, XXH3-128 of the document or conversation
        ("text_hash_low", "<u8"),
        ("key_hash", "<u8"),  # the first 8 bytes of the SHA-256 of the normalised split key
        ("bytes", "<u4"),
        ("kind", "<u4"),  # a key of `Rows.kinds`, or 0
        ("split", "u1"),
        ("flags", "u1"),
    ]
)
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


class _Index(msgspec.Struct):
    files: list[SourceFile]
    kinds: dict[int, str]


@dataclass
class Rows:
    files: list[SourceFile]
    table: Array  # of ROW
    withheld: Array  # of ROW: held-out rows that were dropped, whose text and key still bar training
    kinds: dict[int, str]

    def __len__(self) -> int:
        return len(self.table)

    def narrowed(self, keep: Array) -> Rows:
        """Only the rows where the mask `keep` is true. These rows are used up."""
        withheld = np.concatenate([self.withheld, self.table[~keep & (self.table["split"] != TRAIN)]])
        return replace(self, table=compacted(self.table, keep), withheld=withheld)

    def place(self, position: int) -> str:
        """Where a row is, for a message."""
        row = self.table[position]
        return f"{self.files[row['file']].name} row {row['row']}"


def compacted(table: Array, keep: Array) -> Array:
    """`table[keep]` in the table's own memory, as a copy would double the build's peak."""
    if keep.all():
        return table
    size = 0
    for start in range(0, len(table), ROW_GROUP):
        part = table[start : start + ROW_GROUP][keep[start : start + ROW_GROUP]]
        table[size : size + len(part)] = part
        size += len(part)
    return table[:size]


def write_rows(folder: Path, rows: Rows) -> None:
    (folder / FILES).write_bytes(msgspec.json.encode(_Index(rows.files, rows.kinds)) + b"\n")
    for name, table in (("rows", rows.table), ("withheld", rows.withheld)):
        fields = [field for field in ROW.names or () if field != "flags" or table["flags"].any()]
        schema = pa.schema([(field, pa.from_numpy_dtype(ROW[field])) for field in fields])
        with pq.ParquetWriter(folder / f"{name}.parquet", schema, use_dictionary=False, compression="zstd") as writer:
            for start in range(0, len(table), ROW_GROUP):
                part = table[start : start + ROW_GROUP]
                writer.write_table(pa.table([to_arrow(part[field]) for field in schema.names], schema=schema))


def read_files(folder: Path) -> list[SourceFile]:
    return _read_index(folder).files


def count_rows(folder: Path) -> int:
    return int(pq.read_metadata(folder / ROWS).num_rows)


def read_rows(folder: Path, out: Array | None = None) -> Rows:
    """`out`, of `count_rows` ROWs, receives the table."""
    index = _read_index(folder)
    table, withheld = _read_table(folder / ROWS, out), _read_table(folder / "withheld.parquet")
    return Rows(index.files, table, withheld, index.kinds)


def _read_index(folder: Path) -> _Index:
    return msgspec.json.decode((folder / FILES).read_bytes(), type=_Index)


def _read_table(path: Path, out: Array | None = None) -> Array:
    with pq.ParquetFile(path, pre_buffer=False) as file:  # else all that has been read stays in memory
        table = np.empty(file.metadata.num_rows, ROW) if out is None else out
        start = 0
        for batch in file.iter_batches(ROW_GROUP):
            for field in ROW.names or ():
                table[field][start : start + len(batch)] = to_numpy(batch[field]) if field in batch.column_names else 0
            start += len(batch)
    return table


def origin_columns(files: Sequence[SourceFile], file: Array, row: Array) -> dict[str, pa.Array]:
    """The `source`, `file` and `row` columns that trace rows back to the input. A file of -1 gives nulls."""
    numbers = to_arrow(file, valid=file >= 0)
    return {
        "source": strings([entry.source for entry in files]).cast(pa.string()).take(numbers),
        "file": strings([entry.name for entry in files]).cast(pa.string()).take(numbers),
        "row": to_arrow(row, valid=file >= 0),
    }


class RowFinder:
    """The inverse of `origin_columns`."""

    def __init__(self, rows: Rows) -> None:
        # A file that is offered both rewritten and as it was has two entries, and its rows have one set of slots.
        self._numbers = {(entry.source, entry.name): number for number, entry in enumerate(rows.files)}
        shared = np.array([self._numbers[entry.source, entry.name] for entry in rows.files], np.int32)
        # A slot for every row of every file. The last file is an empty one, which unknown files stand for.
        self._sizes = np.array([entry.rows for entry in rows.files] + [0], np.int64)
        self._firsts = offsets_of(self._sizes)
        self._positions = np.full(self._firsts[-1] + 1, -1, np.int32 if len(rows) < 2**31 else np.int64)
        self._first_slots = self._firsts[shared]
        for start in reversed(range(0, len(rows), ROW_GROUP)):  # backwards, so that a row's first copy is found
            part = rows.table[start : start + ROW_GROUP]
            self._positions[self._slots(part)[::-1]] = np.arange(start, start + len(part))[::-1]

    def _slots(self, table: Array) -> Array:
        return self._first_slots[table["file"]] + table["row"]

    def first_copies(self, table: Array) -> Array:
        """Where each of these ROWs first stands."""
        return self._positions[self._slots(table)]

    def positions(self, origins: pa.RecordBatch) -> Array:
        """Where each `source`, `file` and `row` stands in the rows; -1 where it does not."""
        source, name = (origins[column].dictionary_encode() for column in ("source", "file"))
        sources, names = source.dictionary.to_pylist(), name.dictionary.to_pylist()
        codes = to_numpy(source.indices).astype(np.int64) * len(names) + to_numpy(name.indices)
        pairs, inverse = np.unique(codes, return_inverse=True)
        files = [
            self._numbers.get((sources[pair // len(names)], names[pair % len(names)]), -1) for pair in pairs.tolist()
        ]
        file, row = np.array(files, np.int64)[inverse], to_numpy(origins["row"])
        slots = np.where((row >= 0) & (row < self._sizes[file]), self._firsts[file] + row, -1)
        return np.asarray(self._positions[slots])
