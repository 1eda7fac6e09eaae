"""Interpreter and allocator settings for processes that are ours alone: the command line and the workers."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os


def tune_process() -> None:
    """Call it before NumPy and Arrow are imported."""
    # Imports make a million objects that live to the end. Searching them for garbage, as they are made
    # and again at exit, would cost a second.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    # OpenBLAS's idle threads spin, and the workers need those cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # transformers would warn that torch is not installed.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow then gains from the next line too.
    keep_freed_memory()


def keep_freed_memory() -> None:
    """By default each batch's buffers go back to the system and are faulted in anew: a fifth of a build's time."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD
        mallopt(-1, 64 << 20)  # M_TRIM_THRESHOLD


def release_freed_memory() -> None:
    """Give back what many small arrays left in the heap, before large ones are made."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
