"""Draws the text that a tokenizer is trained on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

import msgspec
import numpy as np
import regex

from corpus_assets.core.arrays import Array, scrambled, slices, string_buffers
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Table
from corpus_assets.rows.holdout import drop_duplicates_and_leaks, require_training_rows
from corpus_assets.rows.units import UnitTask, units_of
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.reading import RowSelection, read_selection
from corpus_assets.sources.row_set import input_rows, is_training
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
    ledger = DropLedger(input_rows(job, names))
    ledger.drop_undesirable()
    drop_duplicates_and_leaks(job, ledger)
    require_training_rows(ledger, names)
    return ledger


def draw_sample(job: Job[Tokenizer], ledger: DropLedger, scratch: Path) -> Sample:
    rows, chosen = ledger.rows, _choose(job, ledger.kept.filter(is_training))
    units = units_of(job, rows, chosen)
    paths = [scratch / str(number) for number in range(len(units.tasks))]
    write = partial(_with_bytes_written, job.settings.all_special_tokens)
    costs = [task.cost() for task in units.tasks]
    written = units.group(chosen).zip(zip(units.tasks, paths, strict=True), write, costs).stored("sampling")
    counts, sizes = (written.totals(lambda frame: frame["file"], values) for values in (None, itemgetter("taken")))
    sample = Sample(paths, {}, {})
    for number in sorted(counts):
        name = rows.files[number].name
        sample.rows_by_file[name] = sample.rows_by_file.get(name, 0) + counts[number]
        sample.bytes_by_file[name] = sample.bytes_by_file.get(name, 0) + sizes[number]
    return sample


def _choose(job: Job[Tokenizer], candidates: Table) -> Table:
    """Rows, with the bytes `taken` of each. Files get equal shares; what a small one leaves goes to the larger."""
    file_of, size_of, seed = itemgetter("file"), itemgetter("bytes"), job.seed
    sizes = candidates.totals(file_of, size_of)
    shares, remaining = np.zeros(max(sizes) + 1, np.int64), job.settings.sample_bytes
    for number, file in enumerate(sorted(sizes, key=lambda file: (sizes[file], file))):
        shares[file] = min(sizes[file], remaining // (len(sizes) - number))
        remaining -= int(shares[file])
    return (
        candidates.assign(key=lambda frame: scrambled(frame["text_hash"], seed))
        .select("file", "row", "bytes", "key")
        .sorted("key")
        .with_total_before("before", size_of, file_of)
        .assign(taken=lambda frame: np.minimum(frame["bytes"], shares[frame["file"]] - frame["before"]))
        .filter(lambda frame: frame["taken"] > 0)
        .stored()
    )


def _with_bytes_written(markers: list[str], frame: Frame, work: tuple[UnitTask, Path]) -> Frame:
    selection, inverse = work[0].selection(frame)
    limits = np.empty(len(selection.indices), np.int64)
    limits[inverse] = frame["taken"]
    return frame.select("file") | {"taken": _write_texts(markers, (selection, limits, work[1]))[inverse]}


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
        return text  # A long word would have filled a whole block.
    decoded, cuts = text.decode(), [0]
    for word in regex.finditer(_LONG_WORD, decoded):
        cuts += range(word.start() + WORD_PART, word.end(), WORD_PART)
    return SEPARATOR.join(decoded[start:stop].encode() for start, stop in pairwise([*cuts, len(decoded)]))
