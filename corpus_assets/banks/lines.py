"""Files of lines, read in chunks so that memory does not grow with them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from corpus_assets.banks.format import BOM, line_count, read_text_lines
from corpus_assets.banks.keys import KEY, joined
from corpus_assets.core.arrays import Array, string_buffers, strings_from, to_arrow
from corpus_assets.core.cache import Cache, cache_key
from corpus_assets.core.errors import InputChanged

if TYPE_CHECKING:  # Workers import this module, and have no use for Pydantic.
    from corpus_assets.core.stage import Job

CHUNK_BYTES = 2 << 20  # The keys of this much of a file are one cache entry.
BATCH_BYTES = 1 << 18  # So much is parsed at once, which keeps its objects in the processor's cache.
KEYS_VERSION = 2  # Raise it when the same lines would give other keys.
ParsedKeys = tuple[int, list[Array]]  # The number of items in some lines, and arrays of their keys.


@dataclass(frozen=True)
class LineRange:
    """Whole lines of a file. It can be sent to workers."""

    path: Path
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def read(self) -> bytes:
        """The last line gets a newline if it has none."""
        with open(self.path, "rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
        return data if data.endswith(b"\n") else data + b"\n"

    def split(self) -> list[bytes]:
        return BytesIO(self.read()).readlines()

    def cut(self, size: int) -> list[LineRange]:
        """Ranges of about this many bytes, each extended to the end of its last line."""
        runs, start = [], self.start
        with open(self.path, "rb") as file:
            while start < self.stop:
                file.seek(start + size)
                runs.append(LineRange(self.path, start, min(self.stop, start + size + len(file.readline()))))
                start = runs[-1].stop
        return runs

    def first_line(self) -> int:
        """Its number in the file, from 1. It reads all that comes before, so it is for messages."""
        return 1 + sum(line_count(chunk.read()) for chunk in chunks_of(self.path, 0, self.start))


def chunks_of(path: Path, start: int = 0, stop: int | None = None) -> list[LineRange]:
    """A file or a range of it, less a byte order mark and, of a whole file, the blank lines at its end."""
    with open(path, "rb") as file:
        if stop is None:
            stop = file.seek(max(0, os.path.getsize(path) - 4096))
            tail = file.read()
            ending, newline, _ = tail[len(tail.rstrip()) :].partition(b"\n")
            stop += len(tail.rstrip()) + len(ending + newline)
        file.seek(start)
        if file.read(len(BOM)) == BOM:
            start += len(BOM)
    return LineRange(path, start, stop).cut(CHUNK_BYTES)


def keys_by_chunk(
    job: Job[Any], what: str, parse: Callable[[LineRange], ParsedKeys], chunks: Sequence[LineRange]
) -> list[ParsedKeys]:
    """Cached by the lines' content, so a merged or grown file is not parsed again where it repeats an earlier one."""
    cache, costs = job.cache(what, []), [2 * chunk.size for chunk in chunks]
    stored = job.workers.each(partial(_store_keys, cache, parse), chunks, label=f"reading {what}", costs=costs)
    # The keys come back through the cache, as a worker's pipe is several times slower.
    found = {number: (key, _stored_keys(cache, key) or parse(chunks[number])) for number, key in stored}
    job.cache(what, [key for key, _ in found.values()])
    return [found[number][1] for number in range(len(chunks))]


def _store_keys(cache: Cache, parse: Callable[[LineRange], ParsedKeys], chunk: LineRange) -> str:
    key = _content_key(chunk)
    if not cache.get(key):
        counts, batches = zip(*map(parse, chunk.cut(BATCH_BYTES)), strict=True)
        if _content_key(chunk) != key:
            raise InputChanged(f"{chunk.path} changed while it was being read. Build again once it is complete.")
        found = [joined(parts) for parts in zip(*batches, strict=True)]
        with cache.create(key) as writer:
            writer.write(joined(found))
            writer.meta = sum(counts), [len(keys) for keys in found]
    return key


def _content_key(chunk: LineRange) -> str:
    return cache_key(KEYS_VERSION, xxhash.xxh3_128_hexdigest(chunk.read()))


def _stored_keys(cache: Cache, key: str) -> ParsedKeys | None:
    if not (entry := cache.get(key)):
        return None
    count, sizes = entry.meta
    return count, np.split(np.frombuffer(entry.payload, KEY).copy(), np.cumsum(sizes[:-1], dtype=int))


def _line_bounds(data: bytes) -> Array:
    return np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)


def without_blank_lines(chunk: LineRange) -> bytes:
    data = chunk.read()
    if np.frombuffer(data, np.uint8)[_line_bounds(data)[:-1]].min() > ord(" "):
        return data
    return b"".join([line for line in chunk.split() if not line.isspace()])


def kept_lines(path: Path, keep: Array) -> Iterator[Array]:
    """The lines of a texts.jsonl where the mask `keep` is true, in blocks."""
    done = 0
    for chunk in chunks_of(path):
        data = chunk.read().replace(b"\r", b"")  # Within a JSON string a carriage return is escaped.
        lines = strings_from(_line_bounds(data), data)
        yield string_buffers(lines.filter(to_arrow(keep[done : done + len(lines)])))[1]
        done += len(lines)


def line_offsets(path: Path) -> Array:
    """Where each line starts, and where the last ends."""
    chunks = chunks_of(path)
    ends = (_line_bounds(chunk.read())[1:] + chunk.start for chunk in chunks)
    return np.concatenate([[chunks[0].start if chunks else 0], *ends])


def texts_between(path: Path, starts: Iterable[int], stops: Iterable[int]) -> list[str]:
    with open(path, "rb", buffering=0) as file:
        lines = (os.pread(file.fileno(), stop - start, start) for start, stop in zip(starts, stops, strict=True))
        return [text for line in lines for text in read_text_lines(line)]


def texts_at(path: Path, rows: Array) -> list[str]:
    """The texts of a few rows, for samples and messages."""
    offsets = line_offsets(path)
    return texts_between(path, offsets[rows], offsets[rows + 1])
