"""Runs the encoder over a bank's texts: on this machine's GPUs or cores, or as tasks on a Dask cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from corpus_assets.banks.kept import Journal
from corpus_assets.banks.lines import line_offsets, texts_between
from corpus_assets.banks.model.batching import Batch, equal_length_batches, run_batches
from corpus_assets.banks.model.files import Pin, folder_of
from corpus_assets.banks.model.pipeline import model_errors
from corpus_assets.banks.model.prompts import SPELLED_OUT, Prompted
from corpus_assets.banks.settings import FeatureBank
from corpus_assets.core.arrays import Array, groups
from corpus_assets.core.digests import sha256_of
from corpus_assets.core.errors import require_extra
from corpus_assets.core.parallel.workers import BUNDLE_COST
from corpus_assets.core.stage import Job

if TYPE_CHECKING:
    from corpus_assets.banks.model.encoder import Encoder

WINDOW_TEXTS, TASK_TEXTS = 32_768, 1024  # So many texts are batched by length together, here and in a Dask task.
TOKENIZE_TEXTS, TOKENIZE_BYTES = 512, 8 << 20  # The most that one call of the tokenizer is given.

_loading = threading.Lock()
_loaded: dict[tuple[str, str], Encoder] = {}


@dataclass(frozen=True)
class Model:
    """What to load. It can be sent to workers."""

    pin: Pin
    folder: Path  # Where it is on the machine that runs the build, which has hashed it.
    settings: FeatureBank

    def load(self, *, on_worker: bool) -> Encoder:
        """The last model stays loaded, for the next task or check."""
        require_extra("torch", "Encoding", "torch")
        key = (self.pin.fingerprint(self.settings), self.settings.device)
        with _loading, self.explained():
            from corpus_assets.banks.model.encoder import Encoder

            if key not in _loaded:
                _loaded.clear()
                folder = folder_of(self.pin, self.folder, _hash_all) if on_worker else self.folder
                _loaded[key] = Encoder(folder, self.settings, framed=self.pin.framed)
            return _loaded[key]

    def explained(self) -> AbstractContextManager[None]:
        fix = "Free the device, or try `precision: bfloat16` or a smaller `max_key_tokens`."
        return model_errors(self.settings.model, if_out_of_memory=fix)


def _hash_all(paths: Sequence[Path]) -> list[str]:
    return [sha256_of(path) for path in paths]


@dataclass(frozen=True)
class Window:
    """Some lines of a texts.jsonl. It can be sent to workers."""

    path: Path
    prompt: str
    spelled_out: bool  # Whether each text starts with the prompt already.
    keys: Array
    starts: Array
    stops: Array
    costs: Array  # They are in proportion to the time that each text will take.


@dataclass(frozen=True)
class EncodedBatch:
    keys: Array
    length: int  # All of its texts have this many tokens.
    vectors: Array
    cost: int


def encode(job: Job[FeatureBank], model: Model, texts: Path, prompted: Prompted, rows: Array, kept: Path) -> None:
    """Append these rows of `texts` to journals in `kept`."""
    offsets = line_offsets(texts)
    costs = np.minimum(np.diff(offsets), 5 * job.settings.max_key_tokens) + 10
    # Sorted by size, a window has few distinct lengths and so full batches. The largest texts go first, so that a lack
    # of memory shows at once.
    rows = rows[np.argsort(-costs[rows], kind="stable")]
    label = f"encoding {len(rows):,} texts"
    if job.workers.scheduler:
        windows = _windows(texts, offsets, prompted, rows, costs, TASK_TEXTS)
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

    def report(batch: EncodedBatch) -> None:
        nonlocal done
        done += batch.cost
        job.work["rows_encoded"] += len(batch.keys)
        job.observer.progress(label, done, total)

    # The model is idle until the first window is tokenized, so the first ones are small.
    first_cuts = [WINDOW_TEXTS // 8, WINDOW_TEXTS // 4, WINDOW_TEXTS // 2]
    windows = _windows(texts, offsets, prompted, rows, costs, WINDOW_TEXTS, first_cuts)
    with model.explained():
        _run(encoder, windows, kept, job.workers.count, report)


def _windows(
    texts: Path,
    offsets: Array,
    prompted: Prompted,
    rows: Array,
    costs: Array,
    size: int,
    first_cuts: Sequence[int] = (),
) -> list[Window]:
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
        for part in np.split(rows[members], [*first_cuts, *range(size, len(members), size)])
        if len(part)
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


def _run(
    encoder: Encoder, windows: list[Window], kept: Path, cores: int, report: Callable[[EncodedBatch], None]
) -> None:
    with Journal(kept) as journal:

        def keep(batch: EncodedBatch) -> None:
            journal.append(batch.keys, batch.length, batch.vectors)
            report(batch)

        run_batches(encoder, cores, windows, partial(_batches, encoder), keep)


def _texts_of(window: Window) -> Iterator[list[str]]:
    """As many at a time as are tokenized together."""
    sizes = np.maximum(window.stops - window.starts, TOKENIZE_BYTES // TOKENIZE_TEXTS)
    for _, part in groups(np.cumsum(sizes) // TOKENIZE_BYTES):
        texts = texts_between(window.path, window.starts[part], window.stops[part])
        yield [text.removeprefix(window.prompt.lstrip()) for text in texts] if window.spelled_out else texts


def _batches(encoder: Encoder, window: Window) -> list[Batch[EncodedBatch]]:
    prompt_tokens = encoder.prompt_tokens(window.prompt)
    ids = [each for texts in _texts_of(window) for each in encoder.tokenize(texts, window.prompt)]

    def run(members: Array, stacked: Array, thread: int) -> EncodedBatch:
        vectors = encoder.rows(stacked, prompt_tokens, thread)
        return EncodedBatch(window.keys[members], stacked.shape[1], vectors, int(window.costs[members].sum()))

    batches = equal_length_batches(ids, encoder.batch_tokens)
    return [partial(run, members, np.stack([ids[at] for at in members])) for members in batches]


def encode_singly(job: Job[FeatureBank], model: Model, texts: list[tuple[str, str]]) -> tuple[Array, Array]:
    """The rows and lengths of a few texts, each with its prompt and encoded alone. Nothing is kept."""
    if job.workers.scheduler:
        task = partial(_singly, model, cores=1, on_worker=True)
        return job.workers.map(task, [texts], label="encoding a sample", costs=[1])[0]
    return _singly(model, texts, cores=job.workers.count, on_worker=False)


def _singly(model: Model, texts: list[tuple[str, str]], *, cores: int, on_worker: bool) -> tuple[Array, Array]:
    encoder = model.load(on_worker=on_worker)
    rows: dict[int, Array] = {}

    def run(number: int, thread: int) -> None:
        rows[number] = encoder.rows(ids[number][None], encoder.prompt_tokens(texts[number][1]), thread)

    with model.explained():
        ids, numbers = [encoder.tokenize([text], prompt)[0] for text, prompt in texts], range(len(texts))
        run_batches(encoder, cores, numbers, lambda number: [partial(run, number)])
    return np.concatenate([rows[number] for number in numbers]), np.array([len(each) for each in ids])
