"""Worker processes on this machine."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TypeVar

import psutil

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.process import tune_process

Result = TypeVar("Result")
WORKER_MEMORY = 500_000_000


def local_cores() -> int:
    """The cores that this process may use, within a container's CPU and memory limits."""
    from loky import cpu_count

    memory = psutil.virtual_memory().total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path(limit).read_text()))
    return max(1, min(int(cpu_count()), memory // WORKER_MEMORY - 1))


class LocalPool:
    def __init__(self, count: int, preload: str = "pyarrow.compute", hidden: tuple[str, ...] = ()) -> None:
        """Each process imports `preload` at once, and behaves as if the `hidden` modules were not installed."""
        from loky.backend import get_context

        self.slots = count
        # Unlike `spawn`, loky's start method does not run the caller's script again in each worker.
        self._executor = ProcessPoolExecutor(count, get_context("loky"), _prepare_worker, (os.getpid(), hidden))
        for _ in range(count):
            self._executor.submit(_import, preload)

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        return self._executor.submit(task)

    def explain(self, error: BaseException) -> CorpusError | None:
        if not isinstance(error, BrokenExecutor):
            return None
        return CorpusError(
            "A worker process died, most often for lack of memory. "
            "Build again, with fewer `workers` if it recurs; finished work is kept."
        )

    def close(self) -> None:
        for process in list(self._executor._processes.values()):  # public as `kill_workers` from Python 3.14
            with suppress(psutil.NoSuchProcess):
                if process.is_alive():
                    psutil.Process(process.pid).kill()
        self._executor.shutdown(cancel_futures=True)


def _import(module: str) -> None:
    import_module(module)


def _prepare_worker(parent: int, hidden: tuple[str, ...]) -> None:
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and stops us.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Each worker has one core.
    tune_process()
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
