"""Arrow IPC. Ranges count record batches in the file format, and bytes in the stream format that `datasets` saves."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa

from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.base import END, Block, Layout, Range, Wanted
from corpus_assets.sources.formats.columnar import block_of, dotted_names
from corpus_assets.sources.formats.streams import Input

_FILE_MAGIC = b"ARROW1"


def layouts(source: Input) -> Iterator[Layout]:
    with source.open() as stream:
        reader = pa.ipc.open_file(stream) if _is_file_format(stream) else pa.ipc.open_stream(stream)
        yield Layout(list(dotted_names(reader.schema)))


def ranges(source: Input) -> list[Range]:
    count = round(source.file.bytes / base.PIECE_BYTES)
    if source.compression or count < 2:
        return [(0, END)]
    with source.open() as stream:
        if _is_file_format(stream):
            batches = pa.ipc.open_file(stream).num_record_batches
            return base.even_ranges(batches, max(1, min(count, batches)))
        sizes, position = [], 0
        for message in pa.ipc.MessageReader.open_stream(stream):
            if message.type == "dictionary":  # Later batches cannot be read without their dictionary.
                return [(0, END)]
            if message.type == "record batch":
                sizes.append(stream.tell() - position)
                position += sizes[-1]
    *first, (last, _) = base.ranges_of_sizes(sizes)
    return [*first, (last, END)]


def read(source: Input, start: int, stop: int, wanted: Wanted) -> Iterator[Block]:
    with source.open() as stream:
        for batch in (_file_batches if _is_file_format(stream) else _stream_batches)(stream, start, stop):
            arrays = block_of(batch, replace(wanted, count_others=False)).columns.values()
            for array in arrays:
                _require_sound(array)
            size = sum(array.nbytes for array in arrays if isinstance(array, pa.Array))
            rows = max(1, len(batch) * base.BLOCK_BYTES // max(1, size))
            for first in range(0, len(batch), rows):
                yield block_of(batch.slice(first, rows), wanted)


def _require_sound(array: pa.Array) -> None:
    """Offsets are used as the file gives them. Invalid UTF-8 is left for later, as the fault of one row."""
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        array = array.view(pa.binary() if pa.types.is_string(array.type) else pa.large_binary())
    array.validate(full=True)


def _is_file_format(stream: BinaryIO) -> bool:
    magic = stream.read(len(_FILE_MAGIC))
    stream.seek(0)
    return magic == _FILE_MAGIC


def _file_batches(stream: BinaryIO, start: int, stop: int) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
    return map(reader.get_batch, range(start, reader.num_record_batches if stop == END else stop))


def _stream_batches(stream: BinaryIO, start: int, stop: int) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
    position = stream.seek(start) if start else stream.tell()
    for batch in reader:
        yield batch
        position = stream.tell()
        if position == stop:
            return
    if stream.tell() == position:  # Arrow takes a stream that stops between two batches for a whole one
        raise EOFError("the end-of-stream mark is missing")
