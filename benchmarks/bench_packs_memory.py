"""Memory of merges, document packs and binary exports at ten times the size. It needs 25 GB of disk."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench_packs import FROM_SHARDS, merge_recipe, shards_recipe
from benchmarks.harness import Bench, Row, build

LIMIT_MB = 500


def rows(bench: Bench) -> Iterator[Row]:
    recipe = merge_recipe(bench, packs=20)
    yield _measure("import and merge", recipe, "merged")
    shutil.rmtree(recipe.parent)
    # Weights make the shards repeat the corpus until they reach the budget.
    recipe = shards_recipe(bench, train_tokens=4_000_000_000, weights={"web": 1})
    build(recipe, "shards")
    for name in FROM_SHARDS:
        yield _measure("document pack" if name == "pack" else f"export to {name}", recipe, name)


def _measure(job: str, recipe: Path, name: str) -> Row:
    whole, idle = build(recipe, name, cold=False), build(recipe, name, cold=False)
    shutil.rmtree(recipe.parent / "build" / name)
    extra, tokens = whole.peak_mb - idle.peak_mb, whole.assets[name]["stats"]["tokens"]
    return Row(
        f"memory: {job}, {tokens / 1e9:.1f}B tokens",
        f"{whole.peak_mb:.0f} MB",
        f"start-up: {idle.peak_mb:.0f} MB",
        f"{extra:.0f} MB more",
        f"under {LIMIT_MB} MB more",
        extra < LIMIT_MB,
    )
