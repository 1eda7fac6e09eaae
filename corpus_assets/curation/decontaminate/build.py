"""The decontamination stage: index the benchmarks, search the rows, and drop those that overlap."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from corpus_assets.core.arrays import Array, groups, positions_in
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.curation.decontaminate.overlap import (
    HIT,
    OVERLAP_VERSION,
    benchmark_work,
    best_hits,
    index_benchmarks,
    write_hits,
)
from corpus_assets.curation.examples import preview, write_examples
from corpus_assets.curation.pieces import PieceWork
from corpus_assets.curation.settings import Decontaminate
from corpus_assets.rows.narrowing import origins, with_withheld, write_narrowed
from corpus_assets.sources.format import Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.selection import input_rows

BOILERPLATE_ROWS = 100  # one benchmark row that drops this many probably shares a stock phrase with them


def build(job: Job[Decontaminate], folder: Path) -> Stats:
    rows, _ = input_rows(job, job.settings.sources)
    ledger = DropLedger(rows)
    stats = _drop_contaminated(job, folder, ledger)
    return write_narrowed(folder, ledger) | stats


def _drop_contaminated(job: Job[Decontaminate], folder: Path, ledger: DropLedger) -> Stats:
    names = list(dict.fromkeys(job.settings.against))
    benchmarks = [with_withheld(input_rows(job, [name])[0]) for name in names]
    hits, counts = _search(job, folder, ledger.rows, names, benchmarks)
    pairs = []
    for number, members in groups(hits["benchmark"]):
        benchmark, dropped, matched = benchmarks[number], hits["index"][members], hits["match"][members]
        ledger.drop(dropped, "contaminated", origins(benchmark, matched), benchmark)
        pairs.append((ledger.rows, dropped, benchmark, matched))
        if (drops := np.bincount(matched)).max() >= BOILERPLATE_ROWS:
            job.observer.note(
                f"{benchmark.place(int(drops.argmax()))} of {names[number]} alone matches {drops.max():,} rows. "
                "If they share a stock phrase or a system prompt, take it out of the benchmark or raise `ngram`."
            )
    write_examples(job, folder, pairs)
    return {"hits": dict(zip(names, counts.tolist(), strict=True))}


def _search(
    job: Job[Decontaminate], folder: Path, rows: Rows, names: list[str], benchmarks: list[Rows]
) -> tuple[Array, Array]:
    """The best HIT of each row that has one, its index being its position; and how many rows hit each benchmark."""
    n = job.settings.ngram
    work = PieceWork(job, rows, "overlaps", (OVERLAP_VERSION, n, [job.input_hashes[name] for name in names]))
    benchmark_works = [benchmark_work(job, benchmark, n) for benchmark in benchmarks]
    if work.missing:
        with TemporaryDirectory(dir=folder) as scratch:
            index = index_benchmarks(benchmark_works, n, Path(scratch))
            work.complete(partial(write_hits, index, n), "searching")
    found, counts = [np.empty(0, HIT)], np.zeros(len(names), np.int64)
    for entry, indices, positions in work.entries():
        hits = np.frombuffer(entry.payload, HIT)
        for number, members in groups(hits["benchmark"]):
            counts[number] += np.count_nonzero(positions_in(hits["index"][members], indices) >= 0)
        hits = best_hits(hits)
        slots = positions_in(hits["index"], indices)
        hits = hits[slots[slots >= 0]]
        hits["index"] = positions[slots >= 0]
        found.append(hits)
    return np.concatenate(found), counts


STAGE = Stage(version=2, build=build, preview=preview)
