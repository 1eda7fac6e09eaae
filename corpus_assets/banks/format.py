"""The layout of a feature bank: its one writer and its one reader."""

from __future__ import annotations

import binascii
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from corpus_assets.banks.keys import KEY, joined
from corpus_assets.core.arrays import Array, npy_header
from corpus_assets.core.errors import CorpusError

FEATURES, INDEX, TEXTS = "features.f16.npy", "index.json", "texts.jsonl"
LENGTHS, BANK_MANIFEST = "lengths.i32", "manifest.json"
QUERY_ROWS = "query_rows.u8"  # It exists only where queries have a prompt of their own.
IMPORT_RECORD = "imported.json"  # The folder of an `imported_bank` holds only this.
EPISODE_FILES = ("train.jsonl", "eval.jsonl")
BANK_VERSION = 2
DTYPE = "float16_memmap"
HALF, LENGTH = np.dtype("<f2"), np.dtype("<i4")
SIGN, INFINITY = 0x8000, 0x7C00  # These are bit patterns of float16. Those of a NaN are above INFINITY.
BOM = b"\xef\xbb\xbf"
INDEX_BLOCK_KEYS, INDEX_BLOCK_BYTES = 5000, 1 << 18  # How much of index.json is written, and read, at a time.
# The shape of a batch changes rounding, so two encodings of one text agree only this closely.
LEAST_COSINE = {"float32": 0.9999, "bfloat16": 0.999}


class BankManifest(msgspec.Struct, kw_only=True, omit_defaults=True):
    format_version: int
    train_sha256: str | None  # Both hashes are null in a bank of `sources`.
    eval_sha256: str | None
    model_path: str
    max_key_tokens: int
    hidden_size: int
    text_count: int
    encoded_rows: int
    complete: bool
    dtype: str
    bank: str
    index: str
    texts: str
    # Banks made elsewhere lack the rest.
    encoder_fingerprint: str | None = None
    partial_fingerprint: str | None = None  # A merge has this instead where only some of its banks had one.
    precision: str | None = None
    pooling: str | None = None
    prompts: tuple[str, str] | None = None  # For documents and queries. None if both are the model's default.
    # For each bank that went into a merged one, its bytes of train.jsonl and of eval.jsonl.
    episode_parts: list[tuple[int, int]] | None = None


def complete_manifest(rows: int, **fields: Any) -> dict[str, Any]:
    fields |= {"dtype": DTYPE, "bank": FEATURES, "index": INDEX, "texts": TEXTS}
    manifest = BankManifest(format_version=BANK_VERSION, text_count=rows, encoded_rows=rows, complete=True, **fields)
    return msgspec.to_builtins(manifest)


def read_bank_manifest(file: BinaryIO, place: Path) -> BankManifest:
    try:
        manifest = msgspec.json.decode(file.read().removeprefix(BOM), type=BankManifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorpusError(f"{place} is not a feature bank's manifest: {error}. Mend or restore it.") from error
    if (manifest.format_version, manifest.dtype) != (BANK_VERSION, DTYPE):
        raise CorpusError(
            f"{place} has format_version {manifest.format_version} and dtype {manifest.dtype!r}; "
            f"only {BANK_VERSION} and {DTYPE!r} can be read. Encode its texts again with `feature_bank`."
        )
    if not manifest.complete:
        raise CorpusError(f"{place} says that the bank is not complete. Finish encoding it first.")
    for name in (manifest.bank, manifest.index, manifest.texts):
        if name != os.path.basename(name) or name in ("", ".", ".."):
            raise CorpusError(f"{place} names {name!r}, which is not a file beside it. Give the bare file name.")
    return manifest


def features_header(rows: int, hidden: int) -> bytes:
    return npy_header(HALF, rows, hidden)


def map_features(file: BinaryIO, place: Path) -> np.memmap[Any, Any]:
    npy = np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)  # type: ignore[no-untyped-call, unused-ignore]
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways.
        raise CorpusError(f"{place} is not a .npy file ({error}). Restore it.") from error
    if dtype != HALF or len(shape) != 2 or fortran or min(shape) < 1:
        raise CorpusError(f"{place} holds {dtype} of shape {shape}. A bank is float16, rows × hidden, in C order.")
    size, expected = os.fstat(file.fileno()).st_size, file.tell() + shape[0] * shape[1] * HALF.itemsize
    if size != expected:
        raise CorpusError(f"{place} has {size:,} bytes, but its {shape[0]:,} rows need {expected:,}. Restore it.")
    return np.memmap(file, HALF, "r", file.tell(), shape)


