"""A row as a person reads it, before any tokenizer is involved."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import msgspec

from corpus_assets.sources.conversations import Message

EXCERPT = 160
MOST_TURNS = 8
Line = list[tuple[str, bool]]  # stretches of text, and whether each is trained on


def sample_lines(text: str, *, conversation: bool) -> list[Line]:
    """One line for a document, or one for each turn of a conversation."""
    if not conversation:
        return [[(_excerpt(text, 2 * EXCERPT), True)]]
    parsed = msgspec.json.decode(text)
    names = [str(tool.get("function", tool).get("name", "?")) for tool in parsed.get("tools", ())]
    lines = [[(f"{message['role']}: ", False), *_stretches(message)] for message in parsed["messages"]]
    if len(lines) > MOST_TURNS:
        lines[MOST_TURNS - 3 : -2] = [[(f"({len(lines) - MOST_TURNS + 1} more turns)", False)]]
    return [[(f"tools: {_excerpt(', '.join(names))}", False)], *lines] if names else lines


def _stretches(message: Message) -> Iterator[tuple[str, bool]]:
    trained = message["role"] == "assistant" and "weight" not in message
    for key, form in (("reasoning_content", "(reasoning: {}) "), ("content", "{}")):
        text = message.get(key, "")
        cuts = [0, *(cut for span in message.get("untrained", {}).get(key, ()) for cut in span), len(text)]
        for number, (start, stop) in enumerate(pairwise(cuts)):
            if text[start:stop].strip():
                yield form.format(_excerpt(text[start:stop])), trained and number % 2 == 0
    for call in message.get("tool_calls", ()):
        yield _excerpt(msgspec.json.encode(call["function"]).decode()), trained


def _excerpt(text: str, size: int = EXCERPT) -> str:
    """On one line. The end stays too, as that is where a context or the choices were added."""
    shown = text if len(text) <= size else f"{text[: 2 * size // 3]} … {text[-size // 3 :]}"
    return shown.replace("\n", "⏎")
