"""Token shards, rebuilds and BPE training."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.harness import PEER_SCRIPTS, PEERS_PYTHON, Bench, Row, Run, build, python, timed

SLICE_ROWS = 2500  # of each prose file, for the engines that manage a few MB a second


def rows(bench: Bench) -> Iterator[Row]:
    yield from _training(bench)
    yield from _cold_builds(bench)
    yield from _rebuilds(bench)
    yield from _beside_datatrove(bench)


def _tokenizer(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["tokenizer*.json", "config.json"])) / "tokenizer.json"


def _inputs(bench: Bench, ending: str) -> list[Path]:
    return [path for part in ("prose", "code") for path in sorted(bench.corpus.glob(f"{part}/*.{ending}"))]


def _shards(bench: Bench, files: list[Path], tokenizer: Path) -> Path:
    return bench.recipe(
        "shards",
        web={"kind": "source", "files": [str(path) for path in files]},
        tok={"kind": "tokenizer", "pretrained": str(tokenizer)},
        shards={"kind": "token_shards", "sources": ["web"], "tokenizer": "tok"},
    )


def _cold(bench: Bench, files: list[Path], tokenizer: Path) -> Run:
    return build(_shards(bench, files, tokenizer))


def _floor(bench: Bench, files: list[Path], tokenizer: Path) -> Run:
    (bench.work / "floor.bin").unlink(missing_ok=True)
    return python(PEER_SCRIPTS / "gigatoken_alone.py", tokenizer, 50256, bench.work / "floor.bin", *files)


def _seconds(run: Run) -> str:
    return f"{run.seconds:.1f} s"


def _training(bench: Bench) -> Iterator[Row]:
    files = sorted(bench.corpus.glob("prose/*.jsonl"))
    recipe = bench.recipe(
        "bpe",
        prose={"kind": "source", "files": [str(path) for path in files], "split": "train"},
        bpe={"kind": "tokenizer", "train_on": ["prose"]},
    )
    ours, peer = bench.alternate(
        partial(build, recipe), partial(python, PEER_SCRIPTS / "bpe_trainer.py", 32768, *files)
    )
    merges = json.loads((recipe.parent / "build/bpe/tokenizer.json").read_text())["model"]["merges"]
    same, ratio = merges == json.loads(peer.stdout), peer.seconds / ours.seconds
    result = f"{ratio:.1f}× faster, {'same' if same else 'other'} merges"
    yield Row(
        "train a 32k BPE on the prose",
        _seconds(ours),
        f"BpeTrainer {_seconds(peer)}",
        result,
        "2× faster, same merges",
        same and ratio >= 2,
    )


def _cold_builds(bench: Bench) -> Iterator[Row]:
    gpt2, files, parquet = _tokenizer("openai-community/gpt2"), _inputs(bench, "jsonl"), _inputs(bench, "parquet")
    others = {
        "SmolLM2's tokenizer": _tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct"),
        "the trained tokenizer": bench.work / "bpe/build/bpe",
    }
    runs = bench.alternate(
        *(partial(side, bench, inputs, gpt2) for inputs in (files, parquet) for side in (_cold, _floor)),
        *(partial(_cold, bench, files, tokenizer) for tokenizer in others.values()),
    )
    size = runs[0].assets["web"]["stats"]["text_bytes"] / 1e6
    for name, ours, floor in (("JSON Lines", *runs[:2]), ("Parquet", *runs[2:4])):
        ratio = ours.seconds / floor.seconds
        job, peer = f"token shards, {size:.0f} MB of {name}, GPT-2", f"gigatoken alone {_seconds(floor)}"
        yield Row(
            job,
            f"{_seconds(ours)}, {size / ours.seconds:.0f} MB/s",
            peer,
            f"{ratio:.2f}× its time",
            "at most 2.5×",
            ratio <= 2.5,
        )
    for name, ours in zip(others, runs[4:], strict=True):
        ratio = ours.seconds / runs[0].seconds
        yield Row(
            f"the same with {name}",
            _seconds(ours),
            "our GPT-2 time",
            f"{ratio:.2f}× its time",
            "at most 1.5×",
            ratio <= 1.5,
        )
    peak = max(run.peak_mb for run in (runs[0], runs[2], *runs[4:]))
    yield Row("peak memory of those builds", f"{peak:,.0f} MB", "", "", "under 1,500 MB", peak < 1500)


def _rebuilds(bench: Bench) -> Iterator[Row]:
    gpt2, files = _tokenizer("openai-community/gpt2"), _inputs(bench, "jsonl")
    added = files[-2]

    def after_adding() -> Run:
        _cold(bench, [path for path in files if path != added], gpt2)
        return build(_shards(bench, files, gpt2), cold=False)

    def unchanged() -> Run:
        return build(bench.work / "shards/recipe.yaml", cold=False)

    cold, again, extended = bench.alternate(partial(_cold, bench, files, gpt2), unchanged, after_adding)
    tokenized, ratio = extended.assets["shards"]["work"]["bytes_tokenized"], extended.seconds / cold.seconds
    yield Row(
        f"rebuild after adding 1 file to {len(files) - 1}",
        f"{_seconds(extended)}, {tokenized / 1e6:.0f} MB tokenized",
        f"our cold build {_seconds(cold)}",
        f"{ratio:.0%} of its time",
        "only that file; under 60%",
        ratio < 0.6 and tokenized <= added.stat().st_size,
    )
    many = bench.work / "many"
    many.mkdir()
    lines = files[0].read_bytes().splitlines(keepends=True)
    for number in range(1000):
        (many / f"{number}.jsonl").write_bytes(b"".join(lines[number::1000]))
    _cold(bench, [many], gpt2)
    for count, run in ((len(files), again), (1000, *bench.alternate(unchanged))):
        yield Row(f"rebuild, nothing changed, {count:,} files", _seconds(run), "", "", "3 s", run.seconds <= 3)


def _beside_datatrove(bench: Bench) -> Iterator[Row]:
    folder = bench.work / "slice"
    folder.mkdir()
    for path in sorted(bench.corpus.glob("prose/*.jsonl")):
        with open(path, "rb") as lines:
            (folder / path.name).write_bytes(b"".join(islice(lines, SLICE_ROWS)))

    def datatrove(tokenizer: Path, eos: str) -> Run:
        shutil.rmtree(bench.work / "datatrove", ignore_errors=True)
        return timed(
            [PEERS_PYTHON, PEER_SCRIPTS / "datatrove_tokenize.py", tokenizer, eos, folder, bench.work / "datatrove"]
        )

    tokenizer = _tokenizer("FacebookAI/xlm-roberta-base")
    ours, peer = bench.alternate(partial(_cold, bench, [folder], tokenizer), partial(datatrove, tokenizer, "</s>"))
    size, ratio = ours.assets["web"]["stats"]["text_bytes"] / 1e6, peer.seconds / ours.seconds
    job = f"token shards, {size:.0f} MB of the prose, XLM-RoBERTa"
    yield Row(job, _seconds(ours), f"datatrove {_seconds(peer)}", f"{ratio:.2f}× its speed", "no slower", ratio >= 1)
