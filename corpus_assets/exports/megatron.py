"""Megatron-LM's indexed dataset: a .bin of ids and an .idx, with one sequence for each document."""

from __future__ import annotations

import shlex
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.stage import Job
from corpus_assets.exports.documents import DocumentRange
from corpus_assets.exports.format import ExportManifest
from corpus_assets.exports.layout import ConfigPaths, Layout, raw_values, require_int32, require_same
from corpus_assets.packs.streams import WRITE_ITEMS, FileWriter

MAGIC, VERSION = b"MMIDIDX\0\0", 1
HEADER = struct.Struct("<9sQBQQ")  # magic, version, dtype code, sequences, entries of the document array
UINT16, INT32 = 8, 4  # Megatron has no dtype code for uint32.
DTYPES: dict[int, np.dtype[Any]] = {UINT16: np.dtype("<u2"), INT32: np.dtype("<i4")}
FLAGS = {"train": "--train-data-path", "validation": "--valid-data-path", "test": "--test-data-path"}


def _prefix(manifest: ExportManifest, split: str) -> str:
    return f"{split}-{manifest.version}"


def _index_arrays(split: DocumentRange, width: int) -> Iterator[Array]:
    """What follows the header, as bytes: lengths in tokens, starts in bytes, and each document's first sequence."""
    yield from (spans.lengths.astype("<i4").view(np.uint8) for spans in split.spans())
    yield from ((edges[:-1] * width).view(np.uint8) for edges in split.edges())
    yield from (numbers.view(np.uint8) for numbers in _count_to(len(split.rows) + 1))


def _count_to(stop: int) -> Iterator[Array]:
    return (np.arange(start, min(stop, start + WRITE_ITEMS), dtype="<i8") for start in range(0, stop, WRITE_ITEMS))


def write(job: Job[Any], split: DocumentRange, folder: Path) -> None:
    require_int32(split)
    code = UINT16 if split.manifest.dtype.itemsize == 2 else INT32
    dtype, prefix, count = DTYPES[code], _prefix(split.manifest, split.split), len(split.rows)
    writer = FileWriter(job, split.tokens * dtype.itemsize)
    # Every id is below 2**31, so it has the same bytes in int32 as in the shards' uint32.
    writer.concatenate(folder / f"{prefix}.bin", split.stream(), split.tokens)
    header = HEADER.pack(MAGIC, VERSION, code, count, count + 1)
    writer.write(folder / f"{prefix}.idx", header, _index_arrays(split, dtype.itemsize), np.dtype(np.uint8))


def read_back(_job: Job[Any], split: DocumentRange, folder: Path) -> None:
    prefix = _prefix(split.manifest, split.split)
    index = raw_values(folder / f"{prefix}.idx", np.uint8)
    magic, version, code, count, entries = HEADER.unpack(index[: HEADER.size].tobytes())
    if (magic, version, entries) != (MAGIC, VERSION, count + 1) or code not in DTYPES:
        raise CheckFailed(f"{prefix}.idx does not begin with Megatron's header.")
    lengths, starts, documents = np.split(index[HEADER.size :], [4 * count, 12 * count])
    require_same(f"{prefix}.idx", "length", [lengths.view("<i4")], (spans.lengths for spans in split.spans()))
    byte_starts = (spans.starts * DTYPES[code].itemsize for spans in split.spans())
    require_same(f"{prefix}.idx", "start", [starts.view("<i8")], byte_starts)
    require_same(f"{prefix}.idx", "document", [documents.view("<i8")], _count_to(entries))
    expected = (ids.view(DTYPES[code]) for ids in split.ids())
    require_same(f"{prefix}.bin", "token", [raw_values(folder / f"{prefix}.bin", DTYPES[code])], expected)


def config(manifest: ExportManifest, folders: ConfigPaths) -> list[str]:
    paths = {FLAGS[split]: f"{folders.export}/{_prefix(manifest, split)}" for split in manifest.splits}
    return [
        "# Arguments for Megatron-LM. Leave out --data-path and --split, which would replace these splits.",
        *(f"{flag} {shlex.quote(path)} \\" for flag, path in paths.items()),
        f"--tokenizer-type HuggingFaceTokenizer --tokenizer-model {shlex.quote(folders.tokenizer)} \\",
        f"--seq-length {manifest.sequence_length}" + ("" if "validation" in manifest.splits else " --eval-iters 0"),
    ]


LAYOUT = Layout(write, read_back, config)
