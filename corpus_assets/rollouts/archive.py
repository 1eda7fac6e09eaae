"""Reads `torch.save` archives into NumPy, without torch and without running anything that a file names.

`torch.load(weights_only=True)` is safe too, but unpickles in Python, ten times slower. Here the C unpickler
runs, and every name on the allow-list resolves to a builtin container or to an inert stand-in.
"""

from __future__ import annotations

import io
import math
import pickle
import struct
import zipfile
import zlib
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.rollouts.stand_ins import FUNCTIONS, stand_in_for

Convert = Callable[[Array], Any]
BFLOAT16 = np.dtype(np.float32, metadata={"widened_from": "bfloat16"})  # NumPy has no such type

_END_RECORD, _END_RECORD_BYTES = b"PK\x05\x06", 22
_LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of an entry's name and of its padding
_STORAGES = {
    "BFloat16Storage": "bfloat16",
    "HalfStorage": "float16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
}
# Loaded as plain holders of their attributes.
_MILES_CLASSES = (
    "miles.utils.types.AdapterRef",
    "miles.utils.types.RewardSpec",
    "miles.utils.sampling_mask.RolloutSamplingMask",
)


class NotAllowed(pickle.UnpicklingError):
    """The file names a class or function outside the allow-list. The message is that name."""


def is_complete(path: Path) -> bool:
    """Whether the file ends as an archive does. `torch.save` writes that record last."""
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - _END_RECORD_BYTES))
        return file.read().startswith(_END_RECORD)


def load_archive(path: Path, convert: Convert | None = None) -> Any:
    """The saved object, with a read-only array, or `convert` of it, for each tensor on whatever device."""
    archive = _Archive(path.read_bytes())  # A memory map would crash the process if a resumed run rewrote the file.
    if "byteorder" in archive.entries and bytes(archive.read("byteorder")) != b"little":
        raise ValueError("it was saved on a big-endian machine")
    return _Unpickler(archive, convert).load()


def to_torch(array: Array) -> Any:
    """A tensor of the type that was saved."""
    import torch

    tensor = torch.from_numpy(array.copy())
    return tensor.bfloat16() if array.dtype.metadata else tensor


class _Archive:
    """`ZipFile.read` copies each entry and takes ten times as long over it; a train file has thousands."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        with zipfile.ZipFile(io.BytesIO(data)) as directory:
            self.entries = {entry.filename.partition("/")[2]: entry for entry in directory.infolist()}

    def start(self, name: str) -> int:
        offset = self.entries[name].header_offset
        return offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(self.data, offset))

    def read(self, name: str) -> memoryview:
        entry, start = self.entries[name], self.start(name)
        view = memoryview(self.data)[start : start + entry.file_size]
        # torch can be told to leave the checksums zero.
        if entry.compress_type != zipfile.ZIP_STORED or (entry.CRC and zlib.crc32(view) != entry.CRC):
            raise ValueError(f"its entry {name} fails its checksum")
        return view

    def stream(self, name: str) -> io.BufferedReader:
        """Given `peek`, the unpickler reads ahead; without, it makes a call for every token id."""
        self.read(name)
        raw = io.BytesIO(self.data)
        raw.seek(self.start(name))
        return io.BufferedReader(raw, 1 << 17)


@dataclass(frozen=True, slots=True)
class _Storage:
    values: Array


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: _Archive, convert: Convert | None) -> None:
        super().__init__(archive.stream("data.pkl"), encoding="utf-8")
        self._archive = archive
        self._functions = FUNCTIONS | _FUNCTIONS | {"torch._utils._rebuild_tensor_v2": partial(_tensor, convert)}
        self._storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set attributes of what it is given, so functions and classes are made anew for it."""
        dotted = f"{module}.{name}"
        known = dotted.replace("__builtin__.", "builtins.").replace("numpy.core.", "numpy._core.")
        if known in self._functions:
            return partial(self._functions[known])
        if known in _MILES_CLASSES or known == "numpy.ndarray":
            return type(name, (), {})
        if module == "torch" and (name in _STORAGES or name in _STORAGES.values()):
            return _STORAGES.get(name, name)
        if stand_in := stand_in_for(module.replace("__builtin__", "builtins"), name):
            return stand_in
        raise NotAllowed(dotted)

    def persistent_load(self, saved: Any) -> _Storage:
        _, dtype, key, _device, count = saved
        if key not in self._storages:
            if dtype not in _STORAGES.values():
                raise NotAllowed(f"a tensor of {dtype}")
            data = self._archive.read(f"data/{key}")
            if dtype == "bfloat16":  # A bfloat16 is the upper half of a float32.
                values = (np.frombuffer(data, "<u2", count).astype(np.uint32) << 16).view(BFLOAT16)
            else:
                values = np.frombuffer(data, dtype, count)
            self._storages[key] = _Storage(values)
        return self._storages[key]


def _tensor(
    convert: Convert | None, storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> Any:
    if type(storage) is not _Storage:
        raise ValueError("a tensor has no storage")
    values, size = storage.values, math.prod(shape)
    if len(shape) == 1 and strides == (1,) and 0 <= offset <= offset + size <= len(values):
        # Nearly every tensor is a plain vector, which this reads at a fifth of the cost.
        vector = values[offset : offset + size]
        return convert(vector) if convert else vector
    last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if min((offset, *shape, *strides)) < 0 or (size and last >= len(values)):
        raise ValueError("a tensor lies outside its storage")
    width = values.itemsize
    array = np.ndarray(shape, values.dtype, values, offset * width if size else 0, [step * width for step in strides])
    return convert(array) if convert else array


class _Dtype:
    """NumPy's own `dtype` would let a file declare its bytes to be pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order

    def plain(self) -> np.dtype[Any]:
        dtype = np.dtype(str(self.code))
        if dtype.kind not in "biufcSU":
            raise NotAllowed(f"numpy.dtype({dtype.name!r})")
        return dtype


class _SavedArray(np.ndarray[Any, Any]):
    """A pickle makes an empty array, then fills it in place."""

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, fortran, data = state
        if self.size:
            raise ValueError("an array is filled twice")
        super().__setstate__((1, shape, _Dtype.plain(dtype), fortran, data))


def _latin1(text: str = "", encoding: str = "latin1") -> bytes:
    """How protocol 2 spells bytes. Another codec would be imported by name."""
    if encoding != "latin1":
        raise NotAllowed(f"the codec {encoding}")
    return str.encode(text, "latin1")


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _latin1,
    "builtins.bytes": _latin1,
    "builtins.bytearray": lambda data=b"": bytearray(memoryview(data)),
    "builtins.complex": complex,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "numpy._core.multiarray._reconstruct": lambda *_: _SavedArray((0,), np.int8),
    "numpy._core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, _Dtype.plain(dtype), 1)[0],
    "numpy.dtype": _Dtype,
    "torch.Size": tuple,
    "torch.device": lambda *parts: ":".join(map(str, parts)),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}
