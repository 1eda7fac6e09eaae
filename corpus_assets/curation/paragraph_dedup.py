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
    slices,
    string_buffers,
    strings,
    to_arrow,
    to_numpy,
)
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Stage, Stats, check
from corpus_assets.core.tables import Frame, Table
from corpus_assets.curation.settings import ParagraphDedup
from corpus_assets.rows.batch import Reading, RowBatch, read_row_batches
from corpus_assets.rows.checks import REWRITER_CHECKS, sampled_texts
from corpus_assets.rows.holdout import later_copies
from corpus_assets.rows.mapping import map_batches
from corpus_assets.rows.results import Results
from corpus_assets.rows.rewriting import changes, publish_rewritten
from corpus_assets.rows.units import UnitTask
from corpus_assets.sources.row_set import ORIGIN, RowSet, input_rows

VERSION = 1
_BREAK = re.compile(rb"(\n(?:[ \t\r]*\n)+)")
# A character of Chinese or Japanese counts as a word, as those have no spaces.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


def build(job: Job[ParagraphDedup], folder: Path) -> Stats:
    rows = input_rows(job, job.settings.sources)
    copies = _later_copies(job, rows)
    return publish_rewritten(job, folder, rows, _cut, details=copies) | {"paragraphs_removed": copies.max_rows}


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


def _later_copies(job: Job[ParagraphDedup], rows: RowSet) -> Table:
    """Each one's row and its `number` there. Test rows come first, then validation rows, then training rows."""
    min_words, offered = job.settings.min_words, len(rows)
    function, version = partial(_hash_paragraphs, min_words), ("paragraphs", VERSION, min_words)
    mapped = map_batches(job, rows, rows.with_withheld, function, version=version, label="hashing", slowness=3)
    job.work["bytes_hashed"] += mapped.bytes_read
    copies = mapped.table(_paragraphs).stored().ranged("hash").map(partial(later_copies, ["hash"]))
    return copies.filter(lambda frame: frame["position"] < offered).select(*ORIGIN, "number").stored()


def _paragraphs(rows: Frame, results: Results) -> Frame:
    lists = {name: results.arrow(name) for name in ("number", "hash")}
    holders = rows[np.repeat(np.arange(len(rows)), to_numpy(pc.list_value_length(lists["hash"])))]
    return holders.select(*ORIGIN, "split") | {name: to_numpy(values.flatten()) for name, values in lists.items()}


def _cut(task: UnitTask, rows: Frame, copies: Frame) -> Iterator[tuple[Array, pa.Table]]:
    if not len(copies):
        return
    copies = copies[np.argsort(copies["position"], kind="stable")]
    positions, counts = np.unique(copies["position"], return_counts=True)
    holders = np.searchsorted(rows["position"], positions)
    selection, inverse = task.selection(rows[holders])
    texts = pa.concat_arrays([batch.texts for _, batch in read_row_batches(selection, Reading())])
    before, left = RowBatch(texts, False).take(inverse), []
    for text, gone in zip(
        slices(*string_buffers(before.texts)), np.split(copies["number"], np.cumsum(counts)[:-1]), strict=True
    ):
        pieces: list[bytes] = [b"", *_BREAK.split(text)]  # each paragraph after the break that precedes it
        for number in gone.tolist():
            pieces[2 * number : 2 * number + 2] = b"", b""
        remaining = dropwhile(lambda piece: not piece.strip(), pieces)
        left.append(b"".join(remaining))
    emptied = to_arrow(np.array([not text for text in left]))
    reasons = pc.if_else(emptied, "duplicate_paragraphs", pa.nulls(len(left), pa.string()))
    after = replace(before, texts=pc.if_else(emptied, before.texts, strings(left)))
    yield holders, pa.table(changes(before, after, reasons))


@check()
def sampled_paragraphs_are_distinct(job: Job[ParagraphDedup], asset: Asset) -> str:
    """Among sampled documents, read again, no paragraph of `min_words` stands twice."""
    rows, sample, texts = sampled_texts(job, asset)
    seen: dict[str, str] = {}
    for number, text in enumerate(texts):
        if rows.files[sample["file"][number]].content.columns.conversation:
            continue
        for paragraph in re.split(r"\n[ \t\r]*\n", text):
            words = re.findall(r"\S+", paragraph, re.ASCII)
            if len(words) >= job.settings.min_words:
                if (spelled := " ".join(words)) in seen:
                    raise CheckFailed(f"{rows.place(sample, number)} repeats a paragraph of {seen[spelled]}.")
                seen[spelled] = rows.place(sample, number)
    return f"{len(seen):,} paragraphs of {len(texts):,} rows."


STAGE = Stage(version=VERSION, build=build)
CHECKS = [*REWRITER_CHECKS, sampled_paragraphs_are_distinct]
