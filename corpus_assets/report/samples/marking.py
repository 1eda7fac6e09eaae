"""Marks what two texts share or how they differ, and cuts each down to the place that shows it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from corpus_assets.report.samples.masking import HIDDEN, MARKS
from corpus_assets.report.samples.shapes import Spans

EXCERPT_CHARS = 420
LEAD_CHARS = 120  # shown before the place of interest
MOST_LINES, MOST_WORDS = 300, 600  # `SequenceMatcher` takes quadratic time
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # In Chinese and Japanese each character counts as a word.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_WORD_OR_GAP = re.compile(rf"[{_UNSPACED}]|{HIDDEN}[^›]*›|[^\s{_UNSPACED}‹]+|\s+|‹")


def with_shared_marked(one: str, other: str, run_lengths: Sequence[int]) -> tuple[Spans, Spans]:
    """Marks the runs of words that both have, of the first length that gives any, whatever their case."""
    words = [list(_WORD.finditer(text)) for text in (one, other)]
    folded = [[word[0].casefold() for word in each] for each in words]
    for length in (max(1, min(wanted, *map(len, folded))) for wanted in run_lengths):
        runs = [list(zip(*(each[skip:] for skip in range(length)), strict=False)) for each in folded]
        if shared := set(runs[0]) & set(runs[1]):
            first, second = (
                _cut_at(text, [(own[at].start(), own[at + length - 1].end()) for at, run in each if run in shared])
                for text, own, each in zip((one, other), words, map(enumerate, runs), strict=True)
            )
            return first, second
    return [(one, one == other)], [(other, one == other)]


def _cut_at(text: str, marked: list[tuple[int, int]]) -> Spans:
    """`marked` ascends, and its ranges may overlap."""
    cuts = [0]
    for start, stop in marked:
        if len(cuts) > 1 and start <= cuts[-1]:
            cuts[-1] = stop
        else:
            cuts += [start, stop]
    pairs = enumerate(zip(cuts, [*cuts[1:], len(text)], strict=True))
    return [(text[start:stop], number % 2 == 1) for number, (start, stop) in pairs if start < stop]


def with_changes_marked(before: str, after: str) -> tuple[Spans, Spans]:
    """Marks what was removed from the one, and what was added to the other."""
    same = _common_start(before, after).rfind("\n") + 1
    pairs = [(before[:same], after[:same])]
    lines = [text[same:].splitlines(keepends=True)[:MOST_LINES] for text in (before, after)]
    for old, new in _aligned(*lines):
        words = [_WORD_OR_GAP.findall(text) for text in (old, new)] if old != new else []
        pairs += _aligned(*words) if words and max(map(len, words)) <= MOST_WORDS else _trimmed(old, new)
    removed = [(f"{HIDDEN}›" if _was_redacted(old, new) else old, old != new) for old, new in pairs]
    return _joined(removed), _joined([(new, old != new) for old, new in pairs])


def _common_start(one: str, other: str) -> str:
    return one[: bisect_left(range(len(one)), True, key=lambda last: not other.startswith(one[: last + 1]))]


def _aligned(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Stretches that are equal or that replace each other. A space between two changes is a part of them."""
    codes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    pairs = [("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in codes]
    for _, run in groupby(pairs, lambda pair: pair[0] == pair[1] != " "):
        olds, news = zip(*run, strict=True)
        yield "".join(olds), "".join(news)


def _trimmed(old: str, new: str) -> list[tuple[str, str]]:
    """For a stretch that is too long to align: the words that both start with, and the rest."""
    same = len(old) if old == new else _common_start(old, new).rfind(" ") + 1
    return [(old[:same], new[:same]), (old[same:], new[same:])]


def _was_redacted(old: str, new: str) -> bool:
    """Another step may first have mended an address, which masking then does not know in its earlier form."""
    return sum(new.count(each) - old.count(each) for each in MARKS) > old.count(HIDDEN)


def _joined(spans: Spans) -> Spans:
    runs = groupby((span for span in spans if span[0]), lambda span: span[1])
    return [("".join(text for text, _ in run), marked) for marked, run in runs]


def first_position(spans: Spans, *, marked: bool) -> int | None:
    """Where the first stretch with a word in it starts that is marked, or that is not."""
    position = 0
    for text, own in spans:
        if own == marked and (marked or _WORD.search(text)):
            return position
        position += len(text)
    return None


def excerpt(spans: Spans, focus: int | None = None) -> Spans:
    """The part that starts a little before the focus."""
    total = sum(len(text) for text, _ in spans)
    start = max(0, min((focus or 0) - LEAD_CHARS, total - EXCERPT_CHARS))
    shown, position = [("…", False)] if start else [], 0
    for text, marked in spans:
        if part := text[max(0, start - position) : max(0, start + EXCERPT_CHARS - position)]:
            shown.append((part, marked))
        position += len(text)
    return [*shown, ("…", False)] if total > start + EXCERPT_CHARS else shown
