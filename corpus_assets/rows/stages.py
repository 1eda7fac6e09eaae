"""The stages of the kinds that subclass `RowFilter` and `Rewriter`."""

from __future__ import annotations

import inspect
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.rows.batch import RowBatch
from corpus_assets.rows.kinds import Rewriter, RowFilter
from corpus_assets.rows.mapping import BatchFunction, Mapped, map_batches
from corpus_assets.rows.rewriting import changes, looked_up, publish_rewritten, with_contents
from corpus_assets.rows.verdicts import drop_by_reason, listed, reasons_from, require_some_kept
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import RowSet, input_rows

PYTHON_SLOWNESS = 10


def code_hash(job: Job[Any]) -> dict[str, str]:
    """So that an edit to the kind's module, or an upgrade of its package, rebuilds."""
    return {f"the code of {job.settings.kind}": job.digests.of(inspect.getfile(type(job.settings)))}


def _mapped(job: Job[Any], rows: RowSet, function: BatchFunction) -> Mapped:
    version, label = (job.external_inputs, job.settings.as_json() | {"sources": None}), job.settings.kind
    mapped = map_batches(
        job, rows, rows.table, function, version=version, label=label, columns=True, slowness=PYTHON_SLOWNESS
    )
    job.work["bytes_read"] += mapped.bytes_read
    return mapped


def _filter(job: Job[RowFilter], folder: Path) -> Stats:
    ledger = DropLedger(input_rows(job, job.settings.sources))
    mapped = _mapped(job, ledger.rows, partial(_reasons, job.settings))
    judged = mapped.table(lambda frame, results: frame | {"reason": results.arrow("reason")})
    drop_by_reason(ledger, judged, job.settings.kind)
    require_some_kept(job, ledger)
    return ledger.write_with_rows(folder)


def _reasons(settings: RowFilter, batch: RowBatch) -> dict[str, pa.Array]:
    origin = f"{type(settings).__name__}.keep"
    return {"reason": reasons_from(listed(settings.keep(batch), len(batch), origin), origin, settings.kind)}


def _rewrite(job: Job[Rewriter], folder: Path) -> Stats:
    rows = input_rows(job, job.settings.sources)
    lookup = _mapped(job, rows, partial(_changes, job.settings)).lookup
    return publish_rewritten(job, folder, rows, partial(looked_up, len(rows), lookup, None))


def _changes(settings: Rewriter, batch: RowBatch) -> dict[str, pa.Array]:
    origin = f"{type(settings).__name__}.rewrite"
    after, dropped = with_contents(batch, listed(settings.rewrite(batch), len(batch), origin), origin)
    return changes(batch, after, reasons_from((~dropped).tolist(), origin, settings.kind))


FILTER = Stage(version=1, build=_filter, external_inputs=code_hash)
REWRITER = Stage(version=1, build=_rewrite, external_inputs=code_hash)
