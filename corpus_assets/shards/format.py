"""The token shard layout: raw ids cut into files, a document index, and corpus_manifest.json."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, offsets_of, owners, to_arrow, to_numpy
from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.core.manifest import read_json
from corpus_assets.sources.format import ROW_GROUP, SPLITS, SourceFile, origin_columns

if TYPE_CHECKING:  # The loaders import this module, and have no use for workers.
    from corpus_assets.core.tables import Table

CORPUS_MANIFEST = "corpus_manifest.json"
RECORD_AUDIT = "split_record_audit.json"
PERMUTED = {"batch_order": "feistel"}  # in the manifest; shards without it are read in strides


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:05}.bin"


def dtype_name(dtype: np.dtype[Any]) -> str:
    return f"little-endian {dtype.name}"


def dtype_named(name: str) -> np.dtype[Any]:
    return np.dtype(name.removeprefix("little-endian ")).newbyteorder("<")


def documents_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.documents.parquet"


def write_index(path: Path, files: Sequence[SourceFile], documents: Table) -> None:
    """The table has each document's `offset` in the stream, its `tokens`, and its `file` and `row`."""
    schema = pa.schema(
        {"start": pa.int64(), "length": pa.int64(), "source": pa.string(), "file": pa.string(), "row": pa.int64()}
    )
    with pq.ParquetWriter(path, schema, use_dictionary=["source", "file"]) as writer:
        for frame in documents.frames(ROW_GROUP):
            spans = [to_arrow(frame[name].astype(np.int64, copy=False)) for name in ("offset", "tokens")]
            origins = origin_columns(files, frame["file"], frame["row"])
            writer.write_table(pa.table([*spans, *origins.values()], schema), ROW_GROUP)


def read_spans(path: Path) -> tuple[Array, Array]:
    """The `start` and `length` of each document."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        spans, start = np.empty((2, file.metadata.num_rows), np.int64), 0
        for batch in file.iter_batches(ROW_GROUP, columns=["start", "length"]):
            spans[:, start : start + len(batch)] = to_numpy(batch["start"]), to_numpy(batch["length"])
            start += len(batch)
    return spans[0], spans[1]


def origin_batches(path: Path) -> Iterator[pa.RecordBatch]:
    """The `source`, `file` and `row` of each document."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        yield from file.iter_batches(ROW_GROUP, columns=["source", "file", "row"])


def read_document(path: Path, index: int) -> dict[str, Any]:
    with pq.ParquetFile(path) as file:
        if not 0 <= index < file.metadata.num_rows:
            raise RecipeError(f"{path.name} lists {file.metadata.num_rows:,} records, from 0; there is no {index}.")
        firsts = offsets_of([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
        group = int(owners(firsts, np.array(index)))
        return dict(file.read_row_group(group).slice(index - firsts[group], 1).to_pylist()[0])


class Stream:
    """One split's ids, across its files. It holds no open file, so it can be sent to workers."""

    def __init__(self, folder: Path, split: str) -> None:
        if split not in SPLITS:
            raise CorpusError(f"There is no split {split!r}. Choose from: {', '.join(SPLITS)}.")
        self.manifest = read_json(folder / CORPUS_MANIFEST)
        entry = self.manifest["splits"][split]
        self.dtype = dtype_named(self.manifest["dtype"])
        self.real_tokens: int = entry["real_tokens"]
        self.paths = [folder / file["name"] for file in entry["files"]]
        self.offsets = offsets_of([file["bytes"] // self.dtype.itemsize for file in entry["files"]])
        self.documents = documents_path(folder, split)

    def __len__(self) -> int:
        """Padding included."""
        return int(self.offsets[-1])

    def views(self, start: int, stop: int) -> Iterator[Array]:
        """The ids from `start` to `stop`, as one mapped array for each file that they touch."""
        while start < min(stop, len(self)):
            number = int(owners(self.offsets, np.array(start)))
            first, end = int(self.offsets[number]), min(stop, int(self.offsets[number + 1]))
            yield np.asarray(
                np.memmap(self.paths[number], self.dtype, "r", (start - first) * self.dtype.itemsize, end - start)
            )
            start = end

    def read(self, start: int, stop: int) -> Array:
        return np.concatenate([np.empty(0, self.dtype), *self.views(start, stop)])
