"""Batches of 32 x 2,048 tokens from the page cache, directly and through a DataLoader."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.harness import Bench, Row, Run, build
from corpus_assets.loaders import DocumentPackDataset, SFTPackedDataset, TokenDataset, TokenShardDataset

BATCH, LENGTH, STEPS = 32, 2048, 1500


def rows(bench: Bench) -> Iterator[Row]:
    recipe = bench.recipe(
        "loaders",
        prose={"kind": "source", "files": str(bench.corpus / "prose/*.parquet")},
        chat={"kind": "source", "files": str(bench.corpus / "chat/*.parquet")},
        tok={"kind": "tokenizer", "pretrained": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        shards={"kind": "token_shards", "sources": ["prose"], "tokenizer": "tok", "context": LENGTH},
        pack={"kind": "document_pack", "shards": "shards", "max_seq_len": LENGTH},
        sft={"kind": "sft_pack", "sources": ["chat"], "tokenizer": "tok", "sequence_length": LENGTH},
    )
    build(recipe)
    output = recipe.parent / "build"
    sft = SFTPackedDataset(output / "sft/train")
    ours, loop = _rates(bench, partial(_direct, sft), partial(_row_by_row, sft, output / "sft/train"))
    job = f"SFT `training_batch`, {BATCH} × {LENGTH}"
    yield Row(job, _text(ours), f"a per-row NumPy loop: {_text(loop)}", f"{ours / loop:.1f}×", "2×", ours >= 2 * loop)
    others = {
        "the same with position ids": partial(_direct, sft, position_ids=True),
        "token shards, `training_batch`": partial(_direct, TokenShardDataset(output / "shards")),
        "document pack, `training_batch`, padding included": partial(_direct, DocumentPackDataset(output / "pack")),
    }
    for job, rate in zip(others, _rates(bench, *others.values()), strict=True):
        yield Row(job, _text(rate), "", "", "", None)
    alone, workers = _rates(bench, *(partial(_through_dataloader, sft, count) for count in (0, 2)))
    job, ratio = "SFT through a DataLoader with 2 workers", workers / alone
    yield Row(job, _text(workers), f"with none: {_text(alone)}", f"{ratio:.2f}× its speed", "0.5×", ratio >= 0.5)


def _direct(dataset: TokenDataset, position_ids: bool = False) -> Iterator[object]:
    for step in range(STEPS):
        yield dataset.training_batch(micro_step=step, batch_size=BATCH, device="cpu", position_ids=position_ids)


def _through_dataloader(dataset: TokenDataset, workers: int) -> Iterable[object]:
    return DataLoader(dataset, batch_sampler=dataset.batch_sampler(stop=STEPS, batch_size=BATCH), num_workers=workers)


def _row_by_row(dataset: TokenDataset, prefix: Path) -> Iterator[object]:
    """The usual reader. It is given our order, and plain arrays, which index faster than memmaps."""
    ids = np.asarray(np.memmap(f"{prefix}.input_ids.bin", "<u2", "r")).reshape(-1, LENGTH)
    mask = np.asarray(np.memmap(f"{prefix}.loss_mask.bin", bool, "r")).reshape(-1, LENGTH)
    for records in dataset.batch_sampler(stop=STEPS, batch_size=BATCH):
        inputs, labels = np.empty((2, BATCH, LENGTH), np.int64)
        for row, record in enumerate(records):
            inputs[row] = ids[record]
            labels[row] = np.where(mask[record], inputs[row], -100)
        yield torch.from_numpy(inputs).to("cpu"), torch.from_numpy(labels).to("cpu")


def _rates(bench: Bench, *sides: Callable[[], Iterable[object]]) -> list[float]:
    def timed(side: Callable[[], Iterable[object]]) -> Run:
        started = time.perf_counter()
        for _ in side():
            pass
        return Run(time.perf_counter() - started, 0, "")

    return [STEPS * BATCH * LENGTH / run.seconds for run in bench.alternate(*(partial(timed, side) for side in sides))]


def _text(rate: float) -> str:
    return f"{rate / 1e6:,.0f}M tokens/s"
