"""Token shards, rebuilds and BPE training."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from functools import partial
from importlib.resources import files as package_files
from itertools import islice
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.harness import PEER_SCRIPTS, PEERS_PYTHON, Bench, Row, Run, build, python, timed
from benchmarks.shapes import SHAPES

SLICE_ROWS = 2500  # of each prose file, for the engines that manage a few MB a second


def rows(bench: Bench) -> Iterator[Row]:
    yield from _training(bench)
    yield _training_without_spaces(bench)
    yield from _cold_builds(bench)
    yield _sentencepiece(bench)
    yield from _rebuilds(bench)
    yield from _beside_datatrove(bench)


def _tokenizer(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["tokenizer*.json", "config.json"])) / "tokenizer.json"


def _inputs(bench: Bench, ending: str) -> list[Path]:
    return [path for part in ("prose", "code") for path in sorted(bench.corpus.glob(f"{part}/*.{ending}"))]


def _shards(bench: Bench, files: list[Path], tokenizer: Path, **later: dict[str, str]) -> Path:
    return bench.recipe(
        "shards",
        web={"kind": "source", "files": [str(path) for path in files]},
        tok={"kind": "tokenizer", "pretrained": str(tokenizer)},
        shards={"kind": "token_shards", "sources": ["web"], "tokenizer": "tok"},
        **later,
    )


def _cold(bench: Bench, files: list[Path], tokenizer: Path, **later: dict[str, str]) -> Run:
    return build(_shards(bench, files, tokenizer, **later))


def _floor(bench: Bench, files: list[Path], tokenizer: Path) -> Run:
    (bench.work / "floor.bin").unlink(missing_ok=True)
    return python(PEER_SCRIPTS / "gigatoken_alone.py", tokenizer, 50256, bench.work / "floor.bin", *files)


def _seconds(run: Run) -> str:
    return f"{run.seconds:.1f} s"


def _megabytes(run: Run) -> float:
    return float(run.assets["web"]["stats"]["text_bytes"] / 1e6)


def _beside(job: str, ours: Run, name: str, peer: Run, most: float) -> Row:
    ratio, speed = ours.seconds / peer.seconds, _megabytes(ours) / ours.seconds
    times = f"{_seconds(ours)}, {speed:.0f} MB/s", f"{name} {_seconds(peer)}"
    return Row(job, *times, f"{ratio:.2f}× its time", f"at most {most}×", ratio <= most)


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


def _training_without_spaces(bench: Bench) -> Row:
    folder = bench.work / "chinese"
    recipe = bench.recipe(
        folder.name, web={"kind": "source", "files": "documents"}, bpe={"kind": "tokenizer", "train_on": ["web"]}
    )
    for name in ("documents", "chats"):
        (folder / name).mkdir()
    SHAPES["chinese"](bench.corpus, folder / "documents", folder / "chats")
    [run] = bench.alternate(partial(build, recipe), repeats=1)
    job = f"train a 32k BPE on {_megabytes(run):.0f} MB without spaces"
    return Row(job, f"{_seconds(run)}, {run.peak_mb:,.0f} MB", "", "", "under 1,500 MB", run.peak_mb < 1500)


def _cold_builds(bench: Bench) -> Iterator[Row]:
    gpt2, files, parquet = _tokenizer("openai-community/gpt2"), _inputs(bench, "jsonl"), _inputs(bench, "parquet")
    others = {
        "SmolLM2's tokenizer": _tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct"),
        "the trained tokenizer": bench.work / "bpe/build/bpe",
    }
    lines, lines_floor, megatron, columns, columns_floor, *other_runs = bench.alternate(
        partial(_cold, bench, files, gpt2),
        partial(_floor, bench, files, gpt2),
        partial(_cold, bench, files, gpt2, megatron={"kind": "export", "input": "shards", "format": "megatron"}),
        partial(_cold, bench, parquet, gpt2),
        partial(_floor, bench, parquet, gpt2),
        *(partial(_cold, bench, files, tokenizer) for tokenizer in others.values()),
    )
    job = f"token shards, {_megabytes(lines):.0f} MB of"
    yield _beside(f"{job} JSON Lines, GPT-2", lines, "gigatoken alone", lines_floor, 1.75)
    yield _beside("the same, on to Megatron's files", megatron, "gigatoken alone", lines_floor, 2.1)
    for name, ours in zip(others, other_runs, strict=True):
        yield _beside(f"{job} JSON Lines, {name}", ours, "our GPT-2 time", lines, 1.5)
    yield _beside(f"{job} Parquet, GPT-2", columns, "gigatoken alone", columns_floor, 2.5)
    peak = max(run.peak_mb for run in (lines, megatron, columns, *other_runs))
    yield Row("peak memory of those builds", f"{peak:,.0f} MB", "", "", "under 1,500 MB", peak < 1500)


def _sentencepiece(bench: Bench) -> Row:
    mistral, files = bench.work / "mistral", sorted(bench.corpus.glob("prose/*.jsonl"))
    mistral.mkdir()
    vocabulary = package_files("mistral_common") / "data/tokenizer.model.v1"
    (mistral / "tokenizer.model").write_bytes(vocabulary.read_bytes())
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    (mistral / "tokenizer_config.json").write_text(json.dumps(config))
    ours, gpt2 = bench.alternate(
        *(partial(_cold, bench, files, tokenizer) for tokenizer in (mistral, _tokenizer("openai-community/gpt2")))
    )
    job = f"token shards, {_megabytes(ours):.0f} MB of the prose, Mistral's tokenizer"
    return _beside(job, ours, "our GPT-2 time", gpt2, 2)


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
    many_again, dagster = bench.alternate(unchanged, partial(python, "-c", "import dagster"))
    for count, run in ((len(files), again), (1000, many_again)):
        job, ratio = f"rebuild, nothing changed, {count:,} files", run.seconds / dagster.seconds
        peer = f"importing Dagster {_seconds(dagster)}"
        yield Row(job, _seconds(run), peer, f"{ratio:.2f}× its time", "at most 3×", ratio <= 3)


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
    size, ratio = _megabytes(ours), peer.seconds / ours.seconds
    job = f"token shards, {size:.0f} MB of the prose, XLM-RoBERTa"
    yield Row(job, _seconds(ours), f"datatrove {_seconds(peer)}", f"{ratio:.2f}× its speed", "no slower", ratio >= 1)
