"""Runs a stage's tasks in bundles, with progress: in this process, on a local pool or on a Dask cluster."""

from __future__ import annotations

import operator
import pickle
import shutil
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

import cloudpickle

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.parallel.local_pool import LocalPool, local_cores
from corpus_assets.core.parallel.sidecar import Sidecar

Task = TypeVar("Task")
Result = TypeVar("Result")

BUNDLE_COST = 8_000_000  # about 50 ms of work, a hundred times what it takes to send a bundle
TASK_COST = 50_000  # opening a task's files
INLINE_COST = 24_000_000  # done sooner than a process can start


class Observer(Protocol):
    def begin(self, name: str) -> None:
        """Work on this asset starts."""

    def note(self, text: str) -> None:
        """Something that the user should know, as plain text."""

    def progress(self, label: str, done: int, total: int) -> None: ...


class Pool(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    def submit(self, task: Callable[[], Result]) -> Future[Result]: ...

    def explain(self, error: BaseException) -> CorpusError | None:
        """A message for the user, if this error is the pool's and not the task's."""

    def close(self) -> None: ...


class Workers:
    def __init__(self, setting: int | str, shared: list[Path], observer: Observer) -> None:
        self.scheduler = setting if isinstance(setting, str) and setting != "auto" else None
        self.count = setting if isinstance(setting, int) else local_cores()  # on this machine
        self.sidecar = Sidecar()
        self.staging = shared[0] / ".staging"  # where tasks may keep temporary files
        self.run_scratch = self.staging / uuid.uuid4().hex  # for those that last from one asset to the next
        self._shared = shared  # the folders that every worker must see
        self._observer = observer
        self._pool: Pool | None = None

    def map(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str, costs: Sequence[int]
    ) -> list[Result]:
        """`function` of each task, in order. A cost is about the bytes of text that the task reads.

        Tasks and results are pickled, so they hold paths and compact arrays, never the data itself.
        A cluster runs a task again if its worker dies, so that must do no harm.
        """
        return list(self.in_order(function, tasks, label=label, costs=costs))

    def run(self, tasks: Sequence[Callable[[], Any]], *, label: str, costs: Sequence[int]) -> list[Any]:
        """As `map`, for tasks that each do something else."""
        return self.map(operator.call, tasks, label=label, costs=costs)

    def in_order(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str, costs: Sequence[int]
    ) -> Iterator[Result]:
        """As `map`, but a result is held only until those before it are ready."""
        early: dict[int, Result] = {}
        due = 0
        for number, result in self.each(function, tasks, label=label, costs=costs):
            early[number] = result
            while due in early:
                yield early.pop(due)
                due += 1

    def in_this_process(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str, costs: Sequence[int]
    ) -> Iterator[Result]:
        """As `in_order`, for a function that uses all cores or a GPU by itself."""
        total = sum(costs)
        for task, done in zip(tasks, accumulate(costs, initial=0), strict=False):
            self._observer.progress(label, done, total)
            yield function(task)

    def each(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], *, label: str, costs: Sequence[int]
    ) -> Iterator[tuple[int, Result]]:
        """As `map`, but each result comes as soon as it is ready, with its task's position."""
        bundles = list(_bundle(tasks, costs))
        firsts = list(accumulate((len(bundle) for bundle, _ in bundles), initial=0))
        calls = [partial(_run, function, bundle) for bundle, _ in bundles]
        done, total = 0, sum(cost for _, cost in bundles)
        self._observer.progress(label, done, total)
        inline = not self.scheduler and (self.count == 1 or total <= INLINE_COST)
        with closing(((n, call()) for n, call in enumerate(calls)) if inline else self._on_pool(calls)) as finished:
            for number, result in finished:
                yield from enumerate(result, firsts[number])
                done += bundles[number][1]
                self._observer.progress(label, done, total)

    def _on_pool(self, calls: Sequence[Callable[[], Result]]) -> Generator[tuple[int, Result], None, None]:
        if not calls:
            return
        pool = self._started()
        running: dict[Future[Result], int] = {}
        waiting = iter(enumerate(calls))
        try:
            while True:
                for number, call in islice(waiting, max(0, 2 * pool.slots - len(running))):
                    running[pool.submit(partial(_run_pickled, cloudpickle.dumps(call)))] = number
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        except BaseException as error:
            self.close()  # No task may go on after its stage has failed.
            if explanation := pool.explain(error):
                raise explanation from error
            raise

    def _started(self) -> Pool:
        if self._pool is None and self.scheduler:
            from corpus_assets.core.parallel.cluster import Cluster

            self._pool = Cluster(self.scheduler, self._shared, self._observer.note)
        elif self._pool is None:
            self._pool = LocalPool(self.count)
        return self._pool

    def warm(self) -> None:
        """Start local processes ahead of their first task."""
        if self.count > 1 and not self.scheduler:
            self._started()

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()
        shutil.rmtree(self.run_scratch, ignore_errors=True)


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


def _run_pickled(call: bytes) -> Any:
    """cloudpickle, unlike the pickle that a pool uses, can send lambdas and local functions."""
    return pickle.loads(call)()
