"""Groups texts into batches and runs them on every GPU or core, while the next texts are being tokenized."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import count, islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from corpus_assets.core.arrays import Array, groups

if TYPE_CHECKING:
    from corpus_assets.banks.model.encoder import Encoder

MAX_CPU_THREADS = 16  # More threads than this would queue for the GIL.
LONG_TEXT_TOKENS = 2048  # One text of this length occupies all cores, and several at once would fill the memory.

Window = TypeVar("Window")
Result = TypeVar("Result")
Batch = Callable[[int], Result]  # It runs the model once, and is given the number of the thread that calls it.


def equal_length_batches(ids: Sequence[Array], batch_tokens: int) -> Iterator[Array]:
    """The positions of each batch's texts, longest first. They need no padding, so none can affect another's result."""
    for length, members in reversed(list(groups(np.array([len(each) for each in ids])))):
        yield from np.array_split(members, math.ceil(len(members) / max(1, batch_tokens // length)))


def padded_batches(ids: Sequence[Array], batch_tokens: int) -> Iterator[Array]:
    """The same for texts of similar length, with their padding counted among the tokens."""
    waiting = np.argsort([-len(each) for each in ids], kind="stable")
    while len(waiting):
        members, waiting = np.split(waiting, [max(1, batch_tokens // len(ids[waiting[0]]))])
        yield members


def run_batches(
    encoder: Encoder,
    cores: int,
    windows: Sequence[Window],
    tokenize: Callable[[Window], list[Batch[Result]]],
    on_result: Callable[[Result], None] = lambda _result: None,
) -> None:
    """`tokenize` makes the batches of a window of texts. Results reach `on_result` in this thread, in any order.

    Each thread runs whole batches. On a CPU the cores then never wait for one another, as they do when torch shares
    out every matrix product.
    """
    threads = encoder.gpu_streams
    if encoder.on_cpu:
        threads = cores // math.ceil(cores / MAX_CPU_THREADS) if encoder.limit <= LONG_TEXT_TOKENS else 1
    own, numbers = threading.local(), count()

    def start() -> None:
        own.number = next(numbers)
        encoder.use_threads(max(1, cores // threads))

    def run(batch: Batch[Result]) -> Result:
        return batch(own.number)

    pool, waiting = ThreadPoolExecutor(threads, initializer=start), _tokenized_ahead(windows, tokenize)
    running: set[Future[Result]] = set()
    try:
        while running := running | {pool.submit(run, batch) for batch in islice(waiting, 2 * threads - len(running))}:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                on_result(future.result())
    finally:
        pool.shutdown(cancel_futures=True)


def _tokenized_ahead(windows: Sequence[Window], tokenize: Callable[[Window], list[Result]]) -> Iterator[Result]:
    """The next window is tokenized in another thread while this one's batches run."""
    with ThreadPoolExecutor(1) as ahead:
        batches = tokenize(windows[0])
        for window in windows[1:]:
            coming = ahead.submit(tokenize, window)
            yield from batches
            batches = coming.result()
    yield from batches
