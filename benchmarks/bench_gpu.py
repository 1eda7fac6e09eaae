"""Feature banks and `classifier` on one GPU, beside sentence-transformers at its best batch size and equal precision.

The weights are random and the texts are made up, so it needs no network. Where the corpus of the other benchmarks
cannot be downloaded, give it an empty folder: python -m benchmarks gpu --corpus "$(mktemp -d)"

GPU_ROWS=small, large or classifier runs one part. GPU_REHEARSAL=1 runs tiny models on whatever device there is, which
tests this script and measures nothing.
"""

from __future__ import annotations

import json
import os
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import PEER_SCRIPTS, Bench, Row, build, python
from corpus_assets.banks.format import LEAST_COSINE, cosines
from corpus_assets.banks.reader import FeatureBank

REHEARSAL = bool(os.environ.get("GPU_REHEARSAL"))
TARGET, SCORE_TOLERANCE = 2, 1e-4
SWEEP_SHARE = 10  # The peer's batch size is chosen on one text in so many, before anything is timed.
STEMS, ENDINGS = 28_000, ("s", "ed", "ing", "ly")


@dataclass(frozen=True)
class Case:
    """A BERT with the shape of a well-known model, and its input."""

    like: str
    layers: int
    hidden: int
    heads: int
    texts: int
    median_words: int


CASES = {
    "small": Case("all-MiniLM-L6-v2", 6, 384, 12, texts=500_000, median_words=30),
    "large": Case("bge-large-en", 24, 1024, 16, texts=80_000, median_words=30),
    "classifier": Case("fineweb-edu-classifier", 12, 768, 12, texts=30_000, median_words=350),
}


def rows(bench: Bench) -> Iterator[Row]:
    # Another process asks, as this one would otherwise hold memory on the GPU throughout.
    ask = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"
    gpu = python("-c", ask).stdout.strip()
    if not gpu and not REHEARSAL:
        yield Row("feature banks and `classifier` on a GPU", "skipped: torch sees no GPU", "", "", f"{TARGET}×", None)
        return
    for name in os.environ.get("GPU_ROWS", ",".join(CASES)).split(","):
        case = replace(CASES[name], layers=1, hidden=32, heads=2, texts=200) if REHEARSAL else CASES[name]
        folder = bench.work / name
        parameters, texts = _save_model(folder / "model", case, name == "classifier"), _write_texts(folder, case)
        job = f"{parameters / 1e6:.0f}M parameters as in {case.like}, {len(texts):,} texts, {gpu or 'CPU'}"
        if name == "classifier":
            yield _classifier(bench, folder, job, len(texts))
        else:
            yield from (_bank(bench, folder, job, texts, precision) for precision in LEAST_COSINE)


def _bank(bench: Bench, folder: Path, job: str, texts: list[str], precision: str) -> Row:
    entry = {"kind": "feature_bank", "model": str(folder / "model"), "precision": precision}
    row = _race(bench, folder, f"feature bank, {precision}, {job}", len(texts), entry, precision)
    least = cosines(FeatureBank(folder / "build/ours").lookup(texts), np.load(folder / "peer.npy")).min()
    return _judged(row, f"least cosine to it {least:.5f}", least >= LEAST_COSINE[precision])


def _classifier(bench: Bench, folder: Path, job: str, count: int) -> Row:
    entry = {"kind": "filter", "classifier": str(folder / "model"), "where": "classifier_score > -1000"}
    row = _race(bench, folder, f"`classifier`, float32, {job}", count, entry, "float32", "--classify")
    scores = pq.read_table(folder / "build/ours/signals.parquet").sort_by("row")["classifier_score"].to_numpy()
    gap = np.abs(scores - np.load(folder / "peer.npy").reshape(-1)).max()
    return _judged(row, f"scores differ by at most {gap:.1e}", gap <= SCORE_TOLERANCE)


def _judged(row: Row, agreement: str, agrees: bool) -> Row:
    met = None if REHEARSAL and agrees else bool(row.met and agrees)
    return replace(row, result=f"{row.result}; {agreement}", met=met)


def _race(bench: Bench, folder: Path, job: str, count: int, entry: dict[str, Any], precision: str, *flags: str) -> Row:
    """Both sides are whole processes on the first GPU. They leave their results in `folder`."""
    texts = folder / "texts.jsonl"
    ours = entry | {"sources": ["texts"], "device": "auto" if REHEARSAL else "cuda:0"}
    recipe = bench.recipe(folder.name, texts={"kind": "source", "files": str(texts), "split": "train"}, ours=ours)
    script = PEER_SCRIPTS / "sentence_transformers_encode.py"
    peer = partial(python, script, folder / "model", precision, texts, folder / "peer.npy", *flags)
    size = int(peer("--sweep", count // SWEEP_SHARE).stdout)
    mine, theirs = bench.alternate(partial(build, recipe), partial(peer, "--batch-size", size), repeats=1)
    ratio = theirs.seconds / mine.seconds
    return Row(
        job,
        f"{count / mine.seconds:,.0f} a second, {mine.peak_mb:,.0f} MB",
        f"sentence-transformers, batches of {size}: {count / theirs.seconds:,.0f} a second",
        f"{ratio:.1f}× its speed",
        f"{TARGET}×",
        ratio >= TARGET,
    )


def _stems() -> list[str]:
    rng, letters = np.random.default_rng(0), list(string.ascii_lowercase)
    return list(dict.fromkeys("".join(rng.choice(letters, size)) for size in rng.integers(3, 8, STEMS)))


def _write_texts(folder: Path, case: Case) -> list[str]:
    """Distinct texts of log-normal lengths, whose words follow Zipf's law. One word in five has an ending."""
    rng, stems = np.random.default_rng(1), _stems()
    lengths = 1 + (case.median_words * rng.lognormal(0, 0.8, case.texts)).astype(int)
    frequency = 1 / np.arange(1, len(stems) + 1)
    words = np.array(stems, object)[rng.choice(len(stems), lengths.sum(), p=frequency / frequency.sum())]
    words += rng.choice(np.array([*ENDINGS, *[""] * 4 * len(ENDINGS)], object), len(words))
    texts = list(dict.fromkeys(" ".join(part) for part in np.split(words, np.cumsum(lengths)[:-1])))
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return texts


def _save_model(folder: Path, case: Case, classifies: bool) -> int:
    """Returns the number of its parameters."""
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    transformers.logging.disable_progress_bar()
    pieces = [f"##{ending}" for ending in (*ENDINGS, *string.ascii_lowercase)]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces, *_stems()])
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=case.hidden,
        intermediate_size=4 * case.hidden,
        num_hidden_layers=case.layers,
        num_attention_heads=case.heads,
        num_labels=1,
    )
    torch.manual_seed(0)
    model = (transformers.BertForSequenceClassification if classifies else transformers.BertModel)(config)
    # sentence-transformers maps the weights that it loads, so it must not save over them.
    plain = folder if classifies else folder.with_name("plain")
    tokenizer.save_pretrained(plain)
    model.save_pretrained(plain)
    if not classifies:
        layers = [modules.Transformer(str(plain), max_seq_length=256), modules.Pooling(case.hidden, "mean")]
        SentenceTransformer(modules=layers, device="cpu").save(str(folder), create_model_card=False)
    return int(model.num_parameters())
