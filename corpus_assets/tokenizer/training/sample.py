"""Draws the text that a tokenizer is trained on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import regex

from corpus_assets.core.arrays import Array, groups, scrambled, slices, string_buffers
from corpus_assets.core.stage import Job
from corpus_assets.sources.format import TRAIN, Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.parts import parts_of
from corpus_assets.sources.reading import RowSelection, read_selection
from corpus_assets.sources.selection import drop_duplicates_and_leaks, input_rows, require_training_rows
from corpus_assets.tokenizer.settings import Tokenizer
from corpus_assets.tokenizer.template import ChatTemplate, default_template

SEPARATOR = b"\xff"  # never in UTF-8
# Training takes time in the square of a word's length: hours for a genome.
LONGEST_WORD, WORD_PART = 2048, 256
_CLASSES = (r"\p{L}", r"\p{N}", r"\s", r"[^\s\p{L}\p{N}]")
_LONG_WORD = "|".join(f"(?<!{kind}){kind}{{{LONGEST_WORD + 1},}}" for kind in _CLASSES)


@dataclass(frozen=True)
class Sample:
    paths: list[Path]  # of texts, each followed by SEPARATOR
    rows_by_file: dict[str, int]
    bytes_by_file: dict[str, int]


def training_rows(job: Job[Tokenizer]) -> DropLedger:
    names = job.settings.train_on or []
    ledger = DropLedger(input_rows(job, names)[0])
    ledger.drop_undesirable()
    drop_duplicates_and_leaks(job, ledger)
    require_training_rows(ledger, names)
    return ledger


def draw_sample(job: Job[Tokenizer], ledger: DropLedger, scratch: Path) -> Sample:
    rows = ledger.rows
    positions, sizes = _choose(rows, np.flatnonzero(ledger.kept & (rows.table["split"] == TRAIN)), job)
    parts, tasks = parts_of(job, rows, positions), []
    for number, (part, slots, inverse) in enumerate(parts):
        limits = np.empty(len(part.indices), np.int64)
        limits[inverse] = sizes[slots]
        tasks.append((part, limits, scratch / str(number)))
    write = partial(_write_texts, job.settings.all_special_tokens)
    costs = [part.bytes + part.unit.opening_cost for part, _, _ in parts]
    for number, written in job.workers.each(write, tasks, label="sampling", costs=costs):
        _, slots, inverse = parts[number]
        sizes[slots] = written[inverse]
    sample = Sample([path for _, _, path in tasks], {}, {})
    for number, members in groups(rows.table["file"][positions]):
        name = rows.files[number].name
        sample.rows_by_file[name] = sample.rows_by_file.get(name, 0) + len(members)
        sample.bytes_by_file[name] = sample.bytes_by_file.get(name, 0) + int(sizes[members].sum())
    return sample


def _choose(rows: Rows, candidates: Array, job: Job[Tokenizer]) -> tuple[Array, Array]:
    """Rows, and the bytes to take of each. Files get equal shares; what a small one leaves goes to the larger."""
    candidates = candidates[np.argsort(scrambled(rows.table["text_hash"][candidates], job.seed), kind="stable")]
    files = [candidates[members] for _, members in groups(rows.table["file"][candidates])]
    files.sort(key=lambda file: int(rows.table["bytes"][file].sum()))
    remaining = job.settings.sample_bytes
    positions, sizes = [], []
    for number, file in enumerate(files):
        share = remaining // (len(files) - number)
        taken = np.diff(np.minimum(np.cumsum(rows.table["bytes"][file], dtype=np.int64), share), prepend=0)
        positions.append(file[taken > 0])
        sizes.append(taken[taken > 0])
        remaining -= int(taken.sum())
    return np.concatenate(positions), np.concatenate(sizes)


def _write_texts(markers: list[str], task: tuple[RowSelection, Array, Path]) -> Array:
    """Returns the bytes written of each."""
    part, limits, path = task
    marker = re.compile(b"|".join(re.escape(token.encode()) for token in sorted(markers, key=len, reverse=True)))
    sizes = []
    with open(path, "wb") as file:
        for text, limit in zip(_texts(part), limits.tolist(), strict=True):
            if len(text) > limit:
                text = text[:limit].decode(errors="ignore").encode()
            sizes.append(len(text))
            file.write(SEPARATOR.join(map(_cut_long_words, marker.split(text))) + SEPARATOR)
    return np.array(sizes, np.int64)


def _texts(part: RowSelection) -> Iterator[bytes]:
    # Always the default template, so that the vocabulary does not depend on `chat_template`.
    template = ChatTemplate(default_template(), {}) if part.unit.columns.conversation else None
    for _, texts in read_selection(part):
        for text in slices(*string_buffers(texts)):
            yield template.render(msgspec.json.decode(text)).encode() if template else bytes(text)


def _cut_long_words(text: bytes) -> bytes:
    half = LONGEST_WORD // 2
    blocks = (text[start : start + half] for start in range(0, len(text) - half + 1, half))
    if all(b" " in block and not block.isspace() for block in blocks):
        return text  # a long word would have filled a block
    decoded, cuts = text.decode(), [0]
    for word in regex.finditer(_LONG_WORD, decoded):
        cuts += range(word.start() + WORD_PART, word.end(), WORD_PART)
    return SEPARATOR.join(decoded[start:stop].encode() for start, stop in pairwise([*cuts, len(decoded)]))
