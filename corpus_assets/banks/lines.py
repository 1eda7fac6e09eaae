"""Files of lines, read in pieces so that memory does not grow with them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import compress
from pathlib import Path

import numpy as np

from corpus_assets.banks.format import BOM, line_count, read_text_lines
from corpus_assets.core.arrays import Array

PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Lines:
    """Whole lines of a file. It can be sent to workers."""

    path: Path
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def read(self) -> bytes:
        """With the last line ended, too."""
        with open(self.path, "rb") as file:
            file.seek(self.start)
            data = file.read(self.stop - self.start)
        return data if data.endswith(b"\n") else data + b"\n"

    def split(self) -> list[bytes]:
        return BytesIO(self.read()).readlines()

    def first_line(self) -> int:
        """Its number in the file, from 1. It reads all that comes before, so it is for messages."""
        return 1 + sum(line_count(piece.read()) for piece in pieces_of(self.path, 0, self.start))


def pieces_of(path: Path, start: int = 0, stop: int | None = None) -> list[Lines]:
    """A file or a range of it, less a byte order mark and, of a whole file, the blank lines at its end."""
    pieces = []
    with open(path, "rb") as file:
        if stop is None:
            stop = file.seek(max(0, os.path.getsize(path) - 4096))
            tail = file.read()
            ending, newline, _ = tail[len(tail.rstrip()) :].partition(b"\n")
            stop += len(tail.rstrip()) + len(ending + newline)
        file.seek(start)
        start += len(BOM) * (file.read(len(BOM)) == BOM)
        while start < stop:
            file.seek(start + PIECE_BYTES)
            pieces.append(Lines(path, start, min(stop, start + PIECE_BYTES + len(file.readline()))))
            start = pieces[-1].stop
    return pieces


def kept_lines(path: Path, keep: Array) -> Iterator[bytes]:
    """The lines of a texts.jsonl where the mask `keep` is true, in blocks."""
    done = 0
    for piece in pieces_of(path):
        lines = piece.split()
        block = b"".join(compress(lines, keep[done : done + len(lines)].tolist()))
        yield block.replace(b"\r", b"") if b"\r" in block else block  # within a JSON string it is escaped
        done += len(lines)


def line_offsets(path: Path) -> Array:
    """Where each line starts, and where the last ends."""
    pieces = pieces_of(path)
    ends = (np.flatnonzero(np.frombuffer(piece.read(), np.uint8) == 10) + piece.start + 1 for piece in pieces)
    return np.concatenate([[pieces[0].start if pieces else 0], *ends])


def texts_between(path: Path, starts: Iterable[int], stops: Iterable[int]) -> list[str]:
    with open(path, "rb", buffering=0) as file:
        lines = (os.pread(file.fileno(), stop - start, start) for start, stop in zip(starts, stops, strict=True))
        return [text for line in lines for text in read_text_lines(line)]


def texts_at(path: Path, rows: Array) -> list[str]:
    """The texts of a few rows, for samples and messages."""
    offsets = line_offsets(path)
    return texts_between(path, offsets[rows], offsets[rows + 1])
