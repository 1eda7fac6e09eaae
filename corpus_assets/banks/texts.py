"""Gathers a bank's distinct texts, from episode files or from sources, into texts.jsonl."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.banks.episodes import episode_texts
from corpus_assets.banks.format import TEXTS, text_lines
from corpus_assets.banks.keys import KeyIndex, joined, keys_of
from corpus_assets.banks.lines import kept_lines
from corpus_assets.banks.settings import FeatureBank
from corpus_assets.banks.stored import write_hashed
from corpus_assets.core.arrays import Array, strings, to_arrow
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stats
from corpus_assets.core.tables import Frame, RowMask, Table
from corpus_assets.rows.holdout import matched_with
from corpus_assets.rows.units import units_of
from corpus_assets.sources.format import ROW_GROUP, SPLITS, origin_columns
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.reading import read_selection
from corpus_assets.sources.row_set import ORIGIN, RowSet, input_rows

DOCUMENTS = "documents.parquet"


def write_texts(job: Job[FeatureBank], folder: Path, more: list[str]) -> tuple[Array, Stats]:
    """The keys in row order and, for sources, their row account. `more` texts follow those of episodes."""
    settings = job.settings
    if settings.episodes is not None:
        return _write_distinct(job, folder, chain(episode_texts(job.recipe.resolve(settings.episodes)), [more]))[0], {}
    ledger = DropLedger(rows := input_rows(job, settings.sources or []))
    found: list[Array] = []
    keys, bank_rows = _write_distinct(job, folder, _source_texts(job, rows, found))
    holders = np.concatenate(found)
    first_holders = holders[np.unique(bank_rows, return_index=True)[1]]
    positions, firsts = np.unique(holders, return_index=True)
    copies = ~np.isin(positions, first_holders)
    pairs = Frame({"position": positions[copies], "match": first_holders[bank_rows[firsts[copies]]]})
    ledger.drop(Table.of(job.workers, pairs).map(partial(_with_origins, rows.table)), "duplicate")
    has_text = RowMask(rows.table, len(rows))
    has_text.mark(Table.of(job.workers, Frame({"position": positions})))
    ledger.drop_where(partial(_is_unmarked, has_text.test()), "empty")
    order = np.argsort(holders, kind="stable")  # Equal files are read as one.
    _write_documents(folder / DOCUMENTS, rows, holders[order], bank_rows[order])
    return keys, ledger.write(folder)


def _with_origins(rows: Table, pairs: Frame) -> Frame:
    return matched_with(rows.take(pairs["position"], *ORIGIN), rows.take(pairs["match"], "file", "row"))


def _is_unmarked(is_marked: Callable[[Frame], Array], rows: Frame) -> Array:
    return ~is_marked(rows)


def _write_distinct(job: Job[FeatureBank], folder: Path, batches: Iterable[list[str]]) -> tuple[Array, Array]:
    """The distinct keys, and the row of every text given."""
    everything, found = folder / "all.jsonl", []
    with open(everything, "wb") as file:
        for texts in batches:
            found.append(keys_of(texts))
            try:
                file.write(text_lines(texts))
            except UnicodeEncodeError:  # half a surrogate pair, which its key takes as `?`
                file.write(text_lines([text.encode("utf-8", "replace").decode() for text in texts]))
    keys = joined(found)
    if not len(keys):
        place = job.settings.episodes or ", ".join(job.settings.sources or [])
        raise CorpusError(f"There is no text in {place}. A bank needs at least one.")
    firsts = KeyIndex(keys).positions(keys)
    keep = firsts == np.arange(len(keys))
    write_hashed(job, folder / TEXTS, kept_lines(everything, keep))
    everything.unlink()
    return keys[keep], np.cumsum(keep)[firsts] - 1


def _source_texts(job: Job[FeatureBank], rows: RowSet, holders: list[Array]) -> Iterator[list[str]]:
    """A document is one text, and so is each turn of a conversation. `holders` gets the row of each."""
    units = units_of(job, rows, rows.table)
    grouped = units.group(rows.table.select(*ORIGIN))
    for done, (task, own) in enumerate(zip(units.tasks, grouped.frames(), strict=True)):
        job.observer.progress("reading texts", done, len(units.tasks))
        own = own[np.argsort(own["index"], kind="stable")]  # Two inputs may hold the same row.
        indices = own["index"]
        for present, batch in read_selection(task.selection(own)[0]):
            low, high = np.searchsorted(indices, [present[0], present[-1] + 1])
            values = batch.to_pylist()
            pairs = [
                (slot, stripped)
                for slot, at in zip(own["position"][low:high], np.searchsorted(present, indices[low:high]), strict=True)
                for text in (_turns(values[at]) if task.unit.columns.conversation else [values[at]])
                if (stripped := text.strip())
            ]
            holders.append(np.array([slot for slot, _ in pairs], np.int64))
            yield [text for _, text in pairs]


def _turns(conversation: str) -> list[str]:
    return [message["content"] for message in msgspec.json.decode(conversation)["messages"]]


def _write_documents(path: Path, rows: RowSet, holders: Array, bank_rows: Array) -> None:
    splits = strings(SPLITS).cast(pa.string())

    def table(part: slice) -> pa.Table:
        own = rows.table.take(holders[part], "file", "row", "split")
        columns = origin_columns(rows.files, own["file"], own["row"])
        return pa.table(columns | {"split": splits.take(to_arrow(own["split"])), "bank_row": to_arrow(bank_rows[part])})

    with pq.ParquetWriter(path, table(slice(1)).schema) as writer:
        for start in range(0, len(holders), ROW_GROUP):
            writer.write_table(table(slice(start, start + ROW_GROUP)))
