"""A few dropped rows beside their matches: written at build time, so that showing them reads no source."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from corpus_assets.core import markdown
from corpus_assets.core.manifest import Asset, read_json, write_json
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Table
from corpus_assets.curation.settings import Decontaminate, NearDedup
from corpus_assets.curation.text.reference import first_shared, jaccard, read_said
from corpus_assets.sources.format import ROW
from corpus_assets.sources.row_set import RowSet

EXAMPLES = "examples.json"
PAIRS = 5  # for each benchmark
EXCERPT = 280
READABLE_BYTES = 200_000  # plain Python takes a twentieth of a second over a row of this size
LOOKED_AT = 200  # pairs, among which the readable ones are shown


class Pairs(NamedTuple):
    rows: RowSet
    others: RowSet
    dropped: Table  # with each one's `position` in the rows, and its `matched_position` in the others


def write_examples(job: Job[NearDedup] | Job[Decontaminate], folder: Path, all_pairs: Sequence[Pairs]) -> None:
    examples = []
    for rows, others, table in all_pairs:
        first = table.first(count=LOOKED_AT)  # The first rows are the quickest to read.
        dropped = rows.table.take(first["position"], *ROW)
        matched = others.with_withheld.take(first["matched_position"], *ROW)
        chosen = np.flatnonzero(np.maximum(dropped["bytes"], matched["bytes"]) <= READABLE_BYTES)[:PAIRS]
        dropped, matched = dropped[chosen], matched[chosen]
        sides = zip(read_said(job, rows, dropped), read_said(job, others, matched), strict=True)
        for number, (row, match) in enumerate(sides):
            if isinstance(job.settings, NearDedup):
                evidence: dict[str, object] = {"similarity": round(jaccard(row, match), 2)}
            else:
                evidence = {"shared words": (first_shared(row, match, job.settings.ngram) or "")[:EXCERPT]}
            examples.append(
                {
                    "dropped": rows.place(dropped, number),
                    "its text": _excerpt(row.dialogue),
                    "matched": others.place(matched, number),
                    "that text": _excerpt(match.dialogue),
                    **evidence,
                }
            )
    write_json(folder / EXAMPLES, examples)


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= EXCERPT else f"{line[:EXCERPT]}…"


def preview(_job: Job[Any], asset: Asset) -> dict[str, str]:
    shown = {}
    if hits := asset.manifest.stats.get("hits"):
        shown["hits_by_benchmark"] = markdown.table(("benchmark", "rows that overlap it"), hits.items())
    if examples := read_json(asset.folder / EXAMPLES):
        shown["dropped_pairs"] = markdown.table(list(examples[0]), [list(pair.values()) for pair in examples])
    return shown
