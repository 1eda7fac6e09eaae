"""The filter stage: score the rows, try the rules on them, and publish the signals."""

from __future__ import annotations

from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.core.arrays import to_arrow, to_numpy
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.core.tables import Frame, Table
from corpus_assets.curation.filter.domains import read_blocked
from corpus_assets.curation.filter.models import MODEL_FIELDS, choice, local_model
from corpus_assets.curation.filter.rules import SIGNAL, Rules
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.signals import SIGNALS_FILE, SIGNALS_VERSION, Scorer, signals_of_rows
from corpus_assets.curation.filter.views import preview, write_distributions
from corpus_assets.rows.functions import user_function
from corpus_assets.rows.verdicts import drop_by_reason, require_some_kept
from corpus_assets.sources.format import ROW_GROUP, SourceFile, origin_columns
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import RowSet, input_rows

RULES_COST = 50  # of trying the rules on a row, in the bytes that could be tokenized meanwhile
TEXT_AT_ONCE = 32_000_000  # bytes, as `where` may read the texts themselves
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
    settings, rows = job.settings, input_rows(job, job.settings.sources)
    if not len(rows):
        raise CorpusError(f"{format_list(settings.sources)} has no rows to filter.")
    ledger, (scorer, rules) = DropLedger(rows), _rules(job, rows)
    judged = rows.table.cut(lambda frame: frame["bytes"], TEXT_AT_ONCE).map(rules, RULES_COST).stored("judging")
    ledger.drop(judged.filter(lambda frame: to_numpy(frame.column("reason").is_valid())))
    if settings.blocked_domains:
        _require_urls(job, judged)
    if settings.quality:
        _require_prose(job, ledger, judged)
    if settings.function:
        drop_by_reason(ledger, judged, "function", column=f"{SIGNAL}function")
    require_some_kept(job, ledger)
    signals = judged.assign(kept=ledger.is_kept())
    job.workers.run(
        [partial(_write_signals, folder, rows.files, signals)], label="writing signals", costs=[signals.cost]
    )
    write_distributions(settings, folder, rows, signals, scorer)
    return ledger.write_with_rows(folder) | ({"commits": scorer.commits} if scorer.commits else {})


def _rules(job: Job[Filter], rows: RowSet) -> tuple[Scorer, Rules]:
    settings = job.settings
    if settings.where:  # DuckDB takes a quarter of a second to import.
        from corpus_assets.curation.filter.expressions import Condition
        from corpus_assets.curation.filter.where import where_for

        condition = Condition(settings.where)  # It is parsed now, so that a mistake shows before the scoring.
    scorer, domains = Scorer(job, rows), settings.blocked_domains
    return scorer, Rules(
        settings,
        partial(signals_of_rows, scorer.lookups, scorer.schema),
        rows.by_file(lambda file: file.content.columns.conversation),
        rows.table.share(read_blocked(job.recipe.resolve(domains))) if domains else None,
        where_for(scorer, condition) if settings.where else None,
    )


def _require_urls(job: Job[Filter], judged: Table) -> None:
    missing = sum(judged.results(lambda frame: frame.column(f"{SIGNAL}domain").null_count))
    if missing == judged.max_rows:
        raise CorpusError(f"`blocked_domains` needs URLs, and no row has one in {job.settings.url!r}. Set `url`.")
    if missing:
        job.observer.note(f"{missing:,} rows have no URL in {job.settings.url!r}, so no domain blocks them.")


def _require_prose(job: Job[Filter], ledger: DropLedger, judged: Table) -> None:
    if spared := judged.total(itemgetter("spared")):
        job.observer.note(
            f"`quality` is for English prose, so it spares {spared:,} conversations or rows in other languages."
        )
    before, after = (ledger.rows.count_by_source(judged.filter(itemgetter(name))) for name in ("judged", "passed"))
    for name in before:
        if before[name] >= TELLING_ROWS and after[name] < LEAST_SHARE_OF_PROSE * before[name]:
            raise CorpusError(
                f"`quality: {job.settings.quality}` keeps {after[name]:,} of {before[name]:,} rows of {name} "
                f"({ledger.summary()}). Its rules are for English prose. For code, leave {name} out of this filter; "
                "for other languages, list them under `language`, which spares them; or change `thresholds`."
            )


def _write_signals(folder: Path, files: list[SourceFile], signals: Table) -> None:
    def table_of(frame: Frame) -> pa.Table:
        own = {name.removeprefix(SIGNAL): frame.column(name) for name in frame.names if name.startswith(SIGNAL)}
        return pa.table(origin_columns(files, frame["file"], frame["row"]) | {"kept": to_arrow(frame["kept"])} | own)

    tables = map(table_of, signals.frames(ROW_GROUP))
    first = next(tables)
    with pq.ParquetWriter(folder / SIGNALS_FILE, first.schema, use_dictionary=["source", "file", "language"]) as writer:
        for table in chain([first], tables):
            writer.write_table(table, ROW_GROUP)


STAGE = Stage(version=SIGNALS_VERSION, build=build, external_inputs=external_inputs, choice=choice, preview=preview)
