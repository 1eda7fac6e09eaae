"""The spans that a template's own generation tags enclose."""

from __future__ import annotations

from collections.abc import Iterator

from corpus_assets.sft.derived import Span
from corpus_assets.sft.marks import CLOSE_TAG, MARKS, OPEN_TAG, Marked, Turn, unmarked


def tagged_spans(marked: Marked) -> list[Span]:
    """All of them, except those of replies that have weight 0 or of which the template printed nothing."""
    spans = list(_enclosed(marked))
    if not all(turn.wanted and marked.printed(turn) for turn in marked.turns if turn.role == "assistant"):
        spans = [span for span in spans if span.turn and span.turn.wanted]
    # A reply may be in several spans, and only its last one has the terminator.
    ended = {id(span.turn) for span in spans if span.terminated}
    return [Span(span.start, span.end, span.turn, not span.turn or id(span.turn) in ended) for span in spans]


def _enclosed(marked: Marked) -> Iterator[Span]:
    """A span belongs to the reply whose mark is the last before its end."""
    turn_of = {number: turn for turn in marked.turns for number in turn.parts}
    depth = start = after_mark = 0
    latest: Turn | None = None
    for position, number in marked.found:
        if number == OPEN_TAG:
            start, depth = start if depth else position, depth + 1
        elif number == CLOSE_TAG:
            depth -= 1
            if not depth and unmarked(marked.text[start:position]):
                terminated = bool(unmarked(marked.text[max(start, after_mark) : position]).strip())
                yield Span(start, position, latest if latest and latest.role == "assistant" else None, terminated)
        else:
            latest, after_mark = turn_of[number], position + MARKS.WIDTH
