"""The paragraph stage: hash each long paragraph, find the later copies, and cut them out of their documents."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from corpus_assets.core.arrays import (
    Array,
    offsets_of,
    ranges,
    slices,
    string_buffers,
    strings,
    to_arrow,
    to_numpy,
)
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Stage, Stats, check
from corpus_assets.curation.settings import ParagraphDedup
from corpus_assets.rows.batch import Reading, RowBatch, read_row_batches
from corpus_assets.rows.checks import REWRITER_CHECKS, sampled_texts
from corpus_assets.rows.mapping import map_batches
from corpus_assets.rows.narrowing import with_withheld
from corpus_assets.rows.rewriting import changes, publish_rewritten
from corpus_assets.sources.format import TEST, Rows
from corpus_assets.sources.parts import parts_of
from corpus_assets.sources.reading import RowSelection
from corpus_assets.sources.selection import input_rows

VERSION = 1
_BREAK = re.compile(rb"(\n(?:[ \t\r]*\n)+)")
# A character of Chinese or Japanese counts as a word, as those have no spaces.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


def build(job: Job[ParagraphDedup], folder: Path) -> Stats:
    rows, _ = input_rows(job, job.settings.sources)
    every = with_withheld(rows)
    positions, numbers = _later_copies(job, every, len(rows))
    results = _without(job, every, positions, numbers)
    return publish_rewritten(job, folder, rows, results) | {"paragraphs_removed": len(positions)}


def _hash_paragraphs(min_words: int, batch: RowBatch) -> dict[str, pa.Array]:
    """For each row, the number and the hash of each paragraph that is long enough. Spacing does not count."""
    counts, hashes = [], []
    numbers: list[int] = []
    for text in slices(*string_buffers(batch.texts)):
        before = len(numbers)
        for number, paragraph in enumerate(() if batch.is_conversation else _BREAK.split(text)[::2]):
            words = paragraph.split()
            if len(words) >= min_words or (
                not paragraph.isascii() and len(_UNSPACED.findall(paragraph.decode())) >= min_words
            ):
                numbers.append(number)
                hashes.append(xxhash.xxh3_64_intdigest(b" ".join(words)))
        counts.append(len(numbers) - before)
    offsets = to_arrow(offsets_of(counts))
    return {
        "number": pa.LargeListArray.from_arrays(offsets, to_arrow(np.array(numbers, np.uint32))),
        "hash": pa.LargeListArray.from_arrays(offsets, to_arrow(np.array(hashes, np.uint64))),
    }


def _later_copies(job: Job[ParagraphDedup], rows: Rows, offered: int) -> tuple[Array, Array]:
    """Each one's row and its number there, by row. Test rows come first, then validation rows, then training rows."""
    if not len(rows):
        return np.empty(0, np.int64), np.empty(0, np.uint32)
    min_words = job.settings.min_words
    function, version = partial(_hash_paragraphs, min_words), ("paragraphs", VERSION, min_words)
    mapped = map_batches(job, rows, np.arange(len(rows)), function, version=version, label="hashing", slowness=3)
    job.work["bytes_hashed"] += mapped.bytes_read
    table = mapped.table()
    holders = np.repeat(np.arange(len(rows)), to_numpy(pc.list_value_length(table["hash"])))
    numbers, hashes = (to_numpy(pc.list_flatten(table[name])) for name in ("number", "hash"))
    order = np.argsort(TEST - rows.table["split"][holders], kind="stable")
    later = np.ones(len(hashes), bool)
    later[order[np.unique(hashes[order], return_index=True)[1]]] = False
    later &= holders < offered
    return holders[later], numbers[later]


def _without(job: Job[ParagraphDedup], rows: Rows, holders: Array, numbers: Array) -> Iterator[tuple[Array, pa.Table]]:
    positions, firsts, counts = np.unique(holders, return_index=True, return_counts=True)
    parts, tasks = parts_of(job, rows, positions), []
    for part, slots, inverse in parts:
        # Two equal files are read once, though different paragraphs may go from each.
        tasks.append((part, inverse, counts[slots], numbers[ranges(firsts[slots], counts[slots])]))
    costs = [2 * part.bytes + part.unit.opening_cost for part, *_ in tasks]
    for number, table in job.workers.each(_cut, tasks, label="cutting", costs=costs):
        yield positions[parts[number][1]], table


def _cut(task: tuple[RowSelection, Array, Array, Array]) -> pa.Table:
    part, inverse, counts, numbers = task
    texts = pa.concat_arrays([batch.texts for _, batch in read_row_batches(part, Reading())])
    before, left = RowBatch(texts, False).take(inverse), []
    for text, gone in zip(
        slices(*string_buffers(before.texts)), np.split(numbers, np.cumsum(counts)[:-1]), strict=True
    ):
        pieces: list[bytes] = [b"", *_BREAK.split(text)]  # each paragraph after the break that precedes it
        for number in gone.tolist():
            pieces[2 * number : 2 * number + 2] = b"", b""
        remaining = dropwhile(lambda piece: not piece.strip(), pieces)
        left.append(b"".join(remaining))
    emptied = to_arrow(np.array([not text for text in left]))
    reasons = pc.if_else(emptied, "duplicate_paragraphs", pa.nulls(len(left), pa.string()))
    return pa.table(changes(before, replace(before, texts=pc.if_else(emptied, before.texts, strings(left))), reasons))


@check()
def sampled_paragraphs_are_distinct(job: Job[ParagraphDedup], asset: Asset) -> str:
    """Among sampled documents, read again, no paragraph of `min_words` stands twice."""
    rows, positions, texts = sampled_texts(job, asset)
    seen: dict[str, str] = {}
    for position, text in zip(positions.tolist(), texts, strict=True):
        if rows.files[rows.table["file"][position]].content.columns.conversation:
            continue
        for paragraph in re.split(r"\n[ \t\r]*\n", text):
            words = re.findall(r"\S+", paragraph, re.ASCII)
            if len(words) >= job.settings.min_words:
                if (spelled := " ".join(words)) in seen:
                    raise CheckFailed(f"{rows.place(position)} repeats a paragraph of {seen[spelled]}.")
                seen[spelled] = rows.place(position)
    return f"{len(seen):,} paragraphs of {len(texts):,} rows."


STAGE = Stage(version=VERSION, build=build)
CHECKS = [*REWRITER_CHECKS, sampled_paragraphs_are_distinct]
