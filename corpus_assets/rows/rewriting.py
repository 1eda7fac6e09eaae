"""Publishing rows with new texts. Only those that changed are stored, and a row keeps its split, key and origin."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from corpus_assets.core.arrays import Array, groups, offsets_of, slices, string_buffers, strings, to_arrow, to_numpy
from corpus_assets.core.stage import Job, Stats
from corpus_assets.core.tables import Frame, Partition, Shared, Table
from corpus_assets.rows.batch import RowBatch, RowError
from corpus_assets.rows.mapping import Lookup
from corpus_assets.rows.messages import plain_messages, with_messages
from corpus_assets.rows.units import Locator, UnitTask, units_of
from corpus_assets.rows.verdicts import drop_by_reason, require_some_kept
from corpus_assets.sources.conversations import BadRow
from corpus_assets.sources.edits import Edits, joined_edits, read_edits, write_edits
from corpus_assets.sources.format import FLAGGED_REPLY, ROW
from corpus_assets.sources.formats.base import MAX_ROW_BYTES
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import RowSet

# For a work unit, its rows and any details about them: some of those rows by their number, and their `changes`.
Change = Callable[[UnitTask, Frame, Frame], Iterable[tuple[Array, pa.Table]]]
_REPLACED = ("text_hash", "text_hash_low", "bytes")


def with_contents(batch: RowBatch, contents: Sequence[Any], origin: str) -> tuple[RowBatch, Array]:
    """The batch with these texts or messages, and a mask of the rows to drop, which stay as they were."""
    texts, dropped = batch.texts.to_pylist(), np.zeros(len(batch), bool)
    for position, content in enumerate(contents):
        try:
            text = (
                None if content is None else _as_text(texts[position], content, is_conversation=batch.is_conversation)
            )
        except (BadRow, UnicodeEncodeError, TypeError) as error:
            wanted = "a list of messages" if batch.is_conversation else "a string"
            raise RowError(position, f"{origin} returned what is not {wanted} or None: {error}.") from None
        if text is None:
            dropped[position] = True
        else:
            texts[position] = text
    return replace(batch, texts=strings(texts)), dropped


def _as_text(before: str, content: Any, *, is_conversation: bool) -> bytes | None:
    """None if it says nothing."""
    if not isinstance(content, list if is_conversation else str):
        raise BadRow(f"it is of type {type(content).__name__}")
    if isinstance(content, str):
        return content.encode() if content.strip() else None
    conversation = msgspec.json.decode(before)
    if content == plain_messages(conversation):
        return before.encode()
    conversation = with_messages(conversation, content)
    says_something = any(turn["content"].strip() or "tool_calls" in turn for turn in conversation["messages"])
    return msgspec.json.encode(conversation) if says_something else None


def changes(before: RowBatch, after: RowBatch, reasons: pa.Array) -> dict[str, pa.Array]:
    """What `publish_rewritten` needs to know of a batch. `reasons` is null where a row is kept."""
    changed = to_numpy(pc.not_equal(before.texts, after.texts))
    offsets, data = string_buffers(after.texts)
    if len(overlong := np.flatnonzero(np.diff(offsets) > MAX_ROW_BYTES)):
        raise RowError(int(overlong[0]), f"its new text is over the limit of {MAX_ROW_BYTES:,} bytes.")
    digests = b"".join([xxhash.xxh3_128_digest(text, int(after.is_conversation)) for text in slices(offsets, data)])
    hashes = np.frombuffer(digests, ">u8").astype(np.uint64)
    flagged = _barred_replies(after) > _barred_replies(before)
    return {
        "text": pc.if_else(to_arrow(changed), after.texts, pa.nulls(len(after), pa.large_string())),
        "text_hash": to_arrow(hashes[::2]),
        "text_hash_low": to_arrow(hashes[1::2]),
        "bytes": to_arrow(np.diff(offsets)),
        "flags": to_arrow(flagged * np.uint8(FLAGGED_REPLY)),
        "reason": reasons,
    }


def _barred_replies(batch: RowBatch) -> Array:
    if not batch.is_conversation:
        return np.zeros(len(batch), int)
    turns = (conversation["messages"] for conversation in batch.conversations())
    return np.array([sum("weight" in turn or "untrained" in turn for turn in each) for each in turns])


def looked_up(
    offered: int, of_offered: Lookup, of_withheld: Lookup | None, _task: UnitTask, frame: Frame, _details: Frame
) -> Iterator[tuple[Array, pa.Table]]:
    """The Change of a kind that has mapped its rows to their `changes`."""
    for lookup, mask in ((of_offered, frame["position"] < offered), (of_withheld, frame["position"] >= offered)):
        if lookup and mask.any():
            yield np.flatnonzero(mask), lookup(frame[mask])


def publish_rewritten(
    job: Job[Any], folder: Path, rows: RowSet, change: Change, *, details: Table | None = None, redacted: bool = False
) -> Stats:
    """The workers write the changed texts, a work unit at a time. `details` has the `file` and `row` of some rows."""
    units, offered = units_of(job, rows, rows.with_withheld), len(rows)
    paths = [path for file in rows.files for _, path in zip_longest(file.pieces, file.edits)]
    writer = _EditsWriter(job.store.output, folder, units.locator, rows.table.share(paths))
    own_details = units.group(details or Table(job.workers, [])).partitions
    costs = [task.cost(2) if own.rows else task.bytes // 10 for task, own in zip(units.tasks, own_details, strict=True)]
    rewritten = (
        units.group(rows.with_withheld)
        .zip(zip(units.tasks, own_details, strict=True), partial(_rewritten, change, writer), costs)
        .stored("rewriting")
    )
    written = rewritten.filter(lambda frame: to_numpy(frame.column("edits").is_valid())).select("range", "edits").read()
    paths = list(paths)
    for number, name in zip(written["range"].tolist(), written["edits"].tolist(), strict=True):
        paths[number] = f"{job.name}/{name}"
    bounds = pairwise(offsets_of([len(file.pieces) for file in rows.files]).tolist())
    files = [
        msgspec.structs.replace(file, edits=tuple(paths[first:last]), redacted=file.redacted or redacted)
        for file, (first, last) in zip(rows.files, bounds, strict=True)
    ]
    in_order = rewritten.select("position", *ROW, "reason", "is_changed").sorted("position", rewritten.max_rows + 1)
    table, withheld = (
        in_order.filter(lambda frame: frame["position"] < offered).stored(),
        in_order.filter(lambda frame: frame["position"] >= offered),
    )
    ledger = DropLedger(RowSet(files, table, withheld, rows.kinds))
    drop_by_reason(ledger, table, "rewrite")
    require_some_kept(job, ledger)
    return ledger.write_with_rows(folder) | {"rows_rewritten": ledger.kept.total(lambda frame: frame["is_changed"])}


@dataclass(frozen=True)
class _EditsWriter:
    output: Path
    folder: Path
    locator: Shared[Locator]
    earlier: Shared[list[str | None]]  # for each range of a file, the edits that it comes with

    def write(self, rows: Frame, changed: Array, texts: pa.LargeStringArray) -> Frame:
        """Adds each row's `range` and, on one row of each range that has changed, the name of its new `edits`."""
        rows, names = self.locator.value.located(rows), {}
        for number, members in groups(rows["range"][changed]):
            indices, firsts = np.unique(rows["index_in_range"][changed[members]], return_index=True)
            edits = Edits(indices, texts.take(to_arrow(members[firsts])))
            if earlier := self.earlier.value[number]:
                present = rows["index_in_range"][rows["range"] == number]
                edits = _over(read_edits(self.output / earlier), edits, present)
            names[int(changed[members[0]])] = write_edits(self.folder, edits)
        named = np.full(len(rows), -1)
        named[list(names)] = np.arange(len(names))
        return rows | {"edits": strings(list(names.values())).take(to_arrow(named, named >= 0))}


