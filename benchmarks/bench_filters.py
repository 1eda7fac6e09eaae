"""Filters, rewriting, paragraphs and the export of rows, beside datatrove and pyarrow."""

from __future__ import annotations

import json
import time
from collections.abc import Generator, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import pyarrow.parquet as pq
import pycld2

from benchmarks.harness import PEER_SCRIPTS, PEERS_PYTHON, Bench, Row, build, timed
from corpus_assets.core.parallel.local_pool import local_cores

SIZE, FILE_BYTES, PEER_BYTES = 500_000_000, 25_000_000, 3_000_000


def _english(bench: Bench) -> list[str]:
    texts = (
        text
        for path in sorted(bench.corpus.glob("prose/*.parquet"))
        for text in pq.read_table(path)["text"].to_pylist()
    )
    return [text for text in texts if pycld2.detect("".join(filter(str.isprintable, text[:20_000])))[2][0][1] == "en"]


def _write_repeated(texts: list[str], folder: Path, size: int) -> None:
    """Each copy under a first line of its own."""
    folder.mkdir()
    numbered = enumerate(cycle(texts))
    for part in range(size // FILE_BYTES):
        with open(folder / f"{part:04}.jsonl", "w") as file:
            while file.tell() < FILE_BYTES:
                number, text = next(numbered)
                print(json.dumps({"text": f"This is copy number {number}.\n{text}"}, ensure_ascii=False), file=file)


def rows(bench: Bench) -> Iterator[Row]:
    texts = _english(bench)
    rate = yield from _beside_datatrove(bench, texts)
    _write_repeated(texts, bench.work / "english", SIZE)
    web = {"kind": "source", "files": str(bench.work / "english")}
    good = {"kind": "filter", "sources": ["web"], "quality": "fineweb"}
    tidy = {"kind": "rewrite", "sources": ["good"], "steps": ["redact_pii"]}
    plain, full = (
        bench.recipe("plain", web=web, good=good),
        bench.recipe("full", web=web, good=good | {"language": "en"}, tidy=tidy),
    )
    runs = bench.alternate(partial(build, plain), partial(build, full))
    for job, run, target in zip(
        ("`quality: fineweb`", "with `language` and `redact_pii` too"), runs, (100, 40), strict=True
    ):
        ours = run.assets["web"]["stats"]["text_bytes"] / 1e6 / run.seconds
        yield Row(
            f"{job}, {SIZE / 1e6:.0f} MB of English",
            f"{run.seconds:.1f} s, {ours:.0f} MB/s, {run.peak_mb:,.0f} MB",
            f"datatrove's four filters alone, one core's rate times {local_cores()}: {rate:.2f} MB/s",
            f"{ours / rate:.0f}× the rate",
            f"{target}×",
            ours / rate >= target,
        )
    idle = build(plain, cold=False)
    changed = build(bench.recipe("plain", web=web, good=good | {"thresholds": {"min_words": 80}}), cold=False)
    ratio, read = changed.seconds / idle.seconds, changed.assets["good"]["work"]["bytes_scored"]
    result = f"{ratio:.1f}× its time, {read} bytes scored"
    yield Row(
        "a new threshold",
        f"{changed.seconds:.1f} s",
        f"an idle rebuild {idle.seconds:.1f} s",
        result,
        "under 3×",
        ratio < 3 and not read,
    )
    yield from _paragraphs_and_export(bench)
    _write_repeated(texts, bench.work / "tenfold", 10 * SIZE)
    large = build(
        bench.recipe(
            "full", web=web | {"files": str(bench.work / "tenfold")}, good=good | {"language": "en"}, tidy=tidy
        )
    )
    yield Row(
        "all three on ten times as much",
        f"{large.seconds:.0f} s",
        "",
        f"{large.peak_mb:,.0f} MB",
        "under 1,500 MB",
        large.peak_mb < 1500,
    )


def _beside_datatrove(bench: Bench, texts: list[str]) -> Generator[Row, None, float]:
    """Returns its rate in MB/s. Long pages nearly all fail some rule, so they are cut to the size of web pages."""
    pages = [text[start : start + 4000] for text in texts for start in range(0, len(text), 4000)]
    pages = [page for page in pages[:: 1 + 4000 * len(pages) // PEER_BYTES] if page.strip()]
    path = bench.work / "pages.jsonl"
    path.write_text("".join(json.dumps({"text": page}) + "\n" for page in pages))
    theirs = json.loads(timed([PEERS_PYTHON, PEER_SCRIPTS / "datatrove_filters.py", path]).stdout)
    recipe = bench.recipe(
        "pages",
        web={"kind": "source", "files": str(path)},
        good={"kind": "filter", "sources": ["web"], "quality": "fineweb"},
    )
    build(recipe)
    kept = pq.read_table(recipe.parent / "build/good/signals.parquet")["kept"].to_pylist()
    agreement = sum(ours == (verdict is None) for ours, verdict in zip(kept, theirs["verdicts"], strict=True)) / len(
        kept
    )
    peer = f"datatrove keeps {theirs['verdicts'].count(None):,}"
    yield Row(
        f"keep or drop, {len(kept):,} pages of English",
        f"keeps {sum(kept):,}",
        peer,
        f"{agreement:.1%} agree",
        "95%",
        agreement >= 0.95,
    )
    return sum(len(page.encode()) for page in pages) / 1e6 / theirs["seconds"] * local_cores()


def _paragraphs_and_export(bench: Bench) -> Iterator[Row]:
    files = sorted(bench.corpus.glob("prose/*.parquet"))
    recipe = bench.recipe(
        "paragraphs",
        web={"kind": "source", "files": list(map(str, files))},
        paragraphs={"kind": "paragraph_dedup", "sources": ["web"]},
        public={"kind": "export", "input": "web", "format": "parquet"},
    )
    assets = build(recipe).assets
    rate = assets["web"]["stats"]["text_bytes"] / 1e6 / assets["paragraphs"]["seconds"]
    yield Row(
        "`paragraph_dedup` of the prose, the step alone",
        f"{assets['paragraphs']['seconds']:.1f} s",
        "",
        f"{rate:.0f} MB/s",
        "30 MB/s",
        rate >= 30,
    )
    started = time.perf_counter()
    for path in files:
        pq.write_table(pq.read_table(path), bench.work / "rewritten.parquet")
    floor = time.perf_counter() - started
    ratio = assets["public"]["seconds"] / floor
    peer = f"pyarrow rewriting the files {floor:.1f} s"
    yield Row(
        "export of the prose, the step alone",
        f"{assets['public']['seconds']:.1f} s",
        peer,
        f"{ratio:.1f}× its time",
        "at most 2×",
        ratio <= 2,
    )
