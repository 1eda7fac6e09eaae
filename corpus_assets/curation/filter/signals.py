"""Scores rows: a column for each signal, and a row for each row. Each family of signals is cached by itself."""

from __future__ import annotations

from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.errors import CorpusError, require_extra
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame
from corpus_assets.curation.filter.classifier import SequenceClassifier, fasttext_signals
from corpus_assets.curation.filter.domains import domain_signals, url_columns
from corpus_assets.curation.filter.language_codes import standard_code
from corpus_assets.curation.filter.languages import language_signals, load_fasttext
from corpus_assets.curation.filter.models import Model, find_model
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.thresholds import RULE_SETS, SIGNALS, signal_of
from corpus_assets.rows.batch import RowBatch
from corpus_assets.rows.columns import common_schema, conformed
from corpus_assets.rows.functions import UserFunction, user_function
from corpus_assets.rows.mapping import BatchFunction, Lookup, Mapped, map_batches
from corpus_assets.rows.verdicts import reasons_from
from corpus_assets.sources.row_set import RowSet
from corpus_assets.sources.text.redaction import redacted

SIGNALS_VERSION = 1
SIGNALS_FILE = "signals.parquet"
EXCERPT, EXCERPT_CHARS = " excerpt", 320  # twice what is shown, so that no address is cut before it is redacted


class Scorer:
    def __init__(self, job: Job[Filter], rows: RowSet) -> None:
        self._job, self._rows = job, rows
        self.schema = pa.schema([])  # of the signals
        self.lookups: list[Lookup] = []
        self.commits: dict[str, str] = {}
        self._latest: Mapped | None = None
        settings = job.settings
        job.work["bytes_scored"] += 0
        if settings.blocked_domains:
            self._add("domains", partial(domain_signals, settings.url), settings.url, columns=url_columns(settings.url))
        if settings.language or settings.language_model:
            self._add_language()
        if settings.quality:
            require_extra("filters", "`quality`", "numba")
            self._add("quality", _quality_signals, None, slowness=3)
            unused = set(SIGNALS) - set(map(signal_of, RULE_SETS[settings.quality]))
            self.schema = pa.schema([field for field in self.schema if field.name not in unused])
        if settings.classifier:
            self._add_classifier(settings.classifier)
        if settings.function:
            function = user_function(job, settings.function)
            self._add("function", partial(_verdicts, function), function.version, columns=True, slowness=10)

    def map(self, label: str, function: BatchFunction, version: object, **options: Any) -> Mapped:
        """Its results also have the start of each text, so that showing a row needs no file."""
        function, version = partial(_with_excerpts, function), (SIGNALS_VERSION, label, version)
        table = self._rows.table.select("file", "row", "bytes")
        self._latest = map_batches(self._job, self._rows, table, function, version=version, label=label, **options)
        self._job.work["bytes_scored"] += self._latest.bytes_read
        return self._latest

    def excerpts(self, some: Frame) -> list[str]:
        """They are always redacted, as a later entry may redact these rows, and the report shows both."""
        texts = self._latest.lookup(some, [EXCERPT])[EXCERPT].to_pylist() if self._latest and some else []
        return [" ".join(redacted(text)[: EXCERPT_CHARS // 2].split()) for text in texts]

    def _add(self, label: str, function: BatchFunction, version: object, **options: Any) -> None:
        mapped = self.map(label, function, version, **options)
        self.lookups.append(mapped.lookup)
        self.schema = pa.schema(
            [*self.schema, *(field for field in common_schema(mapped.schemas) if field.name != EXCERPT)]
        )

    def _model(self, field: str) -> Model:
        model = find_model(self._job, field)
        self.commits |= {field: model.commit} if model.commit else {}
        extra, module = ("torch", "torch") if model.path.is_dir() else ("fasttext", "fasttext")
        require_extra(extra, f"`{field}`", module)
        return model

    def _add_language(self) -> None:
        settings = self._job.settings
        require_extra("filters", "`language`", "pycld2", "pycountry")
        model = self._model("language_model") if settings.language_model else None
        if model:
            known = {standard_code(label.removeprefix("__label__")) for label in load_fasttext(model.path).labels}
            if unknown := [code for code in settings.language or () if standard_code(code) not in known]:
                raise CorpusError(
                    f"{settings.language_model} knows no language {unknown[0]!r}. "
                    f"Choose from: {', '.join(sorted(known)[:200])}."
                )
        self._add(
            "language", partial(language_signals, model.path if model else None), model and model.hashes, slowness=5
        )

    def _add_classifier(self, name: str) -> None:
        model = self._model("classifier")
        if model.path.is_file():
            self._add("classifying", partial(fasttext_signals, model.path), model.hashes, slowness=50)
        else:
            classifier = SequenceClassifier(model.path, name, self._job.settings.device, self._job.workers.count)
            self._add("classifying", classifier, model.hashes, in_this_process=True)


def signals_of_rows(lookups: list[Lookup], schema: pa.Schema, rows: Frame) -> dict[str, pa.Array]:
    """What a scorer with these lookups and this schema has found."""
    columns: dict[str, pa.ChunkedArray] = {}
    for table in (lookup(rows, schema.names) for lookup in lookups):
        columns |= dict(zip(table.column_names, table.columns, strict=True))
    table = conformed(pa.table(columns), schema).combine_chunks()
    return {name: table[name].chunk(0) for name in schema.names}


def is_number(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type))


def _with_excerpts(function: BatchFunction, batch: RowBatch) -> dict[str, pa.Array]:
    return {**function(batch), EXCERPT: pc.utf8_slice_codeunits(batch.prose(), 0, EXCERPT_CHARS)}


def _quality_signals(batch: RowBatch) -> dict[str, pa.Array]:
    """Null for conversations, as the rules are for prose."""
    if batch.is_conversation:
        return dict.fromkeys(SIGNALS, pa.nulls(len(batch), pa.float64()))
    from corpus_assets.curation.filter.tuned_rules import quality_signals

    return quality_signals(batch.texts)


def _verdicts(function: UserFunction, batch: RowBatch) -> dict[str, pa.Array]:
    return {"function": reasons_from(function(batch), function.spelled, "function")}
