"""datatrove's .ds files, which nanotron reads: a folder for each split, with ids, document ends and metadata."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.errors import CheckFailed, CorpusError
from corpus_assets.core.output.versions import VERSIONS
from corpus_assets.core.stage import Job
from corpus_assets.exports.documents import DocumentRange
from corpus_assets.exports.format import ExportManifest
from corpus_assets.exports.layout import ConfigPaths, Layout, raw_values, require_same
from corpus_assets.packs.streams import FileWriter

END = np.dtype("<u8")


def _paths(folder: Path, split: str) -> list[Path]:
    """One file, since the reader drops the last part window of each."""
    return [folder / split / f"{split}.ds{suffix}" for suffix in ("", ".index", ".metadata")]


def token_count_text(count: int) -> str:
    """Three digits and an SI prefix, such as `1.50 MT`."""
    rounded = float(f"{count:.3g}")
    digits = len(str(int(rounded))) - 1
    return f"{rounded / 1000 ** (digits // 3):.{2 - digits % 3}f} {['', *'kMGTPE'][digits // 3]}T"


def write(job: Job[Any], split: DocumentRange, folder: Path) -> None:
    name, dtype = split.manifest.tokenizer_name or "", split.manifest.dtype
    if "|" in name or not name.isprintable():
        raise CorpusError(
            f"nanotron cannot record the tokenizer {name!r}: its metadata is cut at | and at line ends. "
            "Set `tokenizer_name` to a hub id or folder without them."
        )
    ids, index, metadata = _paths(folder, split.split)
    ids.parent.mkdir()
    writer = FileWriter(job, split.tokens * dtype.itemsize)
    writer.concatenate(ids, split.stream(), split.tokens)
    writer.write(index, b"", (edges[1:] for edges in split.edges()), END)
    metadata.write_bytes(f"{name}|{dtype.itemsize}\n{split.tokens}\n{token_count_text(split.tokens)}".encode())


def read_back(_job: Job[Any], split: DocumentRange, folder: Path) -> None:
    ids, index, metadata = _paths(folder, split.split)
    first, count, _ = metadata.read_bytes().decode().split("\n")
    name, width = first.split("|")
    if (name, int(count)) != (split.manifest.tokenizer_name, split.tokens):
        raise CheckFailed(f"{metadata.name} states {count} tokens of {name}, and the input has {split.tokens}.")
    ends = (spans.starts + spans.lengths for spans in split.spans())
    require_same(index.name, "document end", [raw_values(index, "<i8")], ends)
    require_same(ids.name, "token", [raw_values(ids, f"<u{int(width)}")], split.ids())


def config(manifest: ExportManifest, folders: ConfigPaths) -> list[str]:
    name = manifest.tokenizer_name or ""
    start = "the output folder" if name.startswith(f"./{VERSIONS}/") else "the recipe's folder"
    return [
        f"# For nanotron's YAML. The vocabulary has {manifest.vocab_size} entries, of {manifest.dtype.itemsize} bytes.",
        *([f"# nanotron loads the tokenizer from {name}, so start it in {start}."] if name.startswith("./") else []),
        "tokenizer:",
        f"  tokenizer_name_or_path: {json.dumps(name, ensure_ascii=False)}",
        "data_stages:",
        "  - name: train",
        "    start_training_step: 1",
        "    data:",
        "      seed: 0",
        "      dataset:",
        f"        dataset_folder: [{json.dumps(f'{folders.export}/train', ensure_ascii=False)}]",
        *manifest.held_out_note,
    ]


LAYOUT = Layout(write, read_back, config)
