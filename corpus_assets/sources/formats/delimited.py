"""CSV and TSV with a header row, cut between rows that a first pass finds.

A field is either wholly in double quotes or does not start with one. Other parsers guess at anything
else, and silently drop quotes or join rows; here such a line is a bad row.
"""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.format import Dialect
from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.base import END, Block, Layout, Range, Wanted, not_utf8
from corpus_assets.sources.formats.columnar import have_values
from corpus_assets.sources.formats.streams import Input

DELIMITERS = ("\t", ",", ";", "|")
ONE_COLUMN = "\x1f"  # as the delimiter where the header has none, so that commas in the text are text
TITLE_ROWS = 20
ARROW_WORTHY_BYTES = 32_000  # below this, setting up Arrow's parser costs more than it saves
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")
_STRAY_QUOTE = (
    "a field starts with a quote but does not end with one (double the quotes inside a quoted field "
    "or, if this file quotes nothing, set `quoted: false`)"
)
_Places = dict[int, str]  # columns' names, by their place in a row


class _Grammar:
    """Regular expressions for one dialect. None backtracks, so each runs in linear time."""

    def __init__(self, delimiter: str, quoted: bool, spaced: bool) -> None:
        mark = re.escape(delimiter.encode())
        opened = rb'"[^"]*+(?>""[^"]*+)*+'
        plain = rb"[^%b\r\n]*+" % mark
        mark += b" ?+" if spaced else b""
        field = rb'(?>%b"|(?!")%b)' % (opened, plain) if quoted else plain
        row = rb"%b(?>%b%b)*+(?>\r\n?|\n)" % (field, mark, field)
        self.row = re.compile(row)
        self.rows = re.compile(rb"(?>%b)*" % row)
        self.unfinished = re.compile(rb"(?>%b%b)*(?:%b|%b)\Z" % (field, mark, field, opened if quoted else plain))
        self._field = re.compile(rb"(%b)(?:%b|\r\n?|\n)" % (field, mark))
        self._quoted = quoted

    def split(self, data: bytes) -> Iterator[tuple[int, list[bytes] | None]]:
        """Where each row of a chunk ends, and its fields; None for a line that is no row."""
        position = 0
        while match := self.row.match(data, position) or _LINE.match(data, position):
            position = match.end()
            yield position, list(map(self._value, self._field.findall(match[0]))) if match.re is self.row else None

    def _value(self, field: bytes) -> bytes:
        return field[1:-1].replace(b'""', b'"') if self._quoted and field.startswith(b'"') else field


_grammar = cache(_Grammar)


def layouts(source: Input) -> Iterator[Layout]:
    """The first row as the header and, if it may be a title (it has one cell), the first wider one."""
    wanted = source.dialect or Dialect()
    with source.open_utf8() as stream:
        head = stream.read(base.BLOCK_BYTES)
    head += b"\n" if len(head) < base.BLOCK_BYTES else b""
    skipped = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    delimiters = [wanted.delimiter] if wanted.delimiter else DELIMITERS
    if excel_hint := re.compile(rb"sep=([ -~\t])\r?\n").match(head, skipped):
        skipped, delimiters = excel_hint.end(), [excel_hint[1].decode()]
    titled = False
    for _ in range(TITLE_ROWS):
        rows = {
            mark: row
            for mark in delimiters
            for row in islice(_grammar(mark, wanted.quoted, False).split(head[skipped:]), 1)
        }
        if not rows:
            break
        delimiter = max(rows, key=lambda mark: len(rows[mark][1] or ()))
        size, fields = rows[delimiter]
        names = _header(source, fields)
        filled = sum(bool(name.strip()) for name in names)
        skipped += size
        if filled > titled:
            spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
            delimiter = delimiter if len(names) > 1 else ONE_COLUMN
            yield Layout(names, Dialect(delimiter, wanted.quoted, names, skipped, spaced))
            titled = True
        if filled > 1:
            break
    if not titled and head[skipped:].strip():
        raise CorpusError(f"{source.file.name} does not start with a header row. Add one that names the columns.")


def _header(source: Input, fields: list[bytes] | None) -> list[str]:
    try:
        names = [field.decode() for field in fields or ()]
    except UnicodeDecodeError as error:
        raise CorpusError(f"{source.file.name}, in its header: {not_utf8(error)}.") from None
    if any("\0" in name for name in names):
        raise CorpusError(f"{source.file.name} has zero bytes in its header. If it is UTF-16, set `encoding`.")
    return names


def ranges(source: Input) -> list[Range]:
    if not source.seekable or source.file.bytes < 1.5 * base.PIECE_BYTES:
        return [(0, END)]
    *first, (last, _) = base.ranges_of_sizes(len(data) for data, _ in _chunks(source, 0, END))
    return [*first, (last, END)]


