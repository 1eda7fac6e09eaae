"""The rules of comparison in plain Python, on words rather than hashes. Checks hold the fast code to them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame
from corpus_assets.curation.near_dedup.minhash import SHINGLE
from corpus_assets.curation.text.characters import LETTER, SEPARATOR, WHOLE, class_of
from corpus_assets.curation.text.ngrams import QUOTABLE_WORDS
from corpus_assets.curation.text.passages import OPENING, PROMPT, dialogue_and_replies, passages_of
from corpus_assets.curation.text.words import VERBATIM_BYTES
from corpus_assets.rows.sampling import read_texts
from corpus_assets.sources.row_set import RowSet
from corpus_assets.sources.text.unicode14 import nfkc_casefold

Gram = tuple[str, ...]


@dataclass(frozen=True)
class Said:
    """One row's text."""

    text: str
    conversation: bool

    @property
    def dialogue(self) -> str:
        return dialogue_and_replies(self.text)[0] if self.conversation else self.text

    @property
    def passages(self) -> list[tuple[int, str]]:
        return passages_of(self.text) if self.conversation else [(OPENING, self.text)]

    def short_openings(self, n: int) -> Iterator[str]:
        """Those of a benchmark row that are too short for an n-gram, yet long enough to know anywhere."""
        for kind, text in self.passages:
            words = words_of(text)
            if kind == OPENING and _weighted_ngrams(words, QUOTABLE_WORDS) and not _weighted_ngrams(words, n):
                yield " ".join(words)

    @cached_property
    def wording(self) -> str:
        """Each word between two spaces, and each passage on a line of its own."""
        return "\n".join(f" {' '.join(words_of(text))} " for _, text in self.passages)

    def ngrams(self, n: int, *, benchmark: bool) -> Iterator[Gram]:
        for kind, text in self.passages:
            if grams := _weighted_ngrams(words_of(text), n):
                yield from grams
            elif kind == OPENING or (kind == PROMPT and not benchmark):
                yield _whole(text)


def read_said(job: Job[Any], rows: RowSet, some: Frame) -> list[Said]:
    files = [rows.files[number] for number in some["file"].tolist()]
    texts = read_texts(job, rows, some)
    return [Said(text, file.content.columns.conversation) for text, file in zip(texts, files, strict=True)]


def jaccard(one: Said, other: Said) -> float:
    return _text_jaccard(one.dialogue, other.dialogue)


def reply_jaccard(one: Said, other: Said) -> float:
    """1 unless both are conversations."""
    if not (one.conversation and other.conversation):
        return 1.0
    return _text_jaccard(dialogue_and_replies(one.text)[1], dialogue_and_replies(other.text)[1])


def _text_jaccard(one: str, other: str) -> float:
    first, second = _shingles(one), _shingles(other)
    return len(first & second) / len(first | second)


def _shingles(text: str) -> set[Gram]:
    words = words_of(text)
    return set(zip(*(words[skip:] for skip in range(SHINGLE)), strict=False)) or {_whole(text)}


def first_shared(row: Said, benchmark: Said, n: int) -> str | None:
    known = set(benchmark.ngrams(n, benchmark=True))
    shared = (" ".join(gram).strip() for gram in row.ngrams(n, benchmark=False) if gram in known)
    quoted = (opening for opening in benchmark.short_openings(n) if f" {opening} " in row.wording)
    return next(chain(shared, quoted), None)


def words_of(text: str, *, symbols: bool = False) -> list[str]:
    folded = _folded(text)
    classes = {character: class_of(character, symbols) for character in set(folded)}
    spaced = {ord(key): " " if kind == SEPARATOR else f" {key} " for key, kind in classes.items() if kind != LETTER}
    return folded.translate(spaced).split()


def _folded(text: str) -> str:
    return " ".join(nfkc_casefold(text).split())


def _whole(text: str) -> Gram:
    """Led by an empty word, so that it equals no n-gram."""
    folded = _folded(text)
    words = words_of(text, symbols=True) if len(folded.encode()) <= VERBATIM_BYTES else []
    return ("", *words) if words else ("", folded)


def _weighted_ngrams(words: list[str], n: int) -> list[Gram]:
    weights = [WHOLE if word.isascii() else min(class_of(word[0], False), WHOLE) for word in words]
    grams, start, weight = [], 0, 0
    for last, added in enumerate(weights):
        weight += added
        while weight >= n * WHOLE:
            grams.append(tuple(words[start : last + 1]))
            weight -= weights[start]
            start += 1
    return grams
