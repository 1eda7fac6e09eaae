"""The filter stage: score the rows, then try each rule in turn. A dropped row names the first that it breaks."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus_assets.core.arrays import strings, to_arrow, to_numpy
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.curation.filter.domains import is_blocked, read_blocked
from corpus_assets.curation.filter.language_codes import standard_code
from corpus_assets.curation.filter.models import MODEL_FIELDS, choice, local_model
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.signals import SIGNALS_FILE, SIGNALS_VERSION, Scorer
from corpus_assets.curation.filter.thresholds import signal_of
from corpus_assets.curation.filter.views import preview, write_distributions
from corpus_assets.rows.checks import rows_by_source
from corpus_assets.rows.functions import user_function
from corpus_assets.rows.narrowing import require_some_kept, write_narrowed
from corpus_assets.rows.verdicts import drop_by_reason
from corpus_assets.sources.format import ROW_GROUP, origin_columns
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.selection import input_rows

Signals = dict[str, pa.Array]
# The prose rules keep a third of raw English crawl. A source that keeps under this share is something else.
LEAST_SHARE_OF_PROSE, TELLING_ROWS = 0.05, 20


def external_inputs(job: Job[Filter]) -> dict[str, str]:
    settings = job.settings
    hashes: dict[str, str] = {}
    for field in MODEL_FIELDS:
        if model := local_model(job, field):
            hashes |= {f"{field} {name}": sha256 for name, sha256 in model.hashes.items()}
    if name := settings.blocked_domains:
        if not job.recipe.resolve(name).is_file():
            raise CorpusError(f"`blocked_domains: {name}` is no file. Paths are relative to the recipe file.")
        hashes[name] = job.digests.of(job.recipe.resolve(name))
    return hashes | (user_function(job, settings.function).hashes if settings.function else {})


def build(job: Job[Filter], folder: Path) -> Stats:
    settings, ledger = job.settings, DropLedger(input_rows(job, job.settings.sources)[0])
    rows = ledger.rows
    if not len(rows):
        raise CorpusError(f"{format_list(settings.sources)} has no rows to filter.")
    if settings.where:  # DuckDB takes a quarter of a second to import.
        from corpus_assets.curation.filter.expressions import Condition
        from corpus_assets.curation.filter.where import drop_unless

        condition = Condition(settings.where)  # now, so that a mistake in it shows before the scoring
    scorer = Scorer(job, rows)
    signals = scorer.signals
    if settings.blocked_domains:
        _drop_domains(job, ledger, signals["domain"])
    if settings.language:
        _drop_languages(settings, ledger, signals)
    if settings.quality:
        _drop_poor(job, ledger, signals)
    if settings.where:
        signals |= drop_unless(scorer, ledger, condition)
    if settings.function:
        drop_by_reason(ledger, np.arange(len(rows)), signals["function"], "function")
    require_some_kept(job, ledger)
    origins = origin_columns(rows.files, rows.table["file"], rows.table["row"])
    table = pa.table(origins | {"kept": to_arrow(ledger.kept)} | signals)
    pq.write_table(table, folder / SIGNALS_FILE, ROW_GROUP, use_dictionary=["source", "file", "language"])
    write_distributions(settings, folder, ledger, scorer)
    return write_narrowed(folder, ledger) | ({"commits": scorer.commits} if scorer.commits else {})


def _drop(ledger: DropLedger, mask: pa.Array, reason: str, values: pa.Array) -> None:
    positions = np.flatnonzero(to_numpy(pc.fill_null(mask, False)))
    ledger.drop_for(positions, reason, values.take(to_arrow(positions)))


def _drop_domains(job: Job[Filter], ledger: DropLedger, hosts: pa.Array) -> None:
    if hosts.null_count == len(hosts):
        raise CorpusError(f"`blocked_domains` needs URLs, and no row has one in {job.settings.url!r}. Set `url`.")
    if hosts.null_count:
        job.observer.note(f"{hosts.null_count:,} rows have no URL in {job.settings.url!r}, so no domain blocks them.")
    blocked = read_blocked(job.recipe.resolve(job.settings.blocked_domains or ""))
    found = [host for host in hosts.unique().drop_null().to_pylist() if is_blocked(host, blocked)]
    _drop(ledger, pc.is_in(hosts, pa.array(found, pa.string())), "blocked_domain", hosts)


def _drop_languages(settings: Filter, ledger: DropLedger, signals: Signals) -> None:
    wanted = strings(list(map(standard_code, settings.language or ())))
    _drop(ledger, pc.invert(pc.is_in(signals["language"], wanted)), "language", signals["language"])
    unsure = to_arrow(to_numpy(signals["language_score"]) < settings.min_language_score)
    _drop(ledger, unsure, "min_language_score", signals["language_score"])


def _drop_poor(job: Job[Filter], ledger: DropLedger, signals: Signals) -> None:
    """The rules are for English prose, so they spare conversations, and rows that `language` knows to be in another."""
    settings, rows = job.settings, ledger.rows
    judged = ledger.kept & ~np.array([file.content.columns.conversation for file in rows.files])[rows.table["file"]]
    if "language" in signals:
        judged &= to_numpy(pc.is_in(signals["language"], strings(["en"])))
    if spared := np.count_nonzero(ledger.kept & ~judged):
        job.observer.note(
            f"`quality` is for English prose, so it spares {spared:,} conversations or rows in other languages."
        )
    for rule, limit in settings.rules.items():
        values = signals[signal_of(rule)]
        numbers = np.asarray(values.to_numpy(zero_copy_only=False)) if values.null_count else to_numpy(values)
        _drop(
            ledger, to_arrow(judged & (numbers < limit if rule.startswith("min_") else numbers > limit)), rule, values
        )
    before, after = rows_by_source(rows, judged), rows_by_source(rows, judged & ledger.kept)
    for name in before:
        if before[name] >= TELLING_ROWS and after[name] < LEAST_SHARE_OF_PROSE * before[name]:
            raise CorpusError(
                f"`quality: {settings.quality}` keeps {after[name]:,} of {before[name]:,} rows of {name} "
                f"({ledger.summary()}). Its rules are for English prose. For code, leave {name} out of this filter; "
                "for other languages, list them under `language`, which spares them; or change `thresholds`."
            )


STAGE = Stage(version=SIGNALS_VERSION, build=build, external_inputs=external_inputs, choice=choice, preview=preview)
