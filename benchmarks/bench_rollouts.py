"""Rollout tables against merely unpickling the same files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Bench, Row, Run, build, python
from corpus_assets.core.atomic import sync
from data.make_dump import Ranks, random_samples, write_step

STEPS = 12
PEER = Path(__file__).parent / "peers/torch_load_dump.py"


def rows(bench: Bench) -> Iterator[Row]:
    yield from _compare(bench, "4 data-parallel ranks", Ranks(data=4), STEPS)
    yield from _compare(bench, "2 × 2 × 2 data, tensor and context ranks", Ranks(2, tensor=2, context=2), STEPS // 2)


def _compare(bench: Bench, layout: str, ranks: Ranks, steps: int) -> Iterator[Row]:
    dump, empty = bench.work / f"dump-{steps}", bench.work / "empty"
    empty.mkdir(exist_ok=True)
    for step in range(steps):
        write_step(dump, step, random_samples(step, groups=64, group_size=8, max_tokens=4096), ranks)
    for path in dump.rglob("*.pt"):
        sync(path)  # or our build's own syncs would wait for these writes
    recipe = bench.recipe("full", rl={"kind": "rollout_tables", "path": str(dump)})
    idle = bench.recipe("idle", rl={"kind": "rollout_tables", "path": str(empty)})

    def unpickle() -> Run:
        run = python(PEER, dump)
        return replace(run, seconds=float(run.stdout))

    ours, start_up, peer = bench.alternate(lambda: build(recipe), lambda: build(idle), unpickle)
    assert ours.assets["rl"]["stats"]["rows_kept"] == 512 * steps
    assert all(result["passed"] for result in ours.assets["rl"]["checks"].values())
    beyond = ours.seconds - start_up.seconds
    yield Row(
        f"rollout tables, {steps} steps of 512 samples up to 4,096 tokens, {layout}",
        f"{beyond / steps:.2f} s a step beyond {start_up.seconds:.1f} s of start-up, {ours.peak_mb:,.0f} MB",
        f"`torch.load(weights_only=False)` of every file: {peer.seconds / steps:.2f} s a step",
        f"{peer.seconds / beyond:.1f}× as fast",
        "no slower",
        beyond <= peer.seconds,
    )
