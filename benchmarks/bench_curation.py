"""Near-duplicate removal and decontamination: speed, and recall on planted pairs."""

from __future__ import annotations

import json
import os
import random
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks.harness import PEER_SCRIPTS, PEERS_PYTHON, Bench, Row, Run, build, timed
from corpus_assets.curation.text.reference import Said, jaccard

PEER_SHARE = 10  # datatrove reads one document in this many
PLANTED = 2000
QUESTIONS = 2000


def rows(bench: Bench) -> Iterator[Row]:
    files = sorted(bench.corpus.glob("prose/*.jsonl"))
    texts = [json.loads(line)["text"] for path in files for line in path.read_bytes().splitlines()]
    prose = {"kind": "source", "files": [str(path) for path in files]}
    yield _near_dedup(bench, prose, texts)
    yield _decontaminate(bench, prose, texts)
    yield _planted_pairs(bench, texts)


def _write(path: Path, rows: Iterable[dict[str, str]]) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return str(path)


def _megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def _datatrove(bench: Bench) -> Run:
    shutil.rmtree(bench.work / "signatures", ignore_errors=True)
    run = timed([PEERS_PYTHON, PEER_SCRIPTS / "datatrove_minhash.py", bench.work / "slice", bench.work / "signatures"])
    return replace(run, seconds=float(run.stdout))


def _near_dedup(bench: Bench, prose: dict[str, Any], texts: list[str]) -> Row:
    sample, tasks = texts[::PEER_SHARE], len(os.sched_getaffinity(0))
    for task in range(tasks):
        _write(bench.work / f"slice/{task}.jsonl", ({"text": text} for text in sample[task::tasks]))
    recipe = bench.recipe("near_dedup", prose=prose, unique={"kind": "near_dedup", "sources": ["prose"]})
    ours, peer = bench.alternate(partial(build, recipe), partial(_datatrove, bench))
    rate, peer_rate = _megabytes(texts) / ours.seconds, _megabytes(sample) / peer.seconds
    return Row(
        "near-duplicate removal on the prose",
        f"{rate:.1f} MB/s ({ours.seconds:.1f} s, {ours.peak_mb:.0f} MB), all stages",
        f"datatrove, signatures alone, on one document in {PEER_SHARE}, start-up left out: {peer_rate:.2f} MB/s",
        f"{rate / peer_rate:.1f}× the rate",
        "20×",
        rate >= 20 * peer_rate,
    )


def _decontaminate(bench: Bench, prose: dict[str, Any], texts: list[str]) -> Row:
    """Half of the questions are quoted from the prose; the other half have its words in reverse."""
    passages = [text.split()[:100] for text in random.Random(0).sample(texts, QUESTIONS)]
    passages = [words[:: -1 if number % 2 else 1] for number, words in enumerate(passages) if len(words) > 50]
    questions = ({"question": " ".join(words[:50]), "answer": " ".join(words[50:])} for words in passages)
    recipe = bench.recipe(
        "decontaminate",
        prose=prose,
        quiz={"kind": "source", "files": _write(bench.work / "quiz.jsonl", questions)},
        clean={"kind": "decontaminate", "sources": ["prose"], "against": ["quiz"]},
    )
    [ours] = bench.alternate(partial(build, recipe))
    rate = _megabytes(texts) / ours.seconds
    return Row(
        f"decontaminate the prose against {len(passages):,} questions",
        f"{ours.seconds:.1f} s, {ours.peak_mb:.0f} MB",
        "",
        f"{rate:.1f} MB/s",
        "30 MB/s",
        rate >= 30,
    )


def _similarity(one: str, other: str) -> float:
    return jaccard(Said(one, False), Said(other, False))


def _twin(text: str, rng: random.Random) -> str:
    """Cut short, or with words replaced, for a similarity of about 0.9."""
    words = text.split()
    if rng.random() < 0.5:
        return " ".join(words[: round(len(words) * 0.91)])
    for place in rng.sample(range(len(words)), max(1, len(words) // 100)):
        words[place] = f"planted{place}"
    return " ".join(words)


def _planted_pairs(bench: Bench, texts: list[str]) -> Row:
    rng, twins = random.Random(0), {}
    for number in rng.sample(range(len(texts)), len(texts)):
        if 0.9 <= _similarity(texts[number], twin := _twin(texts[number], rng)) < 0.92:
            twins[number] = twin
            if len(twins) == PLANTED:
                break
    everything = [*texts, *twins.values()]
    path = _write(bench.work / "planted.jsonl", ({"text": text} for text in everything))
    recipe = bench.recipe(
        "planted",
        prose={"kind": "source", "files": path, "split": "train"},
        unique={"kind": "near_dedup", "sources": ["prose"]},
    )
    build(recipe)
    dropped = pq.read_table(recipe.parent / "build/unique/dropped.parquet").to_pydict()
    matches = dict(zip(dropped["row"], dropped["matched_row"], strict=True))

    def keeper(row: int) -> int:
        while row in matches:
            row = matches[row]
        return row

    recall = sum(keeper(row) == keeper(twin) for twin, row in enumerate(twins, len(texts))) / len(twins)
    least = min(_similarity(everything[row], everything[match]) for row, match in matches.items())
    return Row(
        f"{len(twins):,} pairs planted in the prose at Jaccard 0.90 to 0.92",
        f"{len(matches):,} rows dropped in all",
        "",
        f"recall {recall:.2%}; least similar match {least:.2f}",
        "99%; 0.5",
        recall >= 0.99 and least >= 0.5,
    )
