"""Trains a byte-level BPE. The merges are those of `tokenizers`' BpeTrainer, whichever trainer runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
import numpy as np
from gigatoken.gigatoken_rs import BytesSource, load_hf_json, train_bpe
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from corpus_assets.tokenizer.engines.byte_level import byte_characters, trial_tokenizer
from corpus_assets.tokenizer.engines.probe import DIFFERS, Probe, non_ascii
from corpus_assets.tokenizer.training.sample import SEPARATOR
from corpus_assets.tokenizer.training.thinning import thinned

MIN_FREQUENCY = 2
# gigatoken is four times faster on a large sample, but as much slower once it is down to rare pairs. The two are
# level at about 13 MB for 32,000 entries, 30 MB for 50,000 and 120 MB for 100,000.
FAST_BYTES_PER_ENTRY, FAST_ENTRIES = 400, 32_768
Merges = list[tuple[str, str]]


@dataclass(frozen=True)
class Training:
    sample: list[Path]
    vocab_size: int
    special_tokens: list[str]


def train(task: Training) -> tuple[bytes, str, float]:
    """tokenizer.json, the name of the trainer that made its merges, and the share of the sample that it read."""
    wanted = task.vocab_size - 256 - len(task.special_tokens)
    enough = FAST_BYTES_PER_ENTRY * task.vocab_size * max(1, task.vocab_size / FAST_ENTRIES)
    size = sum(path.stat().st_size for path in task.sample)
    large = size >= enough
    # Thinning does not change the choice of trainer, as gigatoken needs half the memory of `tokenizers` for phrases.
    with _silenced():
        sample = thinned(task.sample)
    merges = fast_merges(sample, wanted) if large and wanted else None
    trainer = "tokenizers" if merges is None else "gigatoken"
    if merges is None:
        merges = reference_merges(sample, wanted)
    share = sum(path.stat().st_size for path in sample) / size
    return assemble(merges, task.special_tokens, task.vocab_size).to_str().encode(), trainer, share


def assemble(merges: Merges, special_tokens: list[str], vocab_size: int) -> Tokenizer:
    """Special tokens, bytes, merges, then reserved entries up to `vocab_size`."""
    tokens = dict.fromkeys([*special_tokens, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)])
    reserved = (f"<|reserved_{number}|>" for number in count())
    while len(tokens) < vocab_size:
        tokens.setdefault(next(reserved))
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in special_tokens])
    return tokenizer


def reference_merges(sample: list[Path], wanted: int) -> Merges:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=256 + wanted,
        min_frequency=MIN_FREQUENCY,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = (text.decode() for path in sample for text in path.read_bytes().split(SEPARATOR))
    with _all_cores():
        tokenizer.train_from_iterator(texts, trainer)
    return [(left, right) for left, right in msgspec.json.decode(tokenizer.to_str())["model"]["merges"]]


def fast_merges(sample: list[Path], wanted: int) -> Merges | None:
    """None where gigatoken's merges might not be BpeTrainer's."""
    probe = Probe(trial_tokenizer(msgspec.json.decode(assemble([], [], 0).to_str())["pre_tokenizer"]))
    parts = [path.read_bytes() for path in sample]
    for part in parts:
        if np.any(probe.flags(non_ascii(np.frombuffer(part.replace(SEPARATOR, b" "), np.uint8))) & DIFFERS):
            return None
    text = b"".join(parts)
    del parts
    with _silenced():
        _, pairs = train_bpe(text, 256 + wanted, [], separator=SEPARATOR)
    spelling = dict(enumerate(byte_characters()))
    merges = [
        (left.decode("latin-1").translate(spelling), right.decode("latin-1").translate(spelling))
        for left, right in pairs
    ]
    distinct = len(set(map("".join, merges))) == len(merges) == wanted
    return merges if distinct and _last_is_frequent(merges, sample) else None


def _last_is_frequent(merges: Merges, sample: list[Path]) -> bool:
    """gigatoken has no minimum frequency. Merges only get rarer, so it is enough to count the last."""
    tokenizer = load_hf_json(assemble(merges, [], 0).to_str())
    seen = 0
    for path in sample:
        ids = tokenizer.encode_batch(BytesSource(path.read_bytes(), SEPARATOR), parallel=False).layout.content.data
        seen += int(np.count_nonzero(ids == 255 + len(merges)))
        if seen >= MIN_FREQUENCY:
            return True
    return False


@contextmanager
def _all_cores() -> Iterator[None]:
    """Workers keep `tokenizers` to one core, but nothing else runs during training."""
    before = os.environ.get("TOKENIZERS_PARALLELISM", "true")
    os.environ["TOKENIZERS_PARALLELISM"] = "true"
    try:
        yield
    finally:
        os.environ["TOKENIZERS_PARALLELISM"] = before


@contextmanager
def _silenced() -> Iterator[None]:
    """gigatoken prints straight to descriptors 1 and 2."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere:
            for descriptor in saved:
                os.dup2(nowhere.fileno(), descriptor)
            yield
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
