"""What a format's module provides."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE_BYTES = 16_000_000  # one task, and one cache entry
BLOCK_BYTES = 1 << 20  # stays in the processor's cache through every pass over it
MAX_ROW_BYTES = 128_000_000
WHOLE = (0, -1)  # the range of a file that cannot be cut


class File(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def bytes(self) -> int: ...
    def open(self) -> BinaryIO: ...


@dataclass(frozen=True)
class Input:
    file: File
    compression: str | None
    encoding: str

    @property
    def seekable(self) -> bool:
        return self.compression is None and self.encoding == "utf-8"

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The file's bytes, decompressed. Failures to read them, in the block too, name the file."""
        with self.file.open() as raw:
            try:
                with _decompressed(raw, self.compression) as stream:
                    yield stream
            except UnicodeError as error:
                raise CorpusError(
                    f"{self.file.name} is not {self.encoding}: {error}. Set the source's `encoding`."
                ) from error
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, pa.ArrowException) as error:
                raise CorpusError(
                    f"{self.file.name} is cut short, damaged or not what its name says ({error}). "
                    "Copy or download it again, or rename it."
                ) from error

    @contextmanager
    def open_utf8(self) -> Iterator[BinaryIO]:
        with self.open() as stream:
            yield stream if self.encoding == "utf-8" else io.BufferedReader(_AsUtf8(stream, self.encoding))


@dataclass
class Block:
    """Consecutive rows. A column is an Arrow array or a list, with None where a row has no value."""

    size: int
    columns: dict[str, pa.Array | list[Any]]
    lines: Array | None = None  # each row's line in this block, from 0, where the format has lines
    line_count: int = 0
    problems: dict[int, str] = field(default_factory=dict)  # rows that could not be parsed
    repaired: int = 0


class Format(Protocol):
    def column_names(self, source: Input) -> Iterator[list[str]]:
        """The names seen so far, again after each further part of the file. Nothing if it has no rows."""

    def ranges(self, source: Input) -> list[tuple[int, int]]:
        """Parts of about PIECE_BYTES that can be read apart."""

    def read(self, source: Input, start: int, stop: int, names: Sequence[str], *, nested: bool) -> Iterator[Block]:
        """`nested` says that some of these columns may hold lists or objects."""


def _decompressed(raw: BinaryIO, compression: str | None) -> Any:
    if compression == "zstd":  # `zstd --long=31` needs the larger window
        return zstd.open(raw, options={zstd.DecompressionParameter.window_log_max: 31})
    openers: dict[str, Any] = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open}
    return openers[compression](raw) if compression else raw


class _AsUtf8(io.RawIOBase):
    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        chunks = codecs.iterdecode(iter(lambda: stream.read(BLOCK_BYTES), b""), encoding)
        self._chunks = (chunk.encode() for chunk in chunks)
        self._pending = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._pending.readinto(buffer):
            return size
        self._pending = io.BytesIO(next(self._chunks, b""))
        return self._pending.readinto(buffer)
