"""Takes the parts of a reply that a loss flag bars out of the stretches that are trained on."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate, pairwise

from corpus_assets.sft.marks import CLOSE_TAG, MARKS, OPEN_TAG, CannotMask
from corpus_assets.sources.conversations import Conversation, Message
from corpus_assets.tokenizer.template import ChatTemplate


def without_flagged_parts(template: ChatTemplate, conversation: Conversation, segments: list[str]) -> list[str]:
    """Every second segment is trained, in the argument as in the result."""
    rendered = "".join(segments)
    parts = MARKS.pattern.split(
        template.render(conversation | {"messages": list(map(_marked, conversation["messages"]))})
    )
    texts, marks = parts[::2], list(map(int, parts[1::2]))
    if "".join(texts) != rendered or marks != [OPEN_TAG, CLOSE_TAG] * (len(marks) // 2):
        raise CannotMask("it changes the text of a reply that is only partly trained on")
    replies, barred = (list(accumulate(map(len, each))) for each in (segments, texts))
    cuts, trained = [0], False
    for position in sorted({*replies, *barred} - {len(rendered)}):
        # Both lists hold the ends of stretches, so an odd count before a position means that it is inside one.
        if trained != (bisect_right(replies, position) % 2 == 1 and bisect_right(barred, position) % 2 == 0):
            cuts.append(position)
            trained = not trained
    cuts += [len(rendered)] * (2 if trained else 1)
    return [rendered[start:stop] for start, stop in pairwise(cuts)]


def _marked(message: Message) -> Message:
    marked = dict(message)
    for key, spans in message.get("untrained", {}).items():
        text = message[key]
        # A template may trim the text, which a mark outside its spaces would prevent.
        first, last = len(text) - len(text.lstrip()), len(text.rstrip())
        for start, stop in reversed(spans):
            start, stop = max(start, first), min(stop, last)
            text = text[:start] + MARKS[OPEN_TAG] + text[start:stop] + MARKS[CLOSE_TAG] + text[stop:]
        marked[key] = text
    return marked
