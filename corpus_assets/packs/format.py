"""The document pack layout: tokens.npy, a folder of starts and lengths for each epoch, and metadata.json."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from corpus_assets.core.arrays import Array, npy_header
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_json
from corpus_assets.packs.pieces import CHUNK, LENGTH_BITS, MOST_TOKENS, SHORTEST, Pieces

TOKENS = "tokens.npy"
METADATA = "metadata.json"
STARTS = "doc_start.npy"
LENGTHS = "doc_len.npy"
WITHHELD = "withheld.npy"  # Only a pack that was made here, from shards with a test split, has it.
IMPORT_RECORD = "imported_pack.json"  # The folder of an `imported_pack` holds only this.
SPLITS = ("train", "validation")

# It takes the path, header, values and stored type.
WriteFile = Callable[[Path, bytes, Iterable[Array], np.dtype[Any]], None]


class PackTokenizer(msgspec.Struct, frozen=True):
    vocab_size: Annotated[int, msgspec.Meta(gt=0)]
    name_or_path: str
    eos_token_id: Annotated[int, msgspec.Meta(ge=0)] | None
    sha256: str | None = None
    # The BOS that opens each document. Another tool may record it without using it, or use it without a record.
    bos_token_id: int | None = None


class Origin(msgspec.Struct, frozen=True):
    """One entry of a merged pack's `sources`. Packs merged by other tools record less."""

    path: str = ""
    tokens: int = 0
    offset: int = 0
    tokens_sha256: str | None = None
    tokenizer_sha256: str | None = None
    sources: list[Origin] = []


class Metadata(msgspec.Struct, frozen=True):
    tokenizer_info: PackTokenizer
    max_seq_len: Annotated[int, msgspec.Meta(ge=SHORTEST, lt=1 << LENGTH_BITS)]
    total_length: int
    layout: Literal["document"] = "document"
    holdout_epoch: Annotated[int, msgspec.Meta(gt=0)] | None = None
    sources: Any = None

    @property
    def origins(self) -> list[Origin]:
        """The packs that were merged into this one. Another tool may use the key for something else."""
        try:
            return msgspec.convert(self.sources, list[Origin])
        except msgspec.ValidationError:
            return []


class ImportRecord(msgspec.Struct):
    path: str  # It is as the recipe gives it.
    holdout_epoch: int | None
    files: dict[str, str]  # The sha256 of each file, by name.


def write_array(write: WriteFile, path: Path, values: Iterable[Array], dtype: np.dtype[Any], count: int) -> None:
    write(path, npy_header(dtype, count), values, dtype)


def write_epochs(write: WriteFile, folder: Path, training: Pieces, holdout: Pieces, epochs: int, seed: int) -> None:
    """The holdout's folder is written even when empty, so that the last folder is never training data."""
    generator = np.random.default_rng(seed)
    for number in range(epochs + 1):
        (folder / f"epoch_{number}").mkdir()
        _write_shuffled(write, folder / f"epoch_{number}", training if number < epochs else holdout, generator)


def _write_shuffled(write: WriteFile, folder: Path, pieces: Pieces, generator: np.random.Generator) -> None:
    order: Array = np.arange(len(pieces), dtype=np.uint32 if len(pieces) < 2**32 else np.int64)
    generator.shuffle(order)  # This gives the order of `generator.permutation(n)` in half the memory.
    for name, values, dtype in ((STARTS, pieces.starts, "<i8"), (LENGTHS, pieces.lengths, "<i4")):
        parts = (values.take(order[first : first + 4 * CHUNK]) for first in range(0, len(order), 4 * CHUNK))
        write_array(write, folder / name, parts, np.dtype(dtype), len(order))


def epoch_numbers(folder: Path) -> list[int]:
    names = [path.name for path in folder.glob("epoch_*") if path.is_dir()]
    if odd := [name for name in names if not re.fullmatch("epoch_(0|[1-9][0-9]*)", name)]:
        raise CorpusError(f"{folder / odd[0]} would be counted as an epoch, but is not `epoch_<number>`. Rename it.")
    return sorted(int(name.removeprefix("epoch_")) for name in names)


def file_names(folder: Path) -> list[str]:
    """The files that make up the pack in this folder. All of them exist."""
    if not folder.is_dir():
        raise CorpusError(f"{folder} is not a folder. Give the folder that holds {TOKENS} and {METADATA}.")
    epochs = sorted({0, *epoch_numbers(folder)})
    names = [TOKENS, METADATA, *(f"epoch_{number}/{name}" for number in epochs for name in (STARTS, LENGTHS))]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise CorpusError(f"{folder} has no {missing[0]}. Give the folder of a whole document pack.")
    return [*names, WITHHELD] if (folder / WITHHELD).is_file() else names


