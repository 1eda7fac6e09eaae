"""The shards of llm.c and modded-nanogpt: a header of 256 int32, then ids, with the delimiter before each document."""

from __future__ import annotations

import glob
import json
import shlex
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.stage import Job
from corpus_assets.exports.documents import DocumentRange
from corpus_assets.exports.format import ExportManifest
from corpus_assets.exports.layout import ConfigPaths, Layout, raw_values, require_same
from corpus_assets.packs.streams import FileWriter

SHARD_TOKENS = 100_000_000
HEADER_VALUES = 256
SIGNATURES = {2: (20240520, 1), 4: (20240801, 7)}  # magic and version, by bytes per id
GPT2_DELIMITER = 50256


def _delimited(split: DocumentRange, start: int, stop: int) -> Iterator[Array]:
    """A BOS is the delimiter where there is one. Else, moving the last EOS to the front puts one before each."""
    if split.manifest.bos_token_id is not None:
        return split.stream().views(start, stop)
    first = [np.array([split.manifest.eos_token_id], split.manifest.dtype)] if start == 0 else []
    return chain(first, split.stream().views(max(start - 1, 0), stop - 1))


def write(job: Job[Any], split: DocumentRange, folder: Path) -> None:
    dtype, total = split.manifest.dtype, split.tokens
    writer, count = FileWriter(job, total * dtype.itemsize), -(-total // SHARD_TOKENS)
    # The shards are of equal size, since the loaders refuse a last one that is smaller than a batch.
    for number, (start, stop) in enumerate(pairwise(total * part // count for part in range(count + 1))):
        header = np.zeros(HEADER_VALUES, "<i4")
        header[:3] = *SIGNATURES[dtype.itemsize], stop - start
        writer.write(folder / f"{split.split}-{number:06}.bin", header.tobytes(), _delimited(split, start, stop), dtype)


def _read_shard(path: Path) -> Array:
    magic, version, count, *rest = np.fromfile(path, "<i4", HEADER_VALUES).tolist()
    widths = [width for width, signature in SIGNATURES.items() if signature == (magic, version)]
    if not widths or any(rest):
        raise CheckFailed(f"{path.name} does not begin with llm.c's header.")
    ids = raw_values(path, f"<u{widths[0]}", 4 * HEADER_VALUES)
    if len(ids) != count:
        raise CheckFailed(f"{path.name} holds {len(ids):,} tokens, and its header says {count:,}.")
    return ids


def read_back(_job: Job[Any], split: DocumentRange, folder: Path) -> None:
    eos, pattern = np.array([split.manifest.eos_token_id]), f"{split.split}-*.bin"
    shards = map(_read_shard, sorted(folder.glob(pattern)))
    moved = [eos] if split.manifest.bos_token_id is None else []
    require_same(pattern, "token", chain(shards, moved), chain(moved, split.ids()))


def pitfall(split: DocumentRange) -> str | None:
    if split.manifest.dtype.itemsize > 2:
        return "The ids need uint32, which llm.c's train_llama3.py reads, but not its C loader or modded-nanogpt."
    first = split.manifest.eos_token_id if split.manifest.bos_token_id is None else split.manifest.bos_token_id
    if first != GPT2_DELIMITER:
        return (
            f"Documents begin with the id {first}, but modded-nanogpt looks for {GPT2_DELIMITER}. Change that id and "
            f"the vocabulary size ({split.manifest.vocab_size:,}) in the trainer, or use the gpt2 tokenizer."
        )
    return None


def config(manifest: ExportManifest, folders: ConfigPaths) -> list[str]:
    names = {"train": ("-i", "--input_bin", "train_files"), "validation": ("-j", "--input_val_bin", "val_files")}
    patterns = {
        names[split]: f"{glob.escape(folders.export)}/{split}-*.bin" for split in names if split in manifest.splits
    }
    short, long = (" ".join(f"{key[n]} {shlex.quote(path)}" for key, path in patterns.items()) for n in (0, 1))
    needs = "# Each shard must hold more than batch size x sequence length x ranks tokens."
    if manifest.dtype.itemsize > 2:
        return [needs, "# llm.c, train_llama3.py:", long]
    variables = [f"{key[2]} = {json.dumps(path, ensure_ascii=False)}" for key, path in patterns.items()]
    return [needs, "# llm.c, train_gpt2cu:", short, "# llm.c, train_gpt2.py:", long, "# modded-nanogpt:", *variables]


LAYOUT = Layout(write, read_back, config, pitfall)
