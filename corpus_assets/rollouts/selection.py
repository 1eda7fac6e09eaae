"""Rollout tables as a source of an `sft_pack`: which samples to train on, and their own tokens and loss masks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from corpus_assets.core.arrays import Array, groups, offsets_of, scrambled, to_numpy
from corpus_assets.core.cache import Cache, cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Table
from corpus_assets.rollouts.format import read_dump, read_numbers, read_table
from corpus_assets.rollouts.loading import load_samples
from corpus_assets.rollouts.samples import Sample, ids_of, whole_mask
from corpus_assets.rollouts.vocabulary import Decoder, require_same_tokenizer
from corpus_assets.rows.results import ItemFile, ItemFiles
from corpus_assets.sources.files.handles import Handle, handles_for
from corpus_assets.sources.format import ROW, TRAIN, VALIDATION, Columns, Content, SourceFile
from corpus_assets.sources.row_set import RowSet
from corpus_assets.sources.splits import assign_splits
from corpus_assets.tokenizer.format import TOKENIZER_JSON, TokenizerInfo

Pack = Callable[[Array, Array], Array]  # a sample's ids (uint32) and mask (bool) to an item for each token
VERSION = 1
FORMAT = "rollouts"
DECODING_SLOWNESS = 5


def is_rollout(file: SourceFile) -> bool:
    return file.content.format == FORMAT


def rewards_of(tables: Asset) -> Array:
    """Each sample's raw reward where the train side has one, else the rollout's own, else NaN."""
    samples = read_numbers(tables.folder, "samples", "reward", "raw_reward")
    return np.where(np.isnan(samples["raw_reward"]), samples["reward"], samples["raw_reward"])


def require_run_tokenizer(job: Job[Any], tables: Asset, tokenizer: TokenizerInfo) -> None:
    for saved in handles_for(job, read_dump(tables.folder).tokenizer).values():
        if Path(saved.name).name == TOKENIZER_JSON:
            require_same_tokenizer(tokenizer, Path(saved.path), saved.name)


def rollout_rows(job: Job[Any], asset: Asset, min_reward: float = -np.inf) -> tuple[RowSet, dict[str, Array]]:
    """Every sample of the rollout tables, and by reason the positions of those not to train on.

    Such a sample has a text hash of its own, so it displaces no other. If it is held out, as every sample of an eval
    step is, it still bars its prompt from training.
    """
    name, dump = asset.name, read_dump(asset.folder)
    samples = read_numbers(asset.folder, "samples", "evaluation", "total_length")
    evidence = read_table(asset.folder, "evidence", "unfit", "text_hash", "text_hash_low", "key_hash", "key_bucket")
    counts = [file.samples for file in dump.files]
    table = np.zeros(sum(counts), list(ROW.items()))
    table["file"] = np.repeat(np.arange(len(counts)), counts)
    table["row"] = np.arange(len(table)) - offsets_of(counts)[table["file"]]
    table["bytes"], table["key_hash"] = 4 * samples["total_length"], to_numpy(evidence["key_hash"])
    table["split"] = assign_splits(table["key_hash"], to_numpy(evidence["key_bucket"]), dump.validation, dump.test)
    table["split"][samples["evaluation"] & (table["split"] == TRAIN)] = VALIDATION

    fit = to_numpy(evidence["unfit"].is_null())
    for field in ("text_hash", "text_hash_low"):
        table[field][fit] = to_numpy(evidence[field].drop_null())
    unfit = evidence["unfit"].drop_null().combine_chunks().dictionary_encode()
    reasons, positions = unfit.dictionary.to_pylist(), np.flatnonzero(~fit)
    dropped = {reasons[code]: positions[members] for code, members in groups(to_numpy(unfit.indices))}
    reward = rewards_of(asset)
    dropped["no_reward"] = np.flatnonzero(fit & np.isnan(reward))
    with np.errstate(over="ignore"):
        rounded = np.float32(min_reward)  # A train side that keeps rewards in float32 makes 0.7 into 0.69999999.
    dropped["low_reward"] = np.flatnonzero(fit & (reward < min_reward) & (reward != rounded))
    for positions in dropped.values():
        table["text_hash"][positions] = scrambled(positions, xxhash.xxh32_intdigest(name.encode()))

    columns = Columns(messages="samples")
    files = [
        SourceFile(name, file.name, file.bytes, Content(file.sha256, FORMAT, None, "", columns), [(0, n, n)], True, 0)
        for file, n in zip(dump.files, counts, strict=True)
    ]
    return RowSet.of(files, Table.of(job.workers, Frame({name: table[name].copy() for name in ROW}))), dropped


@dataclass(frozen=True)
class _Task:
    key: str
    handle: Handle
    rows: Array
    decode: bool


def read_rollouts(
    job: Job[Any], rows: RowSet, samples: Frame, tokenizer: TokenizerInfo, pack: Pack, dtype: np.dtype[Any]
) -> tuple[Frame, ItemFiles]:
    """The samples with their records, each of which is `pack` of the whole sequence and its loss mask.

    Refuses a tokenizer that lacks an id or, where the dump has none of its own, does not decode a response.
    """
    by_file = _by_file(job, rows, samples)
    dumps = {source: read_dump(job.input(source).folder) for source in {file.source for file, *_ in by_file}}
    tasks = []
    for file, handle, wanted, _ in by_file:
        decode = not dumps[file.source].tokenizer
        how = (VERSION, tokenizer.sha256, decode, pack.__qualname__, str(dtype))
        tasks.append(_Task(cache_key(file.content.sha256, wanted.tobytes(), how), handle, wanted, decode))
    cache = job.cache("rollout_tokens", [task.key for task in tasks])
    costs = [
        task.handle.bytes // 30 if cache.path(task.key).exists() else task.handle.bytes * DECODING_SLOWNESS**task.decode
        for task in tasks
    ]
    copy = partial(_copy_samples, cache, tokenizer, pack, dtype)
    found = job.workers.map(copy, tasks, label="reading rollouts", costs=costs)
    chunks, starts, sizes = (np.zeros(len(samples), kind) for kind in (np.int32, np.int64, np.uint32))
    for chunk, ((*_, slots), (lengths, _)) in enumerate(zip(by_file, found, strict=True)):
        chunks[slots], starts[slots], sizes[slots] = chunk, offsets_of(lengths)[:-1], lengths
    files = [ItemFile(str(cache.path(task.key)), checksum) for task, (_, checksum) in zip(tasks, found, strict=True)]
    unflagged = {"flags": np.zeros(len(samples), np.uint16), "message": pa.nulls(len(samples), pa.string())}
    return samples | unflagged | {"chunk": chunks, "start": starts, "length": sizes}, ItemFiles(files, dtype)


def reread_rollouts(job: Job[Any], rows: RowSet, samples: Frame) -> list[tuple[Array, Array]]:
    """The ids and loss mask of a few samples, straight from the dump."""
    found: dict[int, tuple[Array, Array]] = {}
    for _, handle, wanted, slots in _by_file(job, rows, samples):
        found |= {slot: (ids, mask) for slot, (_, ids, mask) in zip(slots, _sequences(handle, wanted), strict=True)}
    return [found[slot] for slot in range(len(samples))]


def _by_file(job: Job[Any], rows: RowSet, samples: Frame) -> list[tuple[SourceFile, Handle, Array, Array]]:
    """Each file with its verified handle, the rows wanted of it, and where those stand among the samples."""
    files = [(rows.files[number], slots) for number, slots in groups(samples["file"])]
    handles = handles_for(job, {file.name: file.content.sha256 for file, _ in files})
    return [(file, handles[file.name], samples["row"][slots], slots) for file, slots in files]


def _sequences(handle: Handle, rows: Array) -> Iterator[tuple[Sample, Array, Array]]:
    path = Path(handle.path)
    try:
        samples = load_samples(path, int(path.stem.removeprefix("eval_")))
    finally:  # A file that changed meanwhile explains any other error.
        handle.require_unchanged()
    for row in rows.tolist():
        yield samples[row], ids_of(samples[row]), np.asarray(whole_mask(samples[row]))


def _copy_samples(
    cache: Cache, tokenizer: TokenizerInfo, pack: Pack, dtype: np.dtype[Any], task: _Task
) -> tuple[list[int], int]:
    """Put the samples in the cache. Returns their lengths, and the entry's checksum."""
    if cached := cache.get(task.key):
        return cached.meta, cached.checksum
    decoder = Decoder(tokenizer) if task.decode else None
    lengths = []
    with cache.create(task.key) as entry:
        for row, (sample, ids, mask) in zip(task.rows, _sequences(task.handle, task.rows), strict=True):
            place = f"{task.handle.name} row {row}"
            if len(foreign := ids[(ids < 0) | (ids >= tokenizer.vocab_size)]):
                raise CorpusError(
                    f"{place} has the token id {foreign[0]}, but the tokenizer {tokenizer.folder.name} has "
                    f"{tokenizer.vocab_size:,} ids. Use the run's own tokenizer."
                )
            if decoder:
                decoder.require_decodes(sample, ids, place)
            entry.write(pack(ids.astype(np.uint32), mask).astype(dtype, copy=False))
            lengths.append(len(ids))
        entry.meta = lengths
    return lengths, entry.checksum
