"""Parquet, cut between row groups, and inside a very large one. Ranges count rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import pyarrow.parquet as pq

from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.base import END, Block, Layout, Range, Wanted
from corpus_assets.sources.formats.columnar import block_of, dotted_names
from corpus_assets.sources.formats.streams import Input

MAX_BLOCK_ROWS = 8192  # for dictionary pages, whose size says little about the text's


def layouts(source: Input) -> Iterator[Layout]:
    with source.open() as stream:
        file = pq.ParquetFile(stream)
        if file.metadata.num_rows:
            yield Layout(list(dotted_names(file.schema_arrow)))


def ranges(source: Input) -> list[Range]:
    with source.open() as stream:
        metadata = pq.ParquetFile(stream).metadata
    cuts, first, size = {0, metadata.num_rows}, 0, 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        size += group.total_byte_size
        if size >= base.PIECE_BYTES:
            parts = base.even_ranges(group.num_rows, base.skipping_pieces(group.total_byte_size))
            cuts.update(first + stop for _, stop in parts)
            size = 0
        first += group.num_rows
    return list(pairwise(sorted(cuts)))


def read(source: Input, start: int, stop: int, wanted: Wanted) -> Iterator[Block]:
    with source.open() as stream:
        file = pq.ParquetFile(stream, buffer_size=base.BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
        names = [name for name in dotted_names(file.schema_arrow) if wanted.returns(name)]
        names += [name for name in file.schema_arrow.names if wanted.counts(name)]
        names = file.schema_arrow.names if wanted.every else names
        position, stop = 0, file.metadata.num_rows if stop == END else stop
        for number, group in enumerate(map(file.metadata.row_group, range(file.num_row_groups))):
            if position + group.num_rows <= start:
                position += group.num_rows
                continue
            rows = min(max(1, group.num_rows * base.BLOCK_BYTES // max(1, group.total_byte_size)), MAX_BLOCK_ROWS)
            for batch in file.iter_batches(rows, [number], names, use_threads=False):
                if position + len(batch) > start:
                    yield block_of(batch[max(0, start - position) : stop - position], wanted)
                position += len(batch)
                if position >= stop:
                    return
        raise EOFError(f"it has {position:,} rows, not the {file.metadata.num_rows:,} that it declares")
