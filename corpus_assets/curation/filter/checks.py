from __future__ import annotations

import math
from functools import partial
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus_assets.core.arrays import strings, to_arrow
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import EMPTY, Frame, Table
from corpus_assets.curation.filter.language_codes import standard_code
from corpus_assets.curation.filter.plain_rules import signals_of
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.signals import SIGNALS_FILE
from corpus_assets.curation.filter.thresholds import SIGNALS
from corpus_assets.rows.checks import CHECKS as OF_EVERY_ROW_KIND
from corpus_assets.rows.columns import as_arrow
from corpus_assets.rows.sampling import read_texts, spot_sample
from corpus_assets.sources.format import ROW, ROW_GROUP
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.row_set import input_rows, open_rows

SAMPLED_ROWS = 16


@check()
def verdicts_follow_signals(job: Job[Filter], asset: Asset) -> str:
    """The kept rows are those that signals.parquet marks, and none breaks a rule of language, quality or function."""
    settings, offered = job.settings, input_rows(job, job.settings.sources)
    signals, own = Table.of_parquet(job.workers, asset.folder / SIGNALS_FILE), open_rows(job.workers, asset.folder)
    list(signals.results(partial(_require_within_rules, settings)))
    rows = (offered.table, signals.select("row", "kept"), own.table)
    if not job.workers.run([partial(_agree, *rows)], label="checking", costs=[signals.cost])[0]:
        raise CheckFailed("rows.parquet does not hold exactly the rows that signals.parquet marks as kept.")
    with pq.ParquetFile(asset.folder / DROPPED) as file:
        first = next(file.iter_batches(1000), None)
    for line in first.to_pylist() if first else ():
        if line["reason"] in settings.rules and line.get("value") is not None:
            value, limit = float(line["value"]), settings.rules[line["reason"]]
            if value >= limit if line["reason"].startswith("min") else value <= limit:
                raise CheckFailed(f"{line['file']} row {line['row']} is dropped for {line['reason']}, which it meets.")
    return f"{len(own):,} kept rows of {len(offered):,}."


def _agree(offered: Table, signals: Table, own: Table) -> bool:
    """It reads the three side by side."""
    done = 0
    for rows, marks in zip_longest(offered.frames(ROW_GROUP), signals.frames(ROW_GROUP), fillvalue=EMPTY):
        if not np.array_equal(rows["row"], marks["row"]):
            return False
        kept = rows[marks["kept"]]
        if done + len(kept) > own.max_rows:
            return False
        listed = own.take(np.arange(done, done + len(kept)), *ROW)
        if not all(np.array_equal(kept[name], listed[name]) for name in ROW):
            return False
        done += len(kept)
    return done == own.max_rows


def _require_within_rules(settings: Filter, frame: Frame) -> None:
    columns = {name: frame.column(name) for name in frame.names if name not in ("source", "file")}
    arrays = {name: to_arrow(own) if isinstance(own, np.ndarray) else as_arrow(own) for name, own in columns.items()}
    signals = pa.record_batch(arrays).filter(arrays["kept"])
    if settings.function and signals["function"].null_count < len(signals):
        raise CheckFailed("A row is kept that `function` dropped.")
    if settings.language and (
        others := set(signals["language"].unique().to_pylist()) - set(map(standard_code, settings.language))
    ):
        raise CheckFailed(f"A row in {min(others)} is kept.")
    if settings.language or settings.language_model:
        signals = signals.filter(pc.is_in(signals["language"], strings(["en"])))
    for rule, limit in settings.rules.items():
        bound, _, signal = rule.partition("_")
        extreme = pc.min_max(signals[signal])[bound].as_py()
        if extreme is not None and (extreme < limit if bound == "min" else extreme > limit):
            raise CheckFailed(f"A row with {signal} {extreme:g} is kept, though {rule} is {limit:g}.")


@check()
def signals_match_plain_rules(job: Job[Filter], asset: Asset) -> str:
    """Sampled documents, read again and measured in plain Python, have the recorded quality signals."""
    if not job.settings.quality:
        return "No `quality` is set."
    rows = input_rows(job, job.settings.sources)
    is_document = rows.by_file(lambda file: not file.content.columns.conversation)
    sample = spot_sample(rows, rows.table.filter(is_document), job.seed, SAMPLED_ROWS)
    names = [name for name in pq.read_schema(asset.folder / SIGNALS_FILE).names if name in SIGNALS]
    signals = Table.of_parquet(job.workers, asset.folder / SIGNALS_FILE).map(partial(_as_numbers, names))
    recorded = signals.take(sample["position"], *names)
    for number, text in enumerate(read_texts(job, rows, sample)):
        for signal, value in signals_of(text).items():
            if signal in names and not math.isclose(value, recorded[signal][number], rel_tol=1e-9):
                raise CheckFailed(
                    f"{rows.place(sample, number)} has {signal} {value:g}, not {recorded[signal][number]:g}."
                )
    return f"{len(sample):,} documents."


def _as_numbers(names: list[str], frame: Frame) -> Frame:
    """A column is Arrow's in the partitions where conversations leave nulls in it."""
    return Frame({name: np.asarray(frame.column(name), np.float64) for name in names})


CHECKS = [*OF_EVERY_ROW_KIND, verdicts_follow_signals, signals_match_plain_rules]
