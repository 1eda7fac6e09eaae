"""File system steps that either happen whole or not at all."""

from __future__ import annotations

import ctypes
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

TEMPORARY_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """A new file that takes `path`'s place if the block ends without an error."""
    if not path.parent.is_dir():  # mkdir would take the folder's lock even where it exists.
        path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        with open(temporary, "wb") as file:
            yield file
        if durable:
            sync(temporary)
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where the system cannot, as on NFS."""
    libc = ctypes.CDLL(None)
    swap, working_directory = 2, -100  # RENAME_EXCHANGE (RENAME_SWAP on macOS), AT_FDCWD
    if sys.platform == "darwin":
        return bool(libc.renamex_np(bytes(first), bytes(second), swap) == 0)
    return hasattr(libc, "renameat2") and (
        libc.renameat2(working_directory, bytes(first), working_directory, bytes(second), swap) == 0
    )
