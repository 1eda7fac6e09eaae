"""Very many short rows: the time beside release 0.1.0, the building process's share of the work, and its memory."""

from __future__ import annotations

import io
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness import Bench, Row, Run, build, timed
from benchmarks.shapes import write_short_rows

RELEASE = "43a9035"
ROWS = 10_000_000
TOKENIZER = {"kind": "tokenizer", "pretrained": "gpt2"}


def rows(bench: Bench) -> Iterator[Row]:
    write_short_rows(ROWS, bench.corpus, bench.work / "few")
    entries = _entries("../few", near_dedup=True)
    recipe, released = bench.recipe("now", **entries), bench.recipe("released", **entries)
    sides = partial(build, recipe), partial(_build_with, _checked_out(bench.work / "release"), released)
    ours, theirs = bench.alternate(*sides, repeats=1)
    job, ratio = f"{ROWS:,} rows of nine words: source, `near_dedup`, shards", ours.seconds / theirs.seconds
    peer = f"release 0.1.0: {theirs.seconds:.1f} s, {theirs.builder_mb:,.0f} MB"
    yield Row(job, _figures(ours), peer, f"{ratio:.0%} of its time", "60%", ratio <= 0.6)

    with _cluster() as (address, workers):
        run = build(bench.recipe("now", {"workers": address}, **entries))
        share = run.builder_seconds / (run.builder_seconds + sum(sum(each.cpu_times()[:2]) for each in workers))
    result = f"the building process does {share:.1%} of the processor's work"
    yield Row("the same on two Dask workers", _figures(run), "", result, "under 15%", share < 0.15)

    few = build(bench.recipe("now", **_entries("../few")))
    for folder in ("now", "released", "few"):
        shutil.rmtree(bench.work / folder)
    write_short_rows(10 * ROWS, bench.corpus, bench.work / "many")
    many = build(bench.recipe("now", **_entries("../many")))
    job, ratio = f"{10 * ROWS:,} such rows: source and shards", many.seconds / few.seconds
    met = ratio <= 12 and many.builder_mb < 2000
    yield Row(job, _figures(many), f"a tenth of them: {few.seconds:.1f} s", f"{ratio:.1f}×", "12×; under 2,000 MB", met)


def _entries(files: str, *, near_dedup: bool = False) -> dict[str, dict[str, object]]:
    curated = {"unique": {"kind": "near_dedup", "sources": "web"}} if near_dedup else {}
    shards = {"kind": "token_shards", "sources": "unique" if near_dedup else "web", "tokenizer": "tok"}
    return {"web": {"kind": "source", "files": files}, "tok": {**TOKENIZER}, **curated, "shards": {**shards}}


def _figures(run: Run) -> str:
    return f"{run.seconds:.1f} s, {run.builder_mb:,.0f} MB in the building process and {run.peak_mb:,.0f} MB in all"


def _checked_out(folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", RELEASE, "corpus_assets"], cwd=Path(__file__).parent.parent)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def _build_with(checkout: Path, recipe: Path) -> Run:
    shutil.rmtree(recipe.parent / "build", ignore_errors=True)
    return timed([sys.executable, "-m", "corpus_assets", "build", recipe, "--json"], cwd=checkout)


@contextmanager
def _cluster() -> Iterator[tuple[str, list[psutil.Process]]]:
    from distributed import Client, LocalCluster

    with (
        LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None, memory_limit=0) as cluster,
        Client(cluster) as client,
    ):
        yield cluster.scheduler_address, [psutil.Process(pid) for pid in client.run(_own_pid).values()]


def _own_pid() -> int:
    return psutil.Process().pid
