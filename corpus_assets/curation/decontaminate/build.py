"""The decontamination stage: index the benchmarks, search the rows, and drop those that overlap."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.core.tables import Frame, Table
from corpus_assets.curation.decontaminate.overlap import (
    OVERLAP_VERSION,
    SLOWNESS,
    find_hits,
    index_benchmarks,
)
from corpus_assets.curation.examples import Pairs, preview, write_examples
from corpus_assets.curation.settings import Decontaminate
from corpus_assets.curation.text.words import WORDS_VERSION
from corpus_assets.rows.holdout import matched_with
from corpus_assets.rows.mapping import Mapped, map_batches
from corpus_assets.rows.results import ItemFiles, Results
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet, input_rows

BOILERPLATE_ROWS = 100  # one benchmark row that drops this many probably shares a stock phrase with them


def build(job: Job[Decontaminate], folder: Path) -> Stats:
    ledger = DropLedger(rows := input_rows(job, job.settings.sources))
    names = list(dict.fromkeys(job.settings.against))
    benchmarks = [input_rows(job, [name]) for name in names]
    mapped = _search(job, rows, names, benchmarks)
    hits = mapped.table(_with_hits).filter(lambda frame: frame["benchmark"] >= 0).stored()
    pairs = []
    for number in sorted(hits.totals(lambda frame: frame["benchmark"])):
        benchmark = benchmarks[number]
        dropped = hits.map(partial(_matched_in, number, benchmark.with_withheld)).stored()
        ledger.drop(dropped, "contaminated", benchmark)
        pairs.append(Pairs(rows, benchmark, dropped))
        [(position, count)] = dropped.totals(lambda frame: frame["matched_position"]).most_common(1)
        if count >= BOILERPLATE_ROWS:
            place = benchmark.place(benchmark.with_withheld.take(np.array([position]), "file", "row"))
            job.observer.note(
                f"{place} of {names[number]} alone matches {count:,} rows. "
                "If they share a stock phrase or a system prompt, take it out of the benchmark or raise `ngram`."
            )
    write_examples(job, folder, pairs)
    files = hits.share(ItemFiles(mapped.files, np.dtype(np.uint64)))
    counts = hits.map(lambda frame: Frame({"overlaps": files.value.read(frame)[0]})).totals(
        lambda frame: frame["overlaps"]
    )
    return ledger.write_with_rows(folder) | {"hits": {name: counts[number] for number, name in enumerate(names)}}


def _search(job: Job[Decontaminate], rows: RowSet, names: list[str], benchmarks: list[RowSet]) -> Mapped:
    n = job.settings.ngram
    with job.store.staging() as scratch:
        mapped = map_batches(
            job,
            rows,
            rows.table.select(*ORIGIN, "bytes"),
            partial(find_hits, index_benchmarks(job, benchmarks, n, scratch), n),
            version=(WORDS_VERSION, OVERLAP_VERSION, n, [job.input_hashes[name] for name in names]),
            label="searching",
            area="overlaps",
            slowness=SLOWNESS,
        )
    job.work["bytes_hashed"] += mapped.bytes_read
    return mapped


def _with_hits(frame: Frame, results: Results) -> Frame:
    found = {"benchmark": results.numbers("benchmark"), "matched_position": results.numbers("match")}
    return frame.select(*ORIGIN) | found | results.spans("overlaps") | {"chunk": frame["unit"]}


def _matched_in(number: int, benchmark: Table, hits: Frame) -> Frame:
    hits = hits[hits["benchmark"] == number]
    return matched_with(hits, benchmark.take(hits["matched_position"], "file", "row"))


STAGE = Stage(version=2, build=build, preview=preview)
