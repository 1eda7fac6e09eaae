"""Parquet, cut by row group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow.parquet as pq

from corpus_assets.sources.formats.base import BLOCK_BYTES, PIECE_BYTES, Block, Input


def column_names(source: Input) -> Iterator[list[str]]:
    with source.open() as stream:
        file = pq.ParquetFile(stream)
        if file.metadata.num_rows:
            yield file.schema_arrow.names


def ranges(source: Input) -> list[tuple[int, int]]:
    with source.open() as stream:
        metadata = pq.ParquetFile(stream).metadata
    cuts, start, size = [], 0, 0
    for group in range(metadata.num_row_groups):
        size += metadata.row_group(group).total_byte_size
        if size >= PIECE_BYTES or group + 1 == metadata.num_row_groups:
            cuts.append((start, group + 1))
            start, size = group + 1, 0
    return cuts


def read(source: Input, start: int, stop: int, names: Sequence[str], *, nested: bool) -> Iterator[Block]:
    with source.open() as stream:
        file = pq.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
        for group in range(start, stop):
            metadata = file.metadata.row_group(group)
            # The cap is for dictionary pages, whose size says little about the text's.
            rows = min(max(1, metadata.num_rows * BLOCK_BYTES // max(1, metadata.total_byte_size)), 8192)
            for batch in file.iter_batches(rows, [group], list(names), use_threads=False):
                yield Block(len(batch), {name: batch[name] for name in names})
