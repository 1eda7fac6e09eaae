"""A process beside the build that runs transformers' tokenizers.

Importing `AutoTokenizer` takes 2.7 s where torch is installed, and 1.2 s where it is not. So this process hides torch,
which the building process may need later, and does its import while the build does other work.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from corpus_assets.core.parallel.local_pool import LocalPool

Result = TypeVar("Result")


class Sidecar:
    def __init__(self) -> None:
        self._pool: LocalPool | None = None
        self._begun: dict[Hashable, Future[Any]] = {}
        self._starting = threading.Lock()

    def warm(self) -> LocalPool | None:
        """Start the process, unless this one has paid for the import already."""
        with self._starting:
            if self._pool is None and "transformers" not in sys.modules:
                self._pool = LocalPool(1, preload="transformers", hidden=("torch",))
        return self._pool

    def begin(self, function: Callable[[Any], object], task: Hashable) -> None:
        """Start work that `run` is going to be asked for."""
        if pool := self.warm():
            self._begun[function, task] = pool.submit(partial(function, task))

    def run(self, function: Callable[[Any], Result], task: Any) -> Result:
        if (pool := self.warm()) is None:
            return function(task)
        begun = self._begun.pop((function, task), None) if isinstance(task, Hashable) else None
        try:
            return (begun or pool.submit(partial(function, task))).result()
        except BaseException as error:
            self.close()
            raise pool.explain(error) or error from error.__cause__

    def close(self) -> None:
        pool, self._pool, self._begun = self._pool, None, {}
        if pool:
            pool.close()
