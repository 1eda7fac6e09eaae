"""SFT packs beside TRL's own preparation."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from huggingface_hub import snapshot_download

from benchmarks.harness import PEER_SCRIPTS, Bench, Row, Run, build, python
from corpus_assets.core.parallel.local_pool import local_cores

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rows(bench: Bench) -> Iterator[Row]:
    tokenizer = snapshot_download(MODEL, allow_patterns=["tokenizer*.json", "special_tokens_map.json", "config.json"])
    files = [str(path) for path in sorted(bench.corpus.glob("chat/*.jsonl"))]
    recipe = bench.recipe(
        "sft",
        chat={"kind": "source", "files": files},
        tok={"kind": "tokenizer", "pretrained": tokenizer},
        sft={"kind": "sft_pack", "sources": ["chat"], "tokenizer": "tok", "sequence_length": 2048},
    )

    def trl() -> Run:
        run = python(PEER_SCRIPTS / "trl_prepare.py", tokenizer, local_cores(), bench.work, *files)
        return replace(run, seconds=json.loads(run.stdout.splitlines()[-1])["seconds"])

    ours, peer = bench.alternate(partial(build, recipe), trl, repeats=1)
    stats = ours.assets["sft"]["stats"]
    count, ratio, padding = stats["rows_read"], peer.seconds / ours.seconds, 1 - stats["packing_efficiency"]
    yield Row(
        f"SFT pack, {count:,} conversations, length 2048",
        f"{ours.seconds:.1f} s, {count / ours.seconds:,.0f} a second, {ours.peak_mb:,.0f} MB",
        f"TRL on all cores, imports not counted: {peer.seconds:.1f} s, {count / peer.seconds:,.0f} a second",
        f"{ratio:.1f}× faster",
        "6×",
        ratio >= 6,
    )
    yield Row("padding in that pack", f"{padding:.2%}", "", "", "under 1%", padding < 0.01)
