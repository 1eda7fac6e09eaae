"""The rollout_tables stage: joins each finished step once, and gathers the steps into tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from corpus_assets.core.cache import Cache, cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.rollouts.evidence import evidence_rows
from corpus_assets.rollouts.format import TABLES, Dump, RolloutFile, batch_of, write_dump, write_table
from corpus_assets.rollouts.join import join_step
from corpus_assets.rollouts.layout import ROLLOUT_DIR, TRAIN_DIR, StepFiles, finished_steps, steps_among
from corpus_assets.rollouts.loading import well_formed
from corpus_assets.rollouts.plots import preview
from corpus_assets.rollouts.settings import RolloutTables
from corpus_assets.rollouts.tables import group_rows, step_row, summary_rows
from corpus_assets.rollouts.tokens import show
from corpus_assets.sources.files.handles import Handle, handles_for
from corpus_assets.sources.ledger import write_nothing_dropped

VERSION = 1
TOKENIZER_FILES = ("tokenizer/tokenizer.json", "tokenizer/tokenizer_config.json")


@dataclass(frozen=True)
class _Task:
    key: str
    files: StepFiles
    handles: list[Handle]  # of `files.names`


def finished_files(job: Job[RolloutTables]) -> list[str]:
    """What a build would read now, by name below the dump folder."""
    folder = job.recipe.resolve(job.settings.path)
    if not folder.is_dir():
        raise CorpusError(f"`path: {job.settings.path}` is no folder. Paths are relative to the recipe file.")
    if folder.name in (ROLLOUT_DIR, TRAIN_DIR) and not (folder / ROLLOUT_DIR).exists():
        raise CorpusError(f"`path: {job.settings.path}` is a part of a dump. Name the folder above it.")
    published = job.store.published(job.name)
    # A copy or a checkout makes every file young again, which must not hide the steps that were taken.
    taken = steps_among([*job.external_inputs, *(published.manifest.fingerprint.external_inputs if published else ())])
    steps = finished_steps(folder, {files.step for files in taken})
    tokenizer = [name for name in TOKENIZER_FILES if (folder / name).is_file()]
    return [name for files in steps for name in files.names] + (tokenizer if TOKENIZER_FILES[0] in tokenizer else [])


def file_hashes(job: Job[RolloutTables]) -> dict[str, str]:
    job.reject_output_paths("path")
    folder, names = job.recipe.resolve(job.settings.path), finished_files(job)
    return dict(zip(names, job.digests.of_all([folder / name for name in names]), strict=True))


def build(job: Job[RolloutTables], folder: Path) -> Stats:
    spelled = {name: (Path(job.settings.path) / name).as_posix() for name in job.external_inputs}
    handles = handles_for(job, {spelled[name]: sha256 for name, sha256 in job.external_inputs.items()})
    tasks = [
        _Task(
            cache_key(VERSION, [(name, job.external_inputs[name]) for name in files.names]),
            files,
            [handles[spelled[name]] for name in files.names],
        )
        for files in steps_among(job.external_inputs)
    ]
    cache = job.cache("rollouts", [task.key for task in tasks])
    costs = [0 if cache.path(task.key).exists() else sum(file.bytes for file in task.handles) for task in tasks]
    join = partial(_tabulate, cache, job.recipe.resolve(job.settings.path))
    counts = job.workers.map(join, tasks, label="joining steps", costs=costs)
    job.work["steps_joined"] += sum(joined for _, _, joined in counts)
    for name in TABLES:
        write_table(folder, name, _cached_batches(cache, tasks, name))
    files = [
        RolloutFile(task.handles[0].name, job.external_inputs[task.files.step.file], task.handles[0].bytes, samples)
        for task, (samples, _, _) in zip(tasks, counts, strict=True)
    ]
    tokenizer = {spelled[name]: job.external_inputs[name] for name in TOKENIZER_FILES if name in job.external_inputs}
    write_dump(folder, Dump(files, tokenizer, job.settings.validation, job.settings.test))
    write_nothing_dropped(folder)
    rows, eval_steps = sum(file.samples for file in files), sum(task.files.step.evaluation for task in tasks)
    return {
        "rows_read": rows,
        "rows_kept": rows,
        "dropped": {},
        "tokens": sum(tokens for _, tokens, _ in counts),
        "steps": len(tasks) - eval_steps,
        "eval_steps": eval_steps,
    }


def _tabulate(cache: Cache, dump: Path, task: _Task) -> tuple[int, int, bool]:
    """Put the step's rows in the cache. Returns its samples, its tokens, and whether it had to be joined."""
    if cached := cache.get(task.key):
        return cached.meta["samples"], cached.meta["tokens"], False
    step = task.files.step
    try:
        joined = join_step(dump, task.files)
    finally:  # A file that changed meanwhile explains any other error.
        for handle in task.handles:
            handle.require_unchanged()
    with well_formed(dump / step.file):
        summary = summary_rows(joined)
        groups = group_rows(summary, evaluation=step.evaluation)
        rows = {
            "samples": [row | step._asdict() for row in summary],
            "groups": [row | step._asdict() for row in groups],
            "steps": [] if step.evaluation else [step_row(step.rollout_id, summary, groups)],
            "evidence": evidence_rows(joined),
        }
        tables = {name: batch_of(rows[name], schema).serialize().to_pybytes() for name, schema in TABLES.items()}
    tokens = sum(row["total_length"] for row in summary)
    with cache.create(task.key) as entry:
        entry.meta = {"samples": len(summary), "tokens": tokens, "tables": tables}
    return len(summary), tokens, True


def _cached_batches(cache: Cache, tasks: Sequence[_Task], table: str) -> Iterator[pa.RecordBatch]:
    for task in tasks:
        entry = cache.require(task.key)
        yield pa.ipc.read_record_batch(pa.py_buffer(entry.meta["tables"][table]), TABLES[table])


STAGE = Stage(version=VERSION, build=build, external_inputs=file_hashes, preview=preview, show=show)
