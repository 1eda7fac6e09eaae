"""Tokenized rows, cached by content, and copied from the cache into output files."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, groups, offsets_of, ranges
from corpus_assets.core.cache import Cache, cache_key, mapped, reopened
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job
from corpus_assets.sources.format import Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.parts import parts_of
from corpus_assets.sources.reading import RowSelection, read_selection
from corpus_assets.tokenizer.engines.reference import MAX_UNCUT_CHARS, TooLong

SPECIAL_TOKEN, BAD_ROW, LOST_BYTES = 1, 2, 4  # flags; an encoder may use higher bits for its own
REFERENCE_SLOWNESS = 50
CHAT_SLOWNESS = 5
SHORT_RECORD = 40
RECORD = np.dtype([("chunk", "<i4"), ("start", "<i8"), ("length", "<u4"), ("flags", "<u2")])
_STORED = np.dtype([("index", "<u4"), ("start", "<i8"), ("length", "<u4"), ("flags", "<u2")])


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


@dataclass
class Records:
    """Where in the cache each row's items are. A slice of it can be sent to workers."""

    paths: list[str]
    table: Array  # of RECORD
    problems: dict[int, str] = field(default_factory=dict)
    checksums: dict[int, int] = field(default_factory=dict)  # of the chunks that are cache entries

    def take(self, selection: Array | slice) -> Records:
        return Records(self.paths, self.table[selection], checksums=self.checksums)

    def read(self, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        """All records' items back to back, and the offsets that part them."""
        offsets = offsets_of(self.table["length"])
        items = np.empty(offsets[-1], dtype)
        self.copy_into(items, offsets[:-1])
        return items, offsets

    def copy_into(self, out: Array, destinations: Array) -> None:
        """Write each record's items at its destination, leaving out what falls outside `out`."""
        begins = np.clip(destinations, 0, len(out))
        sizes = np.clip(destinations + self.table["length"], 0, len(out)) - begins
        sources = self.table["start"] + (begins - destinations)
        for chunk, members in groups(self.table["chunk"]):
            path = self.paths[chunk]
            data = reopened(path, self.checksums[chunk]) if chunk in self.checksums else mapped(path)
            members = members[sizes[members] > 0]
            _copy(
                np.frombuffer(data, out.dtype, len(data) // out.itemsize),
                sources[members],
                sizes[members],
                out,
                begins[members],
            )


def _copy(items: Array, sources: Array, sizes: Array, out: Array, begins: Array) -> None:
    if sizes.sum() < SHORT_RECORD * len(sizes):  # an index for each item beats a slice for each record
        order = np.argsort(sources)
        sources, sizes, begins = sources[order], sizes[order], begins[order]
        out[ranges(begins, sizes)] = items[ranges(sources, sizes)]
        return
    data, target = items.view(np.uint8).data, out.view(np.uint8).data
    for begin, source, size in zip(
        *((values * out.itemsize).tolist() for values in (begins, sources, sizes)), strict=True
    ):
        target[begin : begin + size] = data[source : source + size]


@dataclass(frozen=True)
class _Task:
    part: RowSelection
    allow_special_tokens: bool


def slowness_of(job: Job[Any], tokenizer: str, rows: Rows) -> int:
    """What `RowEncoder.slowness` is for these rows under the named tokenizer."""
    if job.input(tokenizer).manifest.stats["engine"] != "gigatoken":
        return REFERENCE_SLOWNESS
    return CHAT_SLOWNESS if any(file.content.columns.conversation for file in rows.files) else 1


def encode_rows(
    job: Job[Any], rows: Rows, positions: Array, encoder: RowEncoder, *, with_preference: bool = False
) -> Records:
    """A record for each position. Only rows that the cache lacks are read and tokenized."""
    keys = {
        (allow, conversation): cache_key(allow, encoder.key(conversation=conversation))
        for allow, conversation in product((False, True), repeat=2)
    }
    parts = parts_of(
        job, rows, positions, "tokens", lambda file: keys[file.allow_special_tokens, file.content.columns.conversation]
    )
    files = (rows.files[rows.table["file"][positions[slots[0]]]] for _, slots, _ in parts)
    tasks = [
        _Task(replace(part, with_preference=with_preference), file.allow_special_tokens)
        for (part, _, _), file in zip(parts, files, strict=True)
    ]
    cache = job.cache("tokens", [])
    paths = [cache.path(task.part.unit.key) for task in tasks]
    costs = [
        task.part.bytes // 30 if path.exists() else task.part.bytes * encoder.slowness + task.part.unit.opening_cost
        for task, path in zip(tasks, paths, strict=True)
    ]
    records = Records(list(map(str, paths)), np.zeros(len(positions), RECORD))
    for chunk, result in job.workers.each(
        partial(_encode_part, cache, encoder), tasks, label="tokenizing", costs=costs
    ):
        stored, problems, records.checksums[chunk], work = result
        job.work.update(work)
        part, slots, inverse = parts[chunk]
        found = stored[np.searchsorted(stored["index"], part.indices)[inverse]]
        records.table["chunk"][slots] = chunk
        for name in ("start", "length", "flags"):
            records.table[name][slots] = found[name]
        for at in np.flatnonzero(found["flags"] & BAD_ROW).tolist():
            records.problems[int(slots[at])] = problems[int(found["index"][at])]
    return records


def drop_unusable(ledger: DropLedger, positions: Array, records: Records) -> Array:
    """Drop the rows that the encoder flagged, within each source's `max_bad_rows`. Returns a mask of the rest."""
    rows, flags = ledger.rows, records.table["flags"]
    bad: Counter[str] = Counter()
    for slot in sorted(records.problems, key=lambda slot: positions[slot]):
        file = rows.files[rows.table["file"][positions[slot]]]
        bad[file.source] += 1
        if bad[file.source] > file.max_bad_rows:
            fix = f"Mend them, use another `chat_template`, or raise `max_bad_rows` on {file.source} to drop them."
            if len(records.problems) == len(positions):
                fix = "That is all of them, so mend the cause, or use another `chat_template`."
            raise CorpusError(
                f"{rows.place(positions[slot])}: {records.problems[slot]}. {len(records.problems):,} rows fail. {fix}"
            )
    ledger.drop_bad({int(positions[slot]): problem for slot, problem in records.problems.items()})
    ledger.drop(positions[flags & SPECIAL_TOKEN != 0], "special_token")
    return flags & (BAD_ROW | SPECIAL_TOKEN) == 0


def _encode_part(cache: Cache, encoder: RowEncoder, task: _Task) -> tuple[Array, dict[int, str], int, Counter[str]]:
    old = cache.get(task.part.unit.key)
    stored = [np.frombuffer(old.meta["stored"], _STORED) if old else np.empty(0, _STORED)]
    problems: dict[int, str] = old.meta["problems"] if old else {}
    work: Counter[str] = Counter()
    missing = task.part.indices[~np.isin(task.part.indices, stored[0]["index"])] if old else task.part.indices
    if old and not len(missing):
        return stored[0], problems, old.checksum, work
    conversation = task.part.unit.columns.conversation
    with cache.create(task.part.unit.key) as entry:
        if old:
            entry.write(old.payload)
        for indices, texts in read_selection(replace(task.part, indices=missing)):
            try:
                batch = encoder.encode(
                    texts, work, conversation=conversation, allow_special_tokens=task.allow_special_tokens
                )
            except TooLong as error:
                name = task.part.unit.name_at(indices[error.row])
                raise CorpusError(
                    f"{name} has a row that starts {texts[error.row].as_py()[:30]!r} where the "
                    f"tokenizer finds no word boundary for {MAX_UNCUT_CHARS:,} characters, the limit. Cut it up."
                ) from None
            added = np.empty(len(indices), _STORED)
            added["index"], added["length"], added["flags"] = indices, batch.lengths, batch.flags
            added["start"] = batch.starts + entry.size // encoder.dtype.itemsize
            stored.append(added)
            problems |= {int(indices[row]): reason for row, reason in batch.problems.items()}
            entry.write(batch.items)
        table = np.concatenate(stored)
        table = table[np.argsort(table["index"], kind="stable")]
        entry.meta = {"stored": table.tobytes(), "problems": problems}
    return table, problems, entry.checksum, work
