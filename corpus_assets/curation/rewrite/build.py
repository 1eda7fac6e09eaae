"""The rewrite stage: run the steps on each batch, and store the texts that changed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, to_arrow
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.core.tables import Table
from corpus_assets.curation.rewrite.settings import OWN_STEPS, Rewrite
from corpus_assets.curation.rewrite.steps import SLOWNESS, STEPS, redact_pii
from corpus_assets.rows.batch import RowBatch, RowError
from corpus_assets.rows.functions import UserFunction, user_function
from corpus_assets.rows.mapping import Lookup, map_batches
from corpus_assets.rows.rewriting import changes, looked_up, publish_rewritten, with_contents
from corpus_assets.sources.columns.values import blank
from corpus_assets.sources.row_set import RowSet, input_rows
from corpus_assets.sources.text.redaction import REDACTION_VERSION, redacted

STEPS_VERSION = 1
Step = str | UserFunction


def _steps(job: Job[Rewrite]) -> list[Step]:
    return [step if step in OWN_STEPS else user_function(job, step) for step in job.settings.steps]


def external_inputs(job: Job[Rewrite]) -> dict[str, str]:
    return {name: sha256 for step in _steps(job) if not isinstance(step, str) for name, sha256 in step.hashes.items()}


def build(job: Job[Rewrite], folder: Path) -> Stats:
    rows, redacts = input_rows(job, job.settings.sources), "redact_pii" in job.settings.steps
    # Withheld rows can still be shown as another row's match, so they are redacted too, and no more than that.
    if job.settings.steps == ["redact_pii"]:  # Both have one cache entry then, which a second pass would replace.
        of_offered = _mapped(job, rows, rows.with_withheld, _steps(job))
        of_withheld: Lookup | None = of_offered
    else:
        of_offered = _mapped(job, rows, rows.table, _steps(job))
        of_withheld = _mapped(job, rows, rows.withheld, ["redact_pii"]) if redacts else None
    return publish_rewritten(
        job, folder, rows, partial(looked_up, len(rows), of_offered, of_withheld), redacted=redacts
    )


def _mapped(job: Job[Rewrite], rows: RowSet, table: Table, steps: list[Step]) -> Lookup:
    mapped = map_batches(
        job,
        rows,
        table,
        partial(_rewritten, steps),
        version=(STEPS_VERSION, REDACTION_VERSION, [step if isinstance(step, str) else step.version for step in steps]),
        label="rewriting",
        columns=not all(isinstance(step, str) for step in steps),
        slowness=sum(SLOWNESS.get(str(step), 10) for step in steps),
    )
    job.work["bytes_rewritten"] += mapped.bytes_read
    return mapped.lookup


def _rewritten(steps: list[Step], batch: RowBatch) -> dict[str, pa.Array]:
    """A row that a step drops keeps the text that it had before that step."""
    current, reasons = batch, np.full(len(batch), None, object)
    for step in steps:
        alive = np.flatnonzero(np.equal(reasons, None))  # type: ignore[call-overload]
        if step == "redact_pii":
            current = redact_pii(current).with_redacted_columns()
        elif len(alive):
            before = current.take(alive)
            try:
                after, dropped = _applied(step, before)
            except RowError as error:
                message = redacted(error.message) if "redact_pii" in steps else error.message
                raise RowError(int(alive[error.position]), message) from None
            reasons[alive[dropped]] = "empty" if isinstance(step, str) else step.name
            mask = to_arrow(np.isin(np.arange(len(batch)), alive))
            current = replace(current, texts=pc.replace_with_mask(current.texts, mask, after.texts))
    if "redact_pii" in steps[:-1]:  # A later step may bring an address back, or join the parts of one.
        current = redact_pii(current)
    return changes(
        batch, current, pa.array(reasons.tolist(), pa.string()) if any(reasons) else pa.nulls(len(batch), pa.string())
    )


def _applied(step: Step, batch: RowBatch) -> tuple[RowBatch, Array]:
    if not isinstance(step, str):
        return with_contents(batch, step(batch), step.spelled)
    texts = STEPS[step](batch).texts
    emptied = blank(texts)
    return replace(batch, texts=pc.if_else(to_arrow(emptied), batch.texts, texts)), emptied


STAGE = Stage(version=STEPS_VERSION, build=build, external_inputs=external_inputs)
