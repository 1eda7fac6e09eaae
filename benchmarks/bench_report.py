"""The report's size and the time to write it, for many assets and for many rows."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Row, build, python
from benchmarks.shapes import SHAPES, corpus_rows, write_rows
from corpus_assets.cli.terminal import Terminal
from corpus_assets.core.engine import Engine
from corpus_assets.recipe import load_recipe
from corpus_assets.report.history import HISTORY
from corpus_assets.report.page import page_path, write_report

MOST_SECONDS, MOST_BYTES = 1, 2_000_000
TOKENIZER = {"kind": "tokenizer", "pretrained": "gpt2"}


def rows(bench: Bench) -> Iterator[Row]:
    entries: dict[str, dict[str, object]] = {"tok": TOKENIZER}
    for number in range(33):
        entries |= _chain(str(number), f"raw/part-{number:05}.jsonl")
    recipe = bench.recipe("report_assets", **entries)
    (recipe.parent / "raw").mkdir()
    write_rows(recipe.parent / "raw", corpus_rows(bench.corpus, "short"), 500)
    yield _measured(bench, "the report of 100 assets", recipe)

    recipe = bench.recipe("report_rows", tok=TOKENIZER, **_chain("", "raw"))
    for folder in ("raw", "chats"):
        (recipe.parent / folder).mkdir()
    SHAPES["short_10M"](bench.corpus, recipe.parent / "raw", recipe.parent / "chats")
    yield _measured(bench, "the report of 10M rows, half of them dropped", recipe)


def _chain(suffix: str, files: str) -> dict[str, dict[str, object]]:
    return {
        f"web{suffix}": {"kind": "source", "files": files},
        f"half{suffix}": {"kind": "filter", "sources": f"web{suffix}", "where": "length(text) % 2 = 0"},
        f"shards{suffix}": {"kind": "token_shards", "sources": f"half{suffix}", "tokenizer": "tok"},
    }


def _measured(bench: Bench, job: str, recipe: Path) -> Row:
    build(recipe)
    runs = [json.loads(python("-m", __name__, recipe).stdout) for _ in range(bench.repeats)]
    first, again = (sorted(times)[len(times) // 2] for times in zip(*runs, strict=True))
    size = page_path(recipe.parent / "build").stat().st_size
    result, target = f"{again:.2f} s once its rows are drawn", f"{MOST_SECONDS} s, {MOST_BYTES / 1e6:.0f} MB"
    return Row(
        job, f"{first:.2f} s, {size / 1e6:.2f} MB", "", result, target, first < MOST_SECONDS and size < MOST_BYTES
    )


def _time_reports(path: Path) -> list[float]:
    """As at the end of a build: one that has to draw every sample, and then one that has them."""
    recipe, seconds = load_recipe(path), []
    (recipe.output / HISTORY).unlink()
    with Engine(recipe, Terminal()) as engine:
        for name in recipe.assets:
            engine.build(name)
        for _ in range(2):
            started = time.perf_counter()
            write_report(engine)
            seconds.append(time.perf_counter() - started)
    return seconds


if __name__ == "__main__":
    print(json.dumps(_time_reports(Path(sys.argv[1]))))
