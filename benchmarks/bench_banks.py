"""Feature banks: encoding beside sentence-transformers, and merging beside a plain script.

BANK_ROWS=merge, memory or encode runs one part; `memory` is an 11 GB merge, which needs 25 GB of disk.
BANK_SCALE=0.1 shrinks the inputs, for tuning.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.harness import PEER_SCRIPTS, Bench, Row, Run, build, python
from corpus_assets.banks import format as layout
from corpus_assets.banks.keys import keys_of
from corpus_assets.banks.reader import FeatureBank

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SCALE = float(os.environ.get("BANK_SCALE", 1))
SHARED = 50  # one text in this many of the second bank is also in the first
EPISODE_TEXTS = 5


def rows(bench: Bench) -> Iterator[Row]:
    for name in os.environ.get("BANK_ROWS", "merge,memory,encode").split(","):
        yield from {"encode": _encoding, "merge": _merging, "memory": _memory}[name](bench)


def _short_texts(bench: Bench, count: int) -> list[str]:
    with open(bench.corpus / "short/part-000.jsonl", encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in islice(file, count)]


def _encoding(bench: Bench) -> Iterator[Row]:
    texts, path = _short_texts(bench, int(20_000 * SCALE)), bench.work / "short.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    source, sides = {"kind": "source", "files": str(path)}, []
    for precision in ("float32", "bfloat16"):
        bank = {"kind": "feature_bank", "sources": ["short"], "model": MODEL, "precision": precision}
        peer = (PEER_SCRIPTS / "sentence_transformers_encode.py", MODEL, precision, path, bench.work / precision)
        sides += [partial(build, bench.recipe(precision, short=source, bank=bank)), partial(python, *peer)]
    ours_full, theirs_full, ours_half, theirs_half = bench.alternate(*sides, repeats=1)
    reference = np.load(bench.work / "float32.npy")
    for precision, beside, ours, theirs, target in (
        ("float32", "float32", ours_full, theirs_full, 2),
        ("bfloat16", "bfloat16", ours_half, theirs_half, 2),
        ("bfloat16", "defaults", ours_half, theirs_full, 5),
    ):
        found = layout.cosines(FeatureBank(bench.work / precision / "build/bank").lookup(texts), reference)
        close = int(np.count_nonzero(found >= layout.LEAST_COSINE[precision]))
        ratio = theirs.seconds / ours.seconds
        yield Row(
            f"feature bank, all-MiniLM-L6-v2, {len(texts):,} texts, {precision}",
            f"{len(texts) / ours.seconds:,.0f} a second, {ours.peak_mb:,.0f} MB",
            f"sentence-transformers, {beside}: {len(texts) / theirs.seconds:,.0f} a second",
            f"{ratio:.1f}× faster; least cosine to its float32 {found.min():.5f}",
            f"{target}×",
            ratio >= target and close == len(texts),
        )


def _write_bank(folder: Path, numbers: np.ndarray, hidden: int, stock: list[str]) -> None:
    """A bank made elsewhere, with its episodes. A text's number decides its words and its vector."""
    folder.mkdir()
    texts = [f"{number} {stock[number % len(stock)]}" for number in numbers.tolist()]
    vectors = np.random.default_rng(0).normal(size=(4099, hidden)).astype(np.float16)
    with open(folder / layout.FEATURES, "wb") as file:
        file.write(layout.features_header(len(numbers), hidden))
        for part in np.array_split(numbers, len(numbers) // 4096 + 1):
            block = vectors[part % len(vectors)]
            block[:, 0] = part // len(vectors)
            file.write(block.data)
    (folder / layout.TEXTS).write_bytes(layout.text_lines(texts))
    (folder / layout.INDEX).write_bytes(b"".join(layout.index_blocks(keys_of(texts))))
    np.array([len(text) // 4 for text in texts], layout.LENGTH).tofile(folder / layout.LENGTHS)
    episodes = [
        {"group_id": at, "query": texts[at], "candidates": [{"text": t} for t in texts[at + 1 : at + EPISODE_TEXTS]]}
        for at in range(0, len(texts), EPISODE_TEXTS)
    ]
    fields, cut = {"model_path": "some/model", "max_key_tokens": 256, "hidden_size": hidden}, len(episodes) * 19 // 20
    for split, part in (("train", episodes[:cut]), ("eval", episodes[cut:])):
        data = "".join(json.dumps(episode) + "\n" for episode in part).encode()
        (folder / f"{split}.jsonl").write_bytes(data)
        fields[f"{split}_sha256"] = hashlib.sha256(data).hexdigest()
    (folder / layout.BANK_MANIFEST).write_text(json.dumps(layout.complete_manifest(len(texts), **fields)))


def _two_banks(bench: Bench, count: int, hidden: int) -> tuple[Path, list[Path]]:
    """The recipe that merges them, and their folders."""
    stock = [text.strip()[:120].strip() for text in _short_texts(bench, 20_000)]
    first, second = np.arange(count // 2), np.arange(count // 2, count)
    second[1::SHARED] = first[1::SHARED]
    folders = [bench.work / f"{name}_{hidden}" for name in ("first", "second")]
    for folder, numbers in zip(folders, (first, second), strict=True):
        _write_bank(folder, numbers, hidden, stock)
    os.sync()
    imports = {each.name: {"kind": "imported_bank", "path": str(each), "episodes": str(each)} for each in folders}
    return bench.recipe("merge", **imports, both={"kind": "merged_bank", "banks": list(imports)}), folders


def _merging(bench: Bench) -> Iterator[Row]:
    count = int(1_000_000 * SCALE)
    (recipe, folders), out = _two_banks(bench, count, 768), bench.work / "plain"

    def plain() -> Run:
        shutil.rmtree(out, ignore_errors=True)
        run = python(PEER_SCRIPTS / "plain_bank_merge.py", out, *folders)
        os.sync()  # what it left unwritten would slow the next side
        return run

    ours, theirs = bench.alternate(partial(build, recipe), plain)
    with open(out / layout.FEATURES, "rb") as file:
        expected = hashlib.file_digest(file, "sha256").hexdigest()
    files = json.loads((recipe.parent / "build/both/asset.json").read_text())["files"]
    same, ratio = files[layout.FEATURES]["sha256"] == expected, theirs.seconds / ours.seconds
    yield Row(
        f"import two banks and merge them, {count:,} rows × 768",
        f"{ours.seconds:.1f} s ({ours.assets['both']['seconds']:.1f} s to merge), {ours.peak_mb:,.0f} MB",
        f"a plain script that samples 2,000 rows: {theirs.seconds:.1f} s, {theirs.peak_mb:,.0f} MB",
        f"{ratio:.1f}× faster; {'the same' if same else 'other'} rows",
        "1.5×",
        ratio >= 1.5 and same,
    )
    for folder in (*folders, out, recipe.parent):
        shutil.rmtree(folder)


def _memory(bench: Bench) -> Iterator[Row]:
    count = int(2_000_000 * SCALE)
    recipe, folders = _two_banks(bench, count, 2560)
    run = build(recipe)
    for folder in (*folders, recipe.parent):
        shutil.rmtree(folder)
    result = f"{run.peak_mb:,.0f} MB"
    yield Row(
        f"merge banks, {count:,} rows × 2,560", f"{run.seconds:.0f} s", "", result, "1,500 MB", run.peak_mb < 1500
    )