def read(source: Input, start: int, stop: int, wanted: Wanted) -> Iterator[Block]:
    dialect = source.dialect or Dialect()
    returned = {place: name for place, name in enumerate(dialect.header) if wanted.returns(name)}
    counted = {
        place: name.strip() or f"column {place + 1}" for place, name in enumerate(dialect.header) if wanted.counts(name)
    }
    for number, (data, well_formed) in enumerate(_chunks(source, start, stop)):
        if start == number == 0:
            yield Block(0, {}, line_count=_count_lines(data))
            continue
        fast = well_formed and len(data) >= ARROW_WORTHY_BYTES
        block = _parse_with_arrow(data, dialect, returned, counted) if fast else None
        yield block or _parse_rows(data, dialect, returned, counted)


def _chunks(source: Input, start: int, stop: int) -> Iterator[tuple[bytes, bool]]:
    """The header, if the range has it; then whole rows, and whether all their quotes are in order."""
    dialect = source.dialect or Dialect()
    grammar = _grammar(dialect.delimiter, dialect.quoted, dialect.spaced)
    with source.open_utf8(start) as stream:
        position, data = start or dialect.header_bytes, b""
        if not start:
            yield stream.read(dialect.header_bytes), True
        while True:
            # The size doubles, so that a long row is searched only a few times.
            wanted = max(base.BLOCK_BYTES, len(data))
            more = stream.read(wanted if stop == END else min(wanted, stop - position - len(data)))
            data += more or (b"" if data[-1:] in b"\r\n" else b"\n")
            end, well_formed = _end_of_rows(grammar, data, final=not more)
            if end:
                yield data[:end], well_formed
            position, data = position + end, data[end:]
            base.require_row_within_limit(source, len(data), position)
            if not more:
                return


def _end_of_rows(grammar: _Grammar, data: bytes, *, final: bool) -> tuple[int, bool]:
    # The line feed after a carriage return may be in the next block.
    limit = len(data) - (data.endswith(b"\r") and not final)
    end, well_formed = 0, True
    while rows := grammar.rows.match(data, end, limit):
        end = rows.end()
        line = _LINE.match(data, end, limit)
        if not line or (not final and grammar.unfinished.match(data, end, limit)):
            break
        end, well_formed = line.end(), False
    return end, well_formed


def _parse_with_arrow(data: bytes, dialect: Dialect, returned: _Places, counted: _Places) -> Block | None:
    """Many times faster than parsing row by row, but only if no row is bad; else None."""
    if dialect.spaced or data.startswith(codecs.BOM_UTF8):  # Arrow would keep the one and drop the other
        return None
    types = {str(place): pa.large_string() for place in returned} | {str(place): pa.large_binary() for place in counted}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(len(dialect.header))))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=dialect.quoted and '"', newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
        )
    except pa.ArrowInvalid:
        return None
    columns = {name: table[str(place)].combine_chunks() for place, name in returned.items()}
    block = Block(len(table), columns, line_count=_count_lines(data))
    for place, name in counted.items():
        block.others[name] += int(np.count_nonzero(have_values(table[str(place)].combine_chunks())))
    return block


def _parse_rows(data: bytes, dialect: Dialect, returned: _Places, counted: _Places) -> Block:
    width, empty = len(dialect.header), [text.encode() for text in base.EMPTY_TEXTS]
    rows: list[Sequence[str | None]] = []
    others: Counter[str] = Counter()
    lines, problems = [], {}
    line = start = 0
    for stop, fields in _grammar(dialect.delimiter, dialect.quoted, dialect.spaced).split(data):
        text, start = data[start:stop], stop
        if text.strip(b"\r\n") and not (fields and len(fields) < width and not b"".join(fields).strip()):
            try:
                rows.append(_values(fields, width, list(returned)))
                others.update(name for place, name in counted.items() if fields and fields[place] not in empty)
            except ValueError as error:
                problems[len(rows)] = not_utf8(error) if isinstance(error, UnicodeDecodeError) else str(error)
                rows.append([None] * len(returned))
            lines.append(line)
        line += _count_lines(text)
    columns = {name: [row[number] for row in rows] for number, name in enumerate(returned.values())}
    return Block(len(rows), dict(columns), np.array(lines, np.int64), line, problems, others=others)


def _values(fields: list[bytes] | None, width: int, wanted: list[int]) -> list[str]:
    if fields is None:
        raise ValueError(_STRAY_QUOTE)
    if len(fields) < width or any(field.strip() for field in fields[width:]):
        raise ValueError(
            f"the row has {len(fields)} fields and the header {width} "
            "(put text that holds the delimiter or a line break in double quotes)"
        )
    return [fields[number].decode() for number in wanted]


def _count_lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")