def row_peaks(rows: Array) -> Array:
    """The bits of each row's largest magnitude: far quicker than float16 arithmetic."""
    return (rows.view(np.uint16) & (SIGN - 1)).max(axis=1)


def unusable(rows: Array) -> Array:
    """A mask of the rows that are all zero, or hold an infinity or NaN."""
    bits = rows.view(np.uint16)
    finite = bits.view(np.int16).max(initial=0) < INFINITY and bits.max(initial=0) < SIGN | INFINITY
    # This nearly always holds, and is twice as quick to test as each row's peak.
    if finite and np.all(bits[:, 0] & (SIGN - 1)):
        return np.zeros(len(rows), bool)
    peaks = row_peaks(rows)
    return (peaks == 0) | (peaks >= INFINITY)


def differ(first: Array, second: Array) -> Array:
    """Row by row and bit by bit, so 0 is not -0."""
    word = np.uint64 if first.shape[1] % 4 == 0 else np.uint16
    return (first.view(word) != second.view(word)).any(axis=1)


def cosines(first: Array, second: Array) -> Array:
    """Row by row; 0 where either is unusable."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        return np.nan_to_num((first * second).sum(axis=1) / norms)


def index_blocks(keys: Array) -> Iterator[bytes]:
    """index.json for keys in row order. It is encoded in blocks, as a dict of every key takes 200 bytes a row."""
    yield b"{"
    for start in range(0, len(keys), INDEX_BLOCK_KEYS):
        hex_keys = keys[start : start + INDEX_BLOCK_KEYS].tobytes().hex(" ", KEY.itemsize).split()
        entries = msgspec.json.encode({key: row for row, key in enumerate(hex_keys, start)})[1:-1]
        yield b"," + entries if start else entries
    yield b"}\n"


def read_index(file: BinaryIO, place: Path) -> Array:
    """The keys in row order. No key or number holds a comma, so the object is parsed a block at a time."""
    keys, rows = [], []
    text = file.read(INDEX_BLOCK_BYTES).removeprefix(BOM)
    try:
        while text:
            more = file.read(INDEX_BLOCK_BYTES)
            block, _, rest = text.rpartition(b",") if more else (text, b"", b"")
            block_keys, block_rows = _index_entries(block + b"}" if more else block)
            keys.append(block_keys)
            rows.append(block_rows)
            text = more and b"{" + rest + more
    except (ValueError, OverflowError) as error:
        raise CorpusError(f"{place} is not one JSON object of keys to row numbers: {error}. Restore it.") from error
    found, numbers = joined(keys), np.concatenate([np.empty(0, np.int64), *rows])
    if np.array_equal(numbers, np.arange(len(numbers))):
        return found
    order = np.argsort(numbers)
    if len(wrong := np.flatnonzero(numbers[order] != np.arange(len(numbers)))):
        raise CorpusError(f"{place} does not name each row once: it goes wrong at row {wrong[0]}. Restore it.")
    return found[order]


def _index_entries(text: bytes) -> tuple[Array, Array]:
    entries = msgspec.json.decode(text, type=dict[str, int])
    hex_keys = "".join(entries)
    if set(map(len, entries)) - {2 * KEY.itemsize} or hex_keys != hex_keys.lower():
        raise ValueError("a key is not a SHA-1 in lower-case hex")
    if text.count(b":") > len(entries):
        raise ValueError("a key stands twice, or holds a colon")
    return np.frombuffer(binascii.unhexlify(hex_keys), KEY), np.array(list(entries.values()), np.int64)


def text_lines(texts: Sequence[str]) -> bytes:
    """Lines of texts.jsonl."""
    return msgspec.json.Encoder().encode_lines(texts)


def line_count(lines: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(lines, np.uint8) == ord("\n"))) + (not lines.endswith(b"\n"))


def read_text_lines(lines: bytes) -> list[str]:
    """One text for each line; ValueError where a line is anything else."""
    count = line_count(lines)
    try:
        texts = msgspec.json.Decoder(str).decode_lines(lines)
    except ValueError:  # msgspec refuses half a surrogate pair, which other writers let through.
        texts = [json.loads(line) for line in lines.split(b"\n")[:count]]
        texts = [text for text in texts if isinstance(text, str)]
    if len(texts) != count:
        raise ValueError("a line is not one JSON string")
    return texts
