"""Times every kind and command on inputs of unusual shapes: python -m benchmarks.unusual [SHAPE ...]"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.harness import CORPUS, Bench, Run, build, corpus_at, python
from benchmarks.shapes import SHAPES, corpus_rows, write_rows
from benchmarks.ui_run import launch_in_ui

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORTS = ("megatron", "nanotron", "llmc", "olmo", "parquet")
# The others go once they are timed, to save disk.
KEPT = ("documents", "chats", "exam", "bpe", "smollm", "shards", "pack", "sft")
MERGED = ("imported_pack", "chat_shards", "chat_pack")
WITHOUT_A_BANK = ("corpus_10x", "short_10M")  # too slow to wait for
LOADER_STEPS = 300
# The other steps never see what is unusual about these shapes.
ONLY = {
    "one_file": ["documents", "chats", "near_dedup", "decontaminate", "bpe", "shards", "sft"],
    "vocab_150k": ["bpe", "shards", *EXPORTS, "pack", "sft", "sft_parquet"],
}


def _entries(shape: str, model: Path) -> dict[str, dict[str, Any]]:
    large = shape == "vocab_150k"
    return {
        "documents": {"kind": "source", "files": "documents"},
        "chats": {"kind": "source", "files": "chats"},
        "exam": {"kind": "source", "files": "exam", "split": "test"},
        "near_dedup": {"kind": "near_dedup", "sources": ["documents"]},
        "decontaminate": {"kind": "decontaminate", "sources": ["documents"], "against": ["exam"]},
        "bpe": {"kind": "tokenizer", "train_on": ["documents"], "vocab_size": 150_000 if large else 32768},
        "smollm": {"kind": "tokenizer", "pretrained": CHAT_MODEL},
        "shards": {"kind": "token_shards", "sources": ["documents"], "tokenizer": "bpe"},
        **{name: {"kind": "export", "input": "shards", "format": name} for name in EXPORTS},
        "pack": {"kind": "document_pack", "shards": "shards"},
        "imported_pack": {"kind": "imported_pack", "path": "linked"},
        "chat_shards": {"kind": "token_shards", "sources": ["chats"], "tokenizer": "bpe"},
        "chat_pack": {"kind": "document_pack", "shards": "chat_shards"},
        "merged_pack": {"kind": "merged_pack", "packs": ["imported_pack", "chat_pack"]},
        "sft": {"kind": "sft_pack", "sources": ["chats"], "tokenizer": "bpe" if large else "smollm"},
        "sft_parquet": {"kind": "export", "input": "sft", "format": "parquet"},
        "bank": {"kind": "feature_bank", "sources": ["documents"], "model": str(model), "max_key_tokens": 32},
    }


def _tiny_encoder(folder: Path) -> Path:
    """So small that the time is ours and not the model's."""
    from transformers import AutoTokenizer, BertConfig, BertModel

    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _timings(bench: Bench, shape: str, steps: list[str] | None) -> Iterator[tuple[str, str]]:
    entries = _entries(shape, _tiny_encoder(bench.work / "encoder"))
    recipe = bench.recipe(shape, **entries)
    documents, chats, exam, output = (recipe.parent / name for name in ("documents", "chats", "exam", "build"))
    for folder in (documents, chats, exam):
        folder.mkdir()
    SHAPES[shape](bench.corpus, documents, chats)
    write_rows(exam, islice(corpus_rows(bench.corpus, "short"), 1000), 1000)
    for name, folder in (("MB of documents", documents), ("MB of conversations", chats)):
        yield name, f"{sum(path.stat().st_size for path in folder.iterdir()) / 1e6:,.0f}"
    steps = steps or ONLY.get(shape)
    for name in steps or entries:
        if name == "bank" and shape in WITHOUT_A_BANK:
            continue
        run = build(recipe, name, cold=False)
        yield name, _cell(run, run.assets[name]["seconds"])
        if name == "pack":
            shutil.copytree(output / name, recipe.parent / "linked", copy_function=os.link)
            (recipe.parent / "linked/asset.json").unlink()
        if name not in (*KEPT, *MERGED):
            shutil.rmtree(output / name)
    if steps:
        return
    bench.recipe(shape, **{name: entries[name] for name in KEPT})
    for command, *rest in (("build",), ("status",), ("verify",), ("show", "shards", 0), ("clean",)):
        yield f"`{command}`", _cell(python("-m", "corpus_assets", command, recipe, *rest))
    yield "`init`", _cell(python("-m", "corpus_assets", "init", documents, chats, "--recipe", recipe.with_stem("new")))
    yield from _loaders(output)
    for folder in (output, recipe.parent / "linked"):
        shutil.rmtree(folder)
    bench.recipe(
        shape,
        **{name: entries[name] for name in ("documents", "smollm")},
        shards=entries["shards"] | {"tokenizer": "smollm"},
    )
    yield "shards from nothing, by `build`", _cell(build(recipe))
    shutil.rmtree(output)
    yield "the same, launched in the UI", f"{launch_in_ui(recipe):.1f}"


def _loaders(output: Path) -> Iterator[tuple[str, str]]:
    from torch.utils.data import DataLoader

    from corpus_assets.loaders import DocumentPackDataset, SFTPackedDataset, TokenShardDataset

    for workers in (0, 2):
        started = time.perf_counter()
        for dataset in (
            TokenShardDataset(output / "shards"),
            DocumentPackDataset(output / "pack"),
            SFTPackedDataset(output / "sft/train"),
        ):
            sampler = dataset.batch_sampler(stop=LOADER_STEPS, batch_size=32)
            for _ in DataLoader(dataset, batch_sampler=sampler, num_workers=workers):
                pass
        yield f"three loaders, {workers} workers", f"{time.perf_counter() - started:.1f}"


def _cell(run: Run, seconds: float | None = None) -> str:
    return f"{run.seconds if seconds is None else seconds:.1f} ({run.peak_mb / 1000:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"any of {', '.join(SHAPES)}; all by default")
    parser.add_argument("--corpus", type=Path, default=CORPUS, help="made there if it does not exist")
    parser.add_argument("--only", nargs="+", metavar="ENTRY", help="time these entries, and no command")
    options = parser.parse_args()
    corpus, shapes = corpus_at(options.corpus), options.shapes or list(SHAPES)
    table: dict[str, dict[str, str]] = {}
    for shape in shapes:
        with tempfile.TemporaryDirectory(dir=corpus.parent) as work:
            for step, cell in _timings(Bench(corpus, Path(work), 1), shape, options.only):
                table.setdefault(step, {})[shape] = cell
                print(f"{shape}, {step}: {cell}", file=sys.stderr)
    print(f"| seconds (peak GB) | {' | '.join(shapes)} |\n|---|{'---|' * len(shapes)}")
    for step, cells in table.items():
        print(f"| {step} | {' | '.join(cells.get(shape, '') for shape in shapes)} |")


if __name__ == "__main__":
    main()