def _over(earlier: Edits, edits: Edits, present: Array) -> Edits:
    """A row that has been dropped since is left out, as its text has not been through this rewriter."""
    stays = np.isin(earlier.rows, present) & ~np.isin(earlier.rows, edits.rows)
    both = joined_edits([Edits(earlier.rows[stays], earlier.texts.filter(to_arrow(stays))), edits])
    order = np.argsort(both.rows)
    return Edits(both.rows[order], both.texts.take(to_arrow(order)))


def _rewritten(change: Change, writer: _EditsWriter, rows: Frame, work: tuple[UnitTask, Partition]) -> Frame:
    task, details = work
    columns = {name: rows[name].copy() for name in (*_REPLACED, "flags")}
    texts, reasons = [strings([])], [pa.nulls(1, pa.string())]
    changed, reason_numbers = [np.empty(0, np.int64)], np.zeros(len(rows), np.int64)
    for numbers, found in change(task, rows, details.read()):
        for name in _REPLACED:
            columns[name][numbers] = to_numpy(found[name])
        columns["flags"][numbers] |= to_numpy(found["flags"])
        changed.append(numbers[to_numpy(found["text"].is_valid())])
        texts += found["text"].drop_null().chunks
        reason_numbers[numbers] = sum(map(len, reasons)) + np.arange(len(numbers))
        reasons += found["reason"].chunks
    rows = writer.write(rows, np.concatenate(changed), pa.concat_arrays(texts))
    return (
        rows.select("position", *ROW, "range", "edits")
        | columns
        | {
            "reason": pa.concat_arrays(reasons).take(to_arrow(reason_numbers)),
            "is_changed": np.isin(np.arange(len(rows)), np.concatenate(changed)),
        }
    )
