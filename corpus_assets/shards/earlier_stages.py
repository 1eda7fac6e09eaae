"""What the entries under `after` trained on and held out. One model sees them all, so a later stage respects both."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from corpus_assets.core.arrays import Array, positions_in
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, RowMask, Table
from corpus_assets.rows.holdout import drop_leaks
from corpus_assets.shards.format import documents_path
from corpus_assets.shards.settings import TokenShards
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet, is_held_out, rows_behind


def earlier_stages(job: Job[TokenShards]) -> Iterator[tuple[Asset, RowSet]]:
    """Each with the rows of its own sources."""
    for name in job.settings.after or ():
        stage = job.input(name)
        recorded = stage.manifest.fingerprint.settings
        if recorded["tokenizer"] != job.settings.tokenizer:
            raise CorpusError(f"{name} is an earlier stage of the same model, so give both the same `tokenizer`.")
        # Reuse goes by the hashes of the entries that are named, so a stage further back has to be named too.
        if missing := [other for other in recorded.get("after", ()) if other not in (job.settings.after or ())]:
            raise CorpusError(f"{name} comes after {missing[0]}, so {job.name} does too. Add {missing[0]} to `after`.")
        yield stage, rows_behind(job, name)


def follow_earlier_stages(job: Job[TokenShards], ledger: DropLedger) -> Callable[[Frame], Array]:
    """Drops what may not be used again. The result says of a row whether it was trained on, rewritten or not."""
    rows = ledger.rows
    used = RowMask(rows.table, len(rows))
    for stage, theirs in earlier_stages(job):
        drop_leaks(ledger, theirs)
        index = Table.of_parquet(job.workers, documents_path(stage.folder, "train")).select("source", "file", "row")
        trained = theirs.find(index).select("text_hash", "key_hash").stored()
        used.mark(rows.find(index).filter(lambda frame: frame["position"] >= 0))
        used.mark(_sharing(rows.table, trained, "text_hash"))
        held_out = rows.table.filter(is_held_out)
        ledger.drop(held_out.filter(used.test()), "used_earlier")
        ledger.drop(_sharing(held_out, trained, "key_hash"), "used_earlier")
    if job.settings.after and not job.settings.train_tokens:  # Only a budget can call for repeats.
        ledger.drop_where(used.test(), "used_earlier")
    return used.test()


def _sharing(table: Table, trained: Table, name: str) -> Table:
    return table.select(*ORIGIN, name).join(
        trained.select(name), name, lambda own, theirs: own[positions_in(theirs[name], own[name]) >= 0]
    )