def read_import_record(folder: Path) -> ImportRecord:
    return msgspec.convert(read_json(folder / IMPORT_RECORD), ImportRecord)


class Pack:
    """A pack on disk, ours or another tool's. Its arrays are mapped, never loaded."""

    def __init__(self, folder: Path, holdout_epoch: int | None = None) -> None:
        file_names(folder)
        self.folder = folder
        self.epochs = epoch_numbers(folder)
        self.raw_metadata: dict[str, Any] = _read_metadata(folder / METADATA)
        try:
            self.metadata = msgspec.convert(self.raw_metadata, Metadata)
        except msgspec.ValidationError as error:
            raise CorpusError(f"{folder / METADATA} is not a document pack's: {error}. Mend it.") from error
        self.tokens = _integers(folder / TOKENS)
        if len(self.tokens) >= MOST_TOKENS:
            raise CorpusError(f"{folder / TOKENS} has {MOST_TOKENS:,} tokens or more. Keep it as several packs.")
        self.declared_holdout = holdout_epoch or self.metadata.holdout_epoch
        if self.declared_holdout not in (None, *self.epochs):
            raise CorpusError(
                f"{folder} has no epoch_{self.declared_holdout} to be the holdout; its last is "
                f"epoch_{self.epochs[-1]}. Set `holdout_epoch` to one that exists."
            )

    def epoch(self, number: int) -> Pieces:
        folder = self.folder / f"epoch_{number}"
        starts, lengths = _integers(folder / STARTS), _integers(folder / LENGTHS)
        if len(starts) != len(lengths):
            raise CorpusError(f"{folder} has {len(starts):,} starts and {len(lengths):,} lengths. Restore the pack.")
        return Pieces(starts, lengths)

    def checked_epoch(self, number: int) -> Pieces:
        pieces, longest = self.epoch(number), self.metadata.max_seq_len
        if (index := pieces.first_out_of_range(len(self.tokens), longest)) is not None:
            raise CorpusError(
                f"{self.folder / f'epoch_{number}'}: piece {index:,} is out of range, with the start "
                f"{pieces.starts[index]:,} and the length {pieces.lengths[index]:,}. Pieces have {SHORTEST} to "
                f"{longest:,} tokens and lie inside the {len(self.tokens):,} of {TOKENS}. Restore the pack."
            )
        return pieces

    @cached_property
    def holdout_epoch(self) -> int | None:
        """The declared one; else the last, if it shares no token with epoch_0."""
        if self.declared_holdout or not (last := self.epochs[-1]):
            return self.declared_holdout
        pieces, training = self.epoch(last), self.epoch(0)
        # Usually the last folder is one more training order, which its first pieces show at little cost.
        return None if any(part.overlaps(training).any() for part in (pieces[:CHUNK], pieces[CHUNK:])) else last

    @property
    def training(self) -> Pieces:
        return self.epoch(0)

    @property
    def holdout(self) -> Pieces:
        return self.epoch(self.holdout_epoch) if self.holdout_epoch else Pieces.empty()

    def split(self, name: str) -> Pieces:
        if name not in SPLITS:
            raise CorpusError(f"A document pack has no split {name!r}. Choose train, or validation for the holdout.")
        if name == "train":
            return self.checked_epoch(0)
        return self.checked_epoch(self.holdout_epoch) if self.holdout_epoch else Pieces.empty()

    def piece(self, pieces: Pieces, index: int) -> Array:
        start = int(pieces.starts[index])
        return self.tokens[start : start + int(pieces.lengths[index])]


def _read_metadata(path: Path) -> Any:
    """Python's `json` writes NaN and Infinity, which JSON lacks. They are read as null."""
    try:
        return msgspec.json.decode(msgspec.json.encode(json.loads(path.read_bytes())))
    except (ValueError, RecursionError) as error:
        raise CorpusError(f"{path} is not valid JSON: {error}. Mend or restore the file.") from error


def _integers(path: Path) -> Array:
    try:
        values = np.asarray(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # NumPy's header parser raises the errors of `ast` and `tokenize` too
        raise CorpusError(f"{path} is not a whole .npy file ({error}). Copy it again.") from error
    if values.ndim != 1 or values.dtype.kind not in "iu":
        raise CorpusError(f"{path} holds {values.dtype} of shape {values.shape}. Save it as one row of integers.")
    return values
