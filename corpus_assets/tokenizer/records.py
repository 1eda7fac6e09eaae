"""Tokenized rows, cached by content, and copied from the cache into output files."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, to_arrow
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Shared, Table
from corpus_assets.rows.batch import RowBatch, RowError
from corpus_assets.rows.mapping import map_batches
from corpus_assets.rows.results import ItemFiles, Results, as_lists
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet
from corpus_assets.tokenizer.engines.reference import MAX_UNCUT_CHARS, TooLong

SPECIAL_TOKEN, BAD_ROW, LOST_BYTES = 1, 2, 4  # flags; an encoder may use higher bits for its own
REFERENCE_SLOWNESS = 50
CHAT_SLOWNESS = 5


@dataclass
class EncodedRows:
    items: Array  # of the encoder's dtype
    starts: Array
    lengths: Array
    flags: Array
    problems: dict[int, str] = field(default_factory=dict)  # why each BAD_ROW is one


class RowEncoder(Protocol):
    """Turns rows into records. It is sent to workers."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def slowness(self) -> int:
        """About how many times slower than gigatoken on plain text."""

    def key(self, *, conversation: bool) -> object:
        """All that its results depend on."""

    def encode(
        self, texts: pa.LargeStringArray, work: Counter[str], *, conversation: bool, allow_special_tokens: bool
    ) -> EncodedRows: ...


@dataclass(frozen=True)
class Records:
    """Rows with their `flags`, a bad row's `message`, and the `chunk`, `start` and `length` of their items."""

    table: Table
    files: Shared[ItemFiles]

    def __add__(self, other: Records) -> Records:
        own, shift = self.files.value, np.int32(len(self.files.value.files))
        files = self.table.share(ItemFiles(own.files + other.files.value.files, own.dtype))
        return Records(self.table + other.table.assign(chunk=lambda frame: frame["chunk"] + shift), files)


def no_records(job: Job[Any], dtype: np.dtype[Any]) -> Records:
    table = Table(job.workers, [])
    return Records(table, table.share(ItemFiles([], dtype)))


def slowness_of(job: Job[Any], tokenizer: str, rows: RowSet) -> int:
    """What `RowEncoder.slowness` is for these rows under the named tokenizer."""
    if job.input(tokenizer).manifest.stats["engine"] != "gigatoken":
        return REFERENCE_SLOWNESS
    return CHAT_SLOWNESS if any(file.content.columns.conversation for file in rows.files) else 1


def encode_rows(
    job: Job[Any], rows: RowSet, table: Table, encoder: RowEncoder, *, with_preference: bool = False
) -> Records:
    """The table's rows, in another order, with their records. Only those that the cache lacks are tokenized."""
    keys = {conversation: cache_key(encoder.key(conversation=conversation)) for conversation in (False, True)}
    mapped = map_batches(
        job,
        rows,
        table,
        partial(_encode, encoder),
        version=lambda file: (file.allow_special_tokens, keys[file.content.columns.conversation]),
        label="tokenizing",
        area="tokens",
        with_preference=with_preference,
        slowness=encoder.slowness,
    )
    files = table.share(ItemFiles(mapped.files, encoder.dtype))
    return Records(mapped.table(_with_records).stored(), files)


def _encode(encoder: RowEncoder, batch: RowBatch) -> dict[str, pa.Array]:
    try:
        found = encoder.encode(
            batch.texts,
            batch.work,
            conversation=batch.is_conversation,
            allow_special_tokens=batch.allows_special_tokens,
        )
    except TooLong as error:
        raise RowError(
            error.row,
            f"in the row that starts {batch.texts[error.row].as_py()[:30]!r}, the tokenizer finds no word boundary "
            f"for {MAX_UNCUT_CHARS:,} characters, the limit. Cut it up.",
        ) from None
    messages = pa.array(map(found.problems.get, range(len(batch))), pa.string()) if found.problems else None
    return {
        "items": as_lists(found.items, found.lengths, found.starts),
        "flags": to_arrow(found.flags),
        "message": pa.nulls(len(batch), pa.string()) if messages is None else messages,
    }


def _with_records(frame: Frame, results: Results) -> Frame:
    own = frame.select(*(name for name in frame.names if name not in ("unit", "index")))
    added = {"flags": results.numbers("flags"), "message": results.arrow("message")}
    return own | results.spans("items") | added | {"chunk": frame["unit"].astype(np.int32)}


def drop_unusable(ledger: DropLedger, records: Table) -> None:
    """Drop the rows that the encoder flagged, within each source's `max_bad_rows`."""
    rows, flagged = ledger.rows, records.filter(lambda frame: frame["flags"] & (BAD_ROW | SPECIAL_TOKEN) != 0).stored()
    bad = flagged.filter(lambda frame: frame["flags"] & BAD_ROW != 0)
    counts = rows.count_by_source(bad)
    if file := next((file for file in rows.files if counts[file.source] > file.max_bad_rows), None):
        is_its_row = rows.by_file(lambda other: other.source == file.source)
        first, total = bad.filter(is_its_row).first(), sum(counts.values())
        fix = f"Mend them, use another `chat_template`, or raise `max_bad_rows` on {file.source} to drop them."
        if total == records.max_rows:
            fix = "That is all of them, so mend the cause, or use another `chat_template`."
        raise CorpusError(f"{rows.place(first)}: {first.column('message')[0].as_py()}. {total:,} rows fail. {fix}")
    ledger.drop(bad, "bad_row")
    ledger.drop(flagged.select(*ORIGIN), "special_token")
