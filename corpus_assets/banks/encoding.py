"""Runs the encoder over a bank's texts: on this machine's GPUs or cores, or as tasks on a Dask cluster."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from corpus_assets.banks.kept import Journal
from corpus_assets.banks.lines import line_offsets, texts_between
from corpus_assets.banks.model.files import Pin, folder_of
from corpus_assets.banks.model.prompts import SPELLED_OUT, Prompted
from corpus_assets.banks.settings import FeatureBank
from corpus_assets.core.arrays import Array, groups
from corpus_assets.core.digests import sha256_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.parallel.workers import BUNDLE_COST
from corpus_assets.core.stage import Job

if TYPE_CHECKING:
    from corpus_assets.banks.model.encoder import Encoder

WINDOW_TEXTS, TASK_TEXTS = 32_768, 1024  # tokenized together, and then batched by length
TOKENIZE_TEXTS, TOKENIZE_BYTES = 512, 8 << 20
MOST_LANES = 16  # beyond it they would queue for the interpreter
LONG_TEXT_TOKENS = 2048  # one such text fills all cores, and several at once would fill the memory

_loading = threading.Lock()
_loaded: dict[tuple[str, str], Encoder] = {}


@dataclass(frozen=True)
class Model:
    """What to load. It can be sent to workers."""

    pin: Pin
    folder: Path  # on the machine that runs the build, where it has been hashed
    settings: FeatureBank

    def load(self, *, on_worker: bool) -> Encoder:
        """The last model stays loaded, for the next task or check."""
        if not find_spec("torch"):
            raise CorpusError("Encoding needs torch. Install corpus-assets with its `torch` extra.")
        key = (self.pin.fingerprint(self.settings), self.settings.device)
        with _loading, self.explained():
            from corpus_assets.banks.model.encoder import Encoder

            if key not in _loaded:
                _loaded.clear()
                folder = folder_of(self.pin, self.folder, _hash_all) if on_worker else self.folder
                _loaded[key] = Encoder(folder, self.settings, framed=self.pin.framed)
            return _loaded[key]

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except CorpusError:
            raise
        except Exception as error:  # torch and transformers raise every type there is
            if isinstance(error, OSError) and error.errno:
                raise
            reason = str(error).strip().partition("\n")[0]
            fix = "It must be a text model that transformers runs without code of its own."
            if "memory" in f"{type(error).__name__} {reason}".lower():
                fix = "Free the device, or try `precision: bfloat16` or a smaller `max_key_tokens`."
            raise CorpusError(
                f"{self.settings.model} could not be run ({type(error).__name__}: {reason}). {fix}"
            ) from error


def _hash_all(paths: Sequence[Path]) -> list[str]:
    return [sha256_of(path) for path in paths]


@dataclass(frozen=True)
class Window:
    """Some lines of a texts.jsonl. It can be sent to workers."""

    path: Path
    prompt: str
    spelled_out: bool  # each text starts with the prompt already
    keys: Array
    starts: Array
    stops: Array
    costs: Array  # in proportion to the time that each will take


@dataclass(frozen=True)
class Batch:
    keys: Array
    ids: Array  # a line for each text
    unpooled: int  # tokens of the prompt
    cost: int


def encode(job: Job[FeatureBank], model: Model, texts: Path, prompted: Prompted, rows: Array, kept: Path) -> None:
    """Append these rows of `texts` to journals in `kept`."""
    offsets = line_offsets(texts)
    costs = np.minimum(np.diff(offsets), 5 * job.settings.max_key_tokens) + 10
    # By size, so that a window has few lengths and full batches; largest first, so that memory runs out at once.
    rows = rows[np.argsort(-costs[rows], kind="stable")]
    windows = _windows(texts, offsets, prompted, rows, costs, TASK_TEXTS if job.workers.scheduler else WINDOW_TEXTS)
    label = f"encoding {len(rows):,} texts"
    if job.workers.scheduler:
        shares = [BUNDLE_COST + 1000 * int(window.costs.sum()) for window in windows]
        for _, encoded in job.workers.each(partial(_task, model, kept), windows, label=label, costs=shares):
            job.work["rows_encoded"] += encoded
        return
    job.observer.progress("loading the model", 0, 1)
    encoder = model.load(on_worker=False)
    if encoder.limit < job.settings.max_key_tokens:
        job.observer.note(f"{job.settings.model} takes {encoder.limit} tokens at most, so texts are cut there.")
    done, total = 0, int(costs[rows].sum())
    job.observer.progress(label, done, total)

    def report(batch: Batch) -> None:
        nonlocal done
        done += batch.cost
        job.work["rows_encoded"] += len(batch.keys)
        job.observer.progress(label, done, total)

    with model.explained():
        _run(encoder, windows, kept, job.workers.count, report)


def _windows(texts: Path, offsets: Array, prompted: Prompted, rows: Array, costs: Array, size: int) -> list[Window]:
    return [
        Window(
            texts,
            prompted.prompts[role],
            role == SPELLED_OUT,
            prompted.kept_keys[part],
            offsets[part],
            offsets[part + 1],
            costs[part],
        )
        for role, members in groups(prompted.roles[rows])
        for part in np.split(rows[members], range(size, len(members), size))
    ]


def count_cut(job: Job[FeatureBank], model: Model, texts: Path, prompted: Prompted, lengths: Array) -> int:
    """How many texts have more tokens than were encoded. Only those of the greatest length can."""
    offsets = line_offsets(texts)
    windows = _windows(texts, offsets, prompted, np.flatnonzero(lengths == lengths.max()), lengths, TOKENIZE_TEXTS)
    if not job.workers.scheduler:
        return sum(_count_cut(model, window, on_worker=False) for window in windows)
    task, costs = partial(_count_cut, model, on_worker=True), [BUNDLE_COST] * len(windows)
    return sum(job.workers.map(task, windows, label="counting cut texts", costs=costs))


def _count_cut(model: Model, window: Window, *, on_worker: bool) -> int:
    with model.explained():
        encoder = model.load(on_worker=on_worker)
        return sum(encoder.count_cut(texts, window.prompt) for texts in _texts_of(window))


def _task(model: Model, kept: Path, window: Window) -> int:
    with model.explained():
        _run(model.load(on_worker=True), [window], kept, 1, lambda _batch: None)
    return len(window.keys)


class Lanes(ThreadPoolExecutor):
    """Threads that each run whole batches: one for each GPU, or for each core.

    Cores that each have a batch never wait for one another, as they do when torch shares out every product.
    """

    def __init__(self, encoder: Encoder, cores: int) -> None:
        self.count = len(encoder.devices)
        if encoder.on_cpu and encoder.limit <= LONG_TEXT_TOKENS:
            self.count = cores // math.ceil(cores / MOST_LANES)
        self._encoder, self._own, numbers = encoder, threading.local(), count()

        def start() -> None:
            self._own.lane = next(numbers)
            encoder.use_threads(max(1, cores // self.count))

        super().__init__(self.count, initializer=start)

    def rows(self, ids: Array, unpooled: int) -> Future[Array]:
        return self.submit(lambda: self._encoder.rows(ids, unpooled, self._own.lane))

    def __exit__(self, *_: object) -> None:
        self.shutdown(cancel_futures=True)


def _run(encoder: Encoder, windows: list[Window], kept: Path, cores: int, report: Callable[[Batch], None]) -> None:
    running: dict[Future[Array], Batch] = {}
    waiting = _batches_ahead(encoder, windows)
    with Journal(kept) as journal, Lanes(encoder, cores) as lanes:
        while True:
            for batch in islice(waiting, 2 * lanes.count - len(running)):
                running[lanes.rows(batch.ids, batch.unpooled)] = batch
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                batch = running.pop(future)
                journal.append(batch.keys, batch.ids.shape[1], future.result())
                report(batch)


def _batches_ahead(encoder: Encoder, windows: list[Window]) -> Iterator[Batch]:
    """The next window is tokenized while this one runs."""
    with ThreadPoolExecutor(1) as ahead:
        batches = _batches(encoder, windows[0])
        for window in windows[1:]:
            coming = ahead.submit(_batches, encoder, window)
            yield from batches
            batches = coming.result()
    yield from batches


def _texts_of(window: Window) -> Iterator[list[str]]:
    """As many at a time as are tokenized together."""
    sizes = np.maximum(window.stops - window.starts, TOKENIZE_BYTES // TOKENIZE_TEXTS)
    for _, part in groups(np.cumsum(sizes) // TOKENIZE_BYTES):
        texts = texts_between(window.path, window.starts[part], window.stops[part])
        yield [text.removeprefix(window.prompt.lstrip()) for text in texts] if window.spelled_out else texts


def _batches(encoder: Encoder, window: Window) -> list[Batch]:
    """Texts of exactly one length need no padding, so no work is wasted and no neighbour can affect a vector."""
    unpooled = encoder.unpooled_tokens(window.prompt)
    ids = [each for texts in _texts_of(window) for each in encoder.tokenize(texts, window.prompt)]
    batches = []
    for length, members in reversed(list(groups(np.array([len(each) for each in ids])))):
        for part in np.array_split(members, math.ceil(len(members) / max(1, encoder.batch_tokens // length))):
            batches.append(
                Batch(window.keys[part], np.stack([ids[at] for at in part]), unpooled, int(window.costs[part].sum()))
            )
    return batches


def encode_singly(job: Job[FeatureBank], model: Model, texts: list[tuple[str, str]]) -> tuple[Array, Array]:
    """The rows and lengths of a few texts, each with its prompt and encoded alone. Nothing is kept."""
    if job.workers.scheduler:
        task = partial(_singly, model, cores=1, on_worker=True)
        return job.workers.map(task, [texts], label="encoding a sample", costs=[1])[0]
    return _singly(model, texts, cores=job.workers.count, on_worker=False)


def _singly(model: Model, texts: list[tuple[str, str]], *, cores: int, on_worker: bool) -> tuple[Array, Array]:
    encoder = model.load(on_worker=on_worker)
    with model.explained(), Lanes(encoder, cores) as lanes:
        ids = [encoder.tokenize([text], prompt)[0] for text, prompt in texts]
        unpooled = [encoder.unpooled_tokens(prompt) for _, prompt in texts]
        futures = [lanes.rows(each[None], count) for each, count in zip(ids, unpooled, strict=True)]
        return np.concatenate([future.result() for future in futures]), np.array([len(each) for each in ids])
