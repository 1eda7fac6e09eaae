"""Merges, document packs and binary exports, beside copying, syncing and hashing the same bytes."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Row, Run, build
from corpus_assets.core.atomic import sync
from corpus_assets.core.digests import sha256_of

PACK_TOKENS = 250_000_000  # 500 MB
FROM_SHARDS = {
    "pack": {"kind": "document_pack", "shards": "shards"},
    **{
        name: {"kind": "export", "input": "shards", "format": name} for name in ("megatron", "nanotron", "llmc", "olmo")
    },
}


def rows(bench: Bench) -> Iterator[Row]:
    recipe = _merge_recipe(bench)
    sources = recipe.parent / "sources"
    yield _compare(bench, "merge 1 GB of packs", recipe, ["merged"], sources, 1.5)
    yield _compare(bench, "the same, importing both packs too", recipe, ["pack_0", "pack_1", "merged"], sources, None)
    shutil.rmtree(recipe.parent)
    recipe = _shards_recipe(bench)
    for name in FROM_SHARDS:
        job = "document pack" if name == "pack" else f"export to {name}"
        yield _compare(bench, f"{job}, prose + code", recipe, [name], recipe.parent / "build" / name, 2)
        shutil.rmtree(recipe.parent / "build" / name)


def _merge_recipe(bench: Bench) -> Path:
    entries = {f"pack_{n}": {"kind": "imported_pack", "path": f"sources/{n}"} for n in range(2)}
    recipe = bench.recipe("merge", **entries, merged={"kind": "merged_pack", "packs": list(entries)})
    for number in range(2):
        _write_pack(recipe.parent / f"sources/{number}", np.random.default_rng(number))
    return recipe


def _shards_recipe(bench: Bench) -> Path:
    return bench.recipe(
        "shards",
        web={"kind": "source", "files": [str(bench.corpus / part / "*.parquet") for part in ("prose", "code")]},
        tok={"kind": "tokenizer", "pretrained": "gpt2"},
        shards={"kind": "token_shards", "sources": ["web"], "tokenizer": "tok"},
        **FROM_SHARDS,
    )


def _write_pack(folder: Path, rng: np.random.Generator) -> None:
    """Random ids in pieces of 2 to 1,024 tokens, with nine epochs and a hundredth held out."""
    lengths = rng.integers(2, 1025, PACK_TOKENS // 513, np.int32)
    starts, training = np.cumsum(lengths) - lengths, len(lengths) * 99 // 100
    for number, order in enumerate([*(rng.permutation(training) for _ in range(9)), slice(training, None)]):
        (folder / f"epoch_{number}").mkdir(parents=True)
        np.save(folder / f"epoch_{number}/doc_start.npy", starts[order])
        np.save(folder / f"epoch_{number}/doc_len.npy", lengths[order])
    np.save(folder / "tokens.npy", rng.integers(0, 50257, lengths.sum(), np.uint16))
    tokenizer = {"vocab_size": 50257, "name_or_path": "gpt2", "eos_token_id": 50256}
    metadata = {"tokenizer_info": tokenizer, "max_seq_len": 1024, "total_length": int(lengths.sum())}
    (folder / "metadata.json").write_text(json.dumps(metadata | {"layout": "document"}))


def _compare(bench: Bench, job: str, recipe: Path, names: list[str], copied: Path, target: float | None) -> Row:
    """Start-up is the time of the same command when it has nothing to do."""
    start = partial(build, recipe, names[-1], cold=False)

    def ours() -> Run:
        for name in names:
            shutil.rmtree(recipe.parent / "build" / name)
        if len(names) > 1:
            shutil.rmtree(recipe.parent / "build/.cache")
        os.sync()
        return start()

    start()
    whole, idle, floor = bench.alternate(ours, start, partial(_copy_sync_and_hash, copied, bench.work / "copy"))
    seconds = whole.seconds - idle.seconds
    return Row(
        job,
        f"{seconds:.2f} s after {idle.seconds:.1f} s of start-up",
        f"cp, sync and SHA-256: {floor.seconds:.2f} s",
        f"{seconds / floor.seconds:.2f}× the time",
        f"at most {target}×" if target else "",
        seconds <= target * floor.seconds if target else None,
    )


def _copy_sync_and_hash(source: Path, target: Path) -> Run:
    os.sync()
    started = time.perf_counter()
    subprocess.run(["cp", "-R", source, target], check=True)
    for path in target.rglob("*"):
        sync(path)
        if path.is_file():
            sha256_of(path)
    seconds = time.perf_counter() - started
    shutil.rmtree(target)
    return Run(seconds, 0, "")
