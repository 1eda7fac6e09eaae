"""Publishing rows with new texts. Only those that changed are stored, and a row keeps its split, key and origin."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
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
from corpus_assets.rows.batch import RowBatch, RowError
from corpus_assets.rows.messages import plain_messages, with_messages
from corpus_assets.rows.narrowing import require_some_kept, write_narrowed
from corpus_assets.rows.verdicts import drop_by_reason
from corpus_assets.sources.conversations import BadRow
from corpus_assets.sources.edits import EDITS, Edits, joined_edits, read_edits, write_edits
from corpus_assets.sources.format import FLAGGED_REPLY, Rows
from corpus_assets.sources.formats.base import MAX_ROW_BYTES
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.parts import locate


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


def publish_rewritten(
    job: Job[Any], folder: Path, rows: Rows, results: Iterable[tuple[Array, pa.Table]], *, redacted: bool = False
) -> Stats:
    """`results` has the `changes` of some positions in `with_withheld(rows)`."""
    table = np.concatenate([rows.table, rows.withheld])
    edits = _EditsWriter(job, folder, replace(rows, table=table))
    ledger, reasons, count = DropLedger(rows), [], 0
    for positions, found in results:
        changed = to_numpy(found["text"].is_valid())
        edits.add(positions[changed], found["text"].drop_null().combine_chunks())
        for field in ("text_hash", "text_hash_low", "bytes"):
            table[field][positions] = to_numpy(found[field])
        table["flags"][positions] |= to_numpy(found["flags"])
        offered = positions < len(rows)
        count += int(np.sum(changed & offered & to_numpy(found["reason"].is_null())))
        reasons.append((positions[offered], found["reason"].filter(to_arrow(offered)).combine_chunks()))
    if reasons:
        positions = np.concatenate([at for at, _ in reasons])
        order = np.argsort(positions)
        drop_by_reason(ledger, positions[order], pa.concat_arrays([each for _, each in reasons]).take(order), "rewrite")
    files = [
        msgspec.structs.replace(file, edits=own, redacted=file.redacted or redacted)
        for file, own in zip(rows.files, edits.by_file(), strict=True)
    ]
    ledger.rows = Rows(files, table[: len(rows)], table[len(rows) :], rows.kinds)
    require_some_kept(job, ledger)
    return write_narrowed(folder, ledger) | {"rows_rewritten": count}


class _EditsWriter:
    def __init__(self, job: Job[Any], folder: Path, rows: Rows) -> None:
        self._job, self._folder, self._rows = job, folder, rows
        self._paths = [path for file in rows.files for _, path in zip_longest(file.pieces, file.edits)]
        self._pieces, self._indices = locate(rows, np.arange(len(rows)))
        self._order = np.argsort(self._pieces, kind="stable")

    def add(self, positions: Array, texts: pa.LargeStringArray) -> None:
        for piece, members in groups(self._pieces[positions]):
            indices, firsts = np.unique(self._indices[positions[members]], return_index=True)
            edits = Edits(indices, texts.take(to_arrow(members[firsts])))
            if earlier := self._paths[piece]:
                is_own = earlier.startswith(own := f"{self._job.name}/")
                path = self._folder / earlier.removeprefix(own) if is_own else self._job.store.output / earlier
                edits = self._over(read_edits(path), edits, piece)
            self._paths[piece] = f"{self._job.name}/{write_edits(self._folder, edits)}"

    def _over(self, earlier: Edits, edits: Edits, piece: int) -> Edits:
        """A row that has been dropped since is left out, as its text has not been through this rewriter."""
        low, high = np.searchsorted(self._pieces, [piece, piece + 1], sorter=self._order)
        stays = np.isin(earlier.rows, self._indices[self._order[low:high]]) & ~np.isin(earlier.rows, edits.rows)
        both = joined_edits([Edits(earlier.rows[stays], earlier.texts.filter(to_arrow(stays))), edits])
        order = np.argsort(both.rows)
        return Edits(both.rows[order], both.texts.take(to_arrow(order)))

    def by_file(self) -> list[tuple[str | None, ...]]:
        """It removes the files that a later one for the same piece has replaced."""
        used = set(self._paths)
        for path in self._folder.glob(f"{EDITS}/*"):
            if f"{self._job.name}/{EDITS}/{path.name}" not in used:
                path.unlink()
        firsts = offsets_of([len(file.pieces) for file in self._rows.files]).tolist()
        return [tuple(self._paths[first:last]) for first, last in pairwise(firsts)]
