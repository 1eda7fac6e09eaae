"""Preference packs beside TRL's own preparation for DPO."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from huggingface_hub import snapshot_download

from benchmarks.bench_sft import MODEL
from benchmarks.harness import PEER_SCRIPTS, Bench, Row, Run, build, python
from corpus_assets.core.parallel.local_pool import local_cores


def rows(bench: Bench) -> Iterator[Row]:
    """The rejected answer of each conversation is the last reply of the one before it."""
    tokenizer = snapshot_download(MODEL, allow_patterns=["tokenizer*.json", "special_tokens_map.json", "config.json"])
    files = []
    for path in sorted(bench.corpus.glob("chat/*.jsonl")):
        chats = [json.loads(line)["messages"] for line in path.read_bytes().splitlines()]
        pairs = (
            {"prompt": chat[:-1], "chosen": chat[-1:], "rejected": chats[n - 1][-1:]} for n, chat in enumerate(chats)
        )
        files.append(bench.work / f"pairs-{path.name}")
        files[-1].write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    recipe = bench.recipe(
        "preferences",
        pairs={"kind": "source", "files": list(map(str, files))},
        tok={"kind": "tokenizer", "pretrained": tokenizer},
        dpo={"kind": "preference_pack", "sources": ["pairs"], "tokenizer": "tok"},
    )

    def trl() -> Run:
        run = python(PEER_SCRIPTS / "trl_prepare_pairs.py", tokenizer, local_cores(), bench.work, *files)
        return replace(run, seconds=json.loads(run.stdout.splitlines()[-1])["seconds"])

    ours, peer = bench.alternate(partial(build, recipe), trl, repeats=1)
    count, ratio = ours.assets["dpo"]["stats"]["rows_read"], peer.seconds / ours.seconds
    yield Row(
        f"preference pack, {count:,} pairs",
        f"{ours.seconds:.1f} s, {count / ours.seconds:,.0f} a second, {ours.peak_mb:,.0f} MB",
        f"TRL on all cores, imports not counted: {peer.seconds:.1f} s",
        f"{ratio:.1f}× faster",
        "6×",
        ratio >= 6,
    )
