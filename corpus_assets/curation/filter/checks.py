from __future__ import annotations

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus_assets.core.arrays import strings, to_arrow, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.curation.filter.language_codes import standard_code
from corpus_assets.curation.filter.plain_rules import signals_of
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.signals import SIGNALS_FILE
from corpus_assets.curation.filter.thresholds import SIGNALS
from corpus_assets.rows.checks import CHECKS as OF_EVERY_ROW_KIND
from corpus_assets.sources.format import read_rows
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.parts import read_texts
from corpus_assets.sources.selection import input_rows, spot_sample

SAMPLED_ROWS = 16


@check()
def verdicts_follow_signals(job: Job[Filter], asset: Asset) -> str:
    """The kept rows are those that signals.parquet marks, and none breaks a rule of language, quality or function."""
    settings, offered = job.settings, input_rows(job, job.settings.sources)[0]
    with pq.ParquetFile(asset.folder / SIGNALS_FILE, pre_buffer=False) as file:
        signals = file.read(["kept", "row"])
        for batch in file.iter_batches(
            columns=[name for name in file.schema_arrow.names if name not in ("source", "file")]
        ):
            _require_within_rules(settings, batch.filter(batch["kept"]))
    kept, own = to_numpy(signals["kept"]), read_rows(asset.folder).table
    if not np.array_equal(to_numpy(signals["row"]), offered.table["row"]) or not np.array_equal(
        offered.table[kept], own
    ):
        raise CheckFailed("rows.parquet does not hold exactly the rows that signals.parquet marks as kept.")
    with pq.ParquetFile(asset.folder / DROPPED) as file:
        first = next(file.iter_batches(1000), None)
    for line in first.to_pylist() if first else ():
        if line["reason"] in settings.rules and line.get("value") is not None:
            value, limit = float(line["value"]), settings.rules[line["reason"]]
            if value >= limit if line["reason"].startswith("min") else value <= limit:
                raise CheckFailed(f"{line['file']} row {line['row']} is dropped for {line['reason']}, which it meets.")
    return f"{len(own):,} kept rows of {len(kept):,}."


def _require_within_rules(settings: Filter, signals: pa.RecordBatch) -> None:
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
    rows = input_rows(job, job.settings.sources)[0]
    is_document = np.array([not file.content.columns.conversation for file in rows.files])[rows.table["file"]]
    positions = spot_sample(rows, np.flatnonzero(is_document), job.seed, SAMPLED_ROWS)
    with pq.ParquetFile(asset.folder / SIGNALS_FILE) as file:
        names = [name for name in file.schema_arrow.names if name in SIGNALS]
        found = pa.table({name: file.read([name])[name].take(to_arrow(positions)) for name in names})
    texts = read_texts(job, rows, positions)
    for position, text, recorded in zip(positions.tolist(), texts, found.to_pylist(), strict=True):
        for signal, value in signals_of(text).items():
            if signal in recorded and not math.isclose(value, recorded[signal], rel_tol=1e-9):
                raise CheckFailed(f"{rows.place(position)} has {signal} {value:g}, not {recorded[signal]:g}.")
    return f"{len(positions):,} documents."


CHECKS = [*OF_EVERY_ROW_KIND, verdicts_follow_signals, signals_match_plain_rules]
