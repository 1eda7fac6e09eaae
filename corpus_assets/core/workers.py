"""Runs a stage's tasks on one executor, in bundles, with progress."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import TypeVar

import psutil

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.process import tune_process

Task = TypeVar("Task")
Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]  # label, done, total

WORKER_MEMORY = 500_000_000
BUNDLE_COST = 8_000_000  # about 50 ms of work, a hundred times what it takes to send a bundle
TASK_COST = 50_000  # opening a task's files
INLINE_COST = 24_000_000  # done sooner than a process can start


def local_cores() -> int:
    """The cores that this process may use, within a container's CPU and memory limits."""
    from loky import cpu_count

    memory = psutil.virtual_memory().total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path(limit).read_text()))
    return max(1, min(int(cpu_count()), memory // WORKER_MEMORY - 1))


class Workers:
    def __init__(self, setting: int | str, progress: Progress) -> None:
        self.count = setting if isinstance(setting, int) else local_cores()
        self._progress = progress
        self._pool: ProcessPoolExecutor | None = None

    def map(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str, costs: Sequence[int]
    ) -> list[Result]:
        """`function` of each task, in order. A cost is about the bytes of text that the task reads.

        Tasks and results are pickled, so they hold paths and compact arrays, never the data itself.
        """
        bundles = list(_bundle(tasks, costs))
        total = sum(cost for _, cost in bundles)
        results: list[list[Result]] = [[] for _ in bundles]
        done = 0
        self._progress(label, done, total)
        if self.count == 1 or total <= INLINE_COST:
            finished = ((number, _run(function, bundle)) for number, (bundle, _) in enumerate(bundles))
        else:
            finished = self._on_executor(function, [bundle for bundle, _ in bundles])
        for number, result in finished:
            results[number] = result
            done += bundles[number][1]
            self._progress(label, done, total)
        return [result for bundle in results for result in bundle]

    def _on_executor(
        self, function: Callable[[Task], Result], bundles: list[list[Task]]
    ) -> Generator[tuple[int, list[Result]], None, None]:
        running: dict[Future[list[Result]], int] = {}
        waiting = iter(enumerate(bundles))
        try:
            while True:
                for number, bundle in islice(waiting, 2 * self.count - len(running)):
                    running[self._executor().submit(_run, function, bundle)] = number
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        except BaseException as error:
            self.close()  # no task may go on writing after its stage has failed
            if isinstance(error, BrokenExecutor):
                raise CorpusError(
                    "A worker process died, most often for lack of memory. "
                    "Build again, with fewer `workers` if it recurs; finished work is kept."
                ) from error
            raise

    def _executor(self) -> Executor:
        if self._pool is None:
            from loky.backend import get_context

            # Unlike `spawn`, loky's start method does not run the caller's script again in each worker.
            self._pool = ProcessPoolExecutor(self.count, get_context("loky"), _prepare_worker, (os.getpid(),))
        return self._pool

    def warm(self) -> None:
        """Start the processes and have them import what nearly every task needs, without waiting."""
        if self._pool is None and self.count > 1:
            for _ in range(self.count):
                self._executor().submit(_import, "pyarrow.compute")

    def close(self) -> None:
        if pool := self._pool:
            self._pool = None
            for process in list(pool._processes.values()):  # public as `kill_workers` from Python 3.14
                with suppress(psutil.NoSuchProcess):
                    if process.is_alive():
                        psutil.Process(process.pid).kill()
            pool.shutdown(cancel_futures=True)


def _bundle(tasks: Sequence[Task], costs: Sequence[int]) -> Iterator[tuple[list[Task], int]]:
    bundle: list[Task] = []
    total = 0
    for task, cost in zip(tasks, costs, strict=True):
        bundle.append(task)
        total += cost + TASK_COST
        if total >= BUNDLE_COST:
            yield bundle, total
            bundle, total = [], 0
    if bundle:
        yield bundle, total


def _run(function: Callable[[Task], Result], bundle: list[Task]) -> list[Result]:
    return [function(task) for task in bundle]


def _import(module: str) -> None:
    import_module(module)


def _prepare_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and stops us
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a core each
    tune_process()
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
