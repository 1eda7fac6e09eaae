"""A file's bytes, decompressed and recoded, with failures that name the file."""

from __future__ import annotations

import bz2
import codecs
import io
import lzma
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import pyarrow as pa
from isal import igzip, isal_zlib

from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.format import Dialect

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_STEP_BYTES = 1 << 20
_DAMAGE: tuple[Any, ...] = (
    UnicodeError,
    EOFError,
    OSError,
    isal_zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    pa.ArrowException,
)


class File(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def bytes(self) -> int: ...
    def open(self) -> BinaryIO: ...
    def require_unchanged(self) -> None: ...


@dataclass(frozen=True)
class Input:
    file: File
    compression: str | None
    encoding: str
    dialect: Dialect | None = None
    separator: str | None = None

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
            except _DAMAGE as error:
                self.file.require_unchanged()
                reason = " ".join(str(error).split())
                raise CorpusError(
                    f"{self.file.name} is cut short, damaged or not what its name says ({reason}). "
                    "Copy or download it again, or rename it."
                ) from error

    @contextmanager
    def open_utf8(self, start: int = 0) -> Iterator[BinaryIO]:
        """The file's text as UTF-8, from this byte of it."""
        with self.open() as stream:
            text = stream if self.encoding == "utf-8" else io.BufferedReader(_AsUtf8(stream, self))
            if self.seekable:
                text.seek(start)
            else:
                while start and (skipped := len(text.read(min(start, _STEP_BYTES)))):
                    start -= skipped
            yield text


def _decompressed(raw: BinaryIO, compression: str | None) -> Any:
    if compression == "zstd":  # `zstd --long=31` needs the larger window
        return zstd.open(raw, options={zstd.DecompressionParameter.window_log_max: 31})
    openers: dict[str, Any] = {"gzip": igzip.open, "bz2": bz2.open, "xz": lzma.open}
    return openers[compression](raw) if compression else raw


class _AsUtf8(io.RawIOBase):
    def __init__(self, stream: BinaryIO, source: Input) -> None:
        self._source = source
        self._chunks = codecs.iterdecode(iter(lambda: stream.read(_STEP_BYTES), b""), source.encoding)
        self._pending = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._pending.readinto(buffer):
            return size
        try:
            self._pending = io.BytesIO(next(self._chunks, "").encode())
        except UnicodeError as error:
            name, encoding = self._source.file.name, self._source.encoding
            raise CorpusError(f"{name} is not {encoding} ({error}). Set the source's `encoding`.") from error
        return self._pending.readinto(buffer)
