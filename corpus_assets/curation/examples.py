"""A few dropped rows beside their matches: written at build time, so that showing them reads no source."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array
from corpus_assets.core.manifest import Asset, read_json, write_json
from corpus_assets.core.stage import Job
from corpus_assets.curation.settings import Decontaminate, NearDedup
from corpus_assets.curation.text.reference import first_shared, jaccard, read_said
from corpus_assets.sources.format import Rows

EXAMPLES = "examples.json"
PAIRS = 5  # for each benchmark
EXCERPT = 280
READABLE_BYTES = 200_000  # plain Python takes a twentieth of a second over a row of this size
Pairs = tuple[Rows, Array, Rows, Array]  # dropped rows and their matches, each as positions in some rows


def write_examples(job: Job[NearDedup] | Job[Decontaminate], folder: Path, all_pairs: Sequence[Pairs]) -> None:
    examples = []
    for rows, dropped, others, matched in all_pairs:
        readable = np.maximum(rows.table["bytes"][dropped], others.table["bytes"][matched]) <= READABLE_BYTES
        chosen = np.flatnonzero(readable)
        chosen = chosen[np.argsort(dropped[chosen], kind="stable")[:PAIRS]]  # the first rows are the quickest to read
        dropped, matched = dropped[chosen], matched[chosen]
        sides = (dropped.tolist(), read_said(job, rows, dropped), matched.tolist(), read_said(job, others, matched))
        for position, row, match_position, match in zip(*sides, strict=True):
            if isinstance(job.settings, NearDedup):
                evidence: dict[str, object] = {"similarity": round(jaccard(row, match), 2)}
            else:
                evidence = {"shared words": (first_shared(row, match, job.settings.ngram) or "")[:EXCERPT]}
            examples.append(
                {
                    "dropped": rows.place(position),
                    "its text": _excerpt(row.dialogue),
                    "matched": others.place(match_position),
                    "that text": _excerpt(match.dialogue),
                    **evidence,
                }
            )
    write_json(folder / EXAMPLES, examples)


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line[:EXCERPT] + "…" * (len(line) > EXCERPT)


def preview(_job: Job[Any], asset: Asset) -> dict[str, str]:
    shown = {}
    if hits := asset.manifest.stats.get("hits"):
        shown["hits_by_benchmark"] = markdown.table(("benchmark", "rows that overlap it"), hits.items())
    if examples := read_json(asset.folder / EXAMPLES):
        shown["dropped_pairs"] = markdown.table(list(examples[0]), [list(pair.values()) for pair in examples])
    return shown
