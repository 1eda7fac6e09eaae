"""What grows with the recipe or the dump, not with text: start-up, many assets, and rollout steps."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Bench, Row, Run, build
from benchmarks.shapes import corpus_rows, write_rows
from benchmarks.ui_run import launch_in_ui
from data.make_dump import random_samples, write_step

PROMPT_SECONDS = 0.5


def rows(bench: Bench) -> Iterator[Row]:
    bad = bench.recipe("bad", web={"kind": "sauce"})
    for job, arguments in (("`--help`", ["--help"]), ("a bad recipe", ["build", bad])):
        [run] = bench.alternate(partial(_answer, arguments))
        yield Row(job, f"{run.seconds:.2f} s", "", "", f"{PROMPT_SECONDS} s", run.seconds <= PROMPT_SECONDS)
    for count in (10, 100):
        yield _many_assets(bench, count)
    for steps, groups, tokens in ((1, 5, 32), (100, 4, 32), (1000, 4, 32), (5, 256, 4096), (50, 256, 4096)):
        yield _rollouts(bench, steps, groups, tokens)


def _answer(arguments: list[object]) -> Run:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "corpus_assets", *map(str, arguments)], capture_output=True, check=False)
    return Run(time.perf_counter() - started, 0, "")


def _many_assets(bench: Bench, count: int) -> Row:
    entries: dict[str, dict[str, object]] = {"tok": {"kind": "tokenizer", "pretrained": "gpt2"}}
    for number in range(count // 3):
        entries[f"web{number}"] = {"kind": "source", "files": f"raw/part-{number:05}.jsonl"}
        entries[f"shards{number}"] = {"kind": "token_shards", "sources": [f"web{number}"], "tokenizer": "tok"}
        entries[f"pack{number}"] = {"kind": "document_pack", "shards": f"shards{number}"}
    recipe = bench.recipe(f"assets{count}", **entries)
    (recipe.parent / "raw").mkdir()
    write_rows(recipe.parent / "raw", corpus_rows(bench.corpus, "short"), 500)
    cold, unchanged = bench.alternate(partial(build, recipe), partial(build, recipe, cold=False), repeats=1)
    result = f"{unchanged.seconds:.1f} s unchanged, and {launch_in_ui(recipe):.1f} s launched in the UI"
    return Row(f"a recipe of {len(entries)} small assets", f"{cold.seconds:.1f} s", "", result, "", None)


def _rollouts(bench: Bench, steps: int, groups: int, tokens: int) -> Row:
    recipe = bench.recipe(f"rollouts{steps}", rl={"kind": "rollout_tables", "path": "dump"})
    for step in range(steps):
        write_step(recipe.parent / "dump", step, random_samples(step, groups, max_tokens=tokens))
    cold, unchanged = bench.alternate(partial(build, recipe), partial(build, recipe, cold=False), repeats=1)
    job = f"rollout tables, {steps:,} steps of {2 * groups} samples up to {tokens:,} tokens"
    return Row(
        job, f"{cold.seconds:.1f} s, {cold.peak_mb:,.0f} MB", "", f"{unchanged.seconds:.1f} s unchanged", "", None
    )
