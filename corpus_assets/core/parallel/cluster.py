"""Workers on a Dask cluster that shares this machine's file system."""

from __future__ import annotations

import logging
import os
import socket
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from corpus_assets import __version__
from corpus_assets.core.errors import CorpusError, InputChanged
from corpus_assets.core.process import keep_freed_memory

Result = TypeVar("Result")
CONNECT_SECONDS = 15


@cache
def versions() -> dict[str, str]:
    """Of all that decides which bytes a task writes."""
    return {"corpus-assets": __version__} | {name: version(name) for name in ("tokenizers", "gigatoken", "pyarrow")}


@dataclass(frozen=True)
class Expectation:
    versions: dict[str, str]
    markers: list[Path]  # made for this run, so a folder of the same name on a worker's own disk does not pass


class Cluster:
    def __init__(self, address: str, shared: list[Path], note: Callable[[str], None]) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise CorpusError(
                f"`workers: {address}` needs Dask. Install corpus-assets with its `dask` extra."
            ) from error
        self._address = address
        # Whatever matters in Dask's log becomes an error of ours.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings(action="ignore"):
                self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CorpusError(
                f"No Dask scheduler answers at {address} ({error}). "
                "Start one with `dask scheduler`, or set `workers: auto`."
            ) from error
        self._executor = self._client.get_executor(pure=False)
        self._expected = Expectation(versions(), [folder / ".staging" / uuid.uuid4().hex for folder in shared])
        try:
            for marker in self._expected.markers:
                marker.mkdir(parents=True)
            if not self._client.nthreads():
                note(f"Waiting for a worker to join {address}.")
            self._require_fit_workers()
        except BaseException:
            self.close()
            raise

    def _require_fit_workers(self) -> None:
        for address, error in self._client.run(_require_fit, self._expected, on_error="return").items():
            if isinstance(error, CorpusError):
                raise error
            if isinstance(error, Exception):
                raise CorpusError(f"Worker {address} cannot run our tasks ({error!r}). Install corpus-assets there.")

    @property
    def slots(self) -> int:
        return max(1, sum(self._client.nthreads().values()))  # It is asked each time, as workers come and go.

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        return self._executor.submit(_run_on_worker, self._expected, task)

    def explain(self, error: BaseException) -> CorpusError | None:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm.core import CommClosedError

        if isinstance(error, KilledWorker):
            return CorpusError(
                f"Worker {error.last_worker.address} and others died on one task, most often for lack of memory. "
                "Give each worker thread 1 GB and build again; finished work is kept."
            )
        if isinstance(error, CancelledError | CommClosedError | ClosedClientError):
            return CorpusError(f"The Dask scheduler at {self._address} was lost. Build again; finished work is kept.")
        return None

    def close(self) -> None:
        self._client.close()  # The scheduler then drops this client's tasks.
        for marker in self._expected.markers:
            with suppress(OSError):
                marker.rmdir()


def _name(worker: Any) -> str:
    return f"Worker {worker.address} ({worker.name}, on {socket.gethostname()})"


def _require_fit(expected: Expectation, dask_worker: Any) -> None:
    worker = _name(dask_worker)
    for name, theirs in versions().items():
        if theirs != expected.versions[name]:
            raise CorpusError(
                f"{worker} has {name} {theirs}, not {expected.versions[name]}. Install the same version there."
            )
    if unseen := [marker.parent.parent for marker in expected.markers if not os.path.exists(marker)]:
        raise CorpusError(
            f"{worker} cannot see {unseen[0]}. Every worker needs the inputs and the output at the same paths."
        )


def _run_on_worker(expected: Expectation, task: Callable[[], Result]) -> Result:
    from distributed import get_worker

    _require_fit(expected, get_worker())  # The worker may have joined since the start.
    keep_freed_memory()  # Dask starts its workers with an allocator that gives back every 64 kB.
    try:
        return task()
    except (InputChanged, FileNotFoundError, PermissionError) as error:
        raise CorpusError(f"{_name(get_worker())} cannot see a file as this machine does: {error}") from error
