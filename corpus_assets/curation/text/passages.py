"""What a row says: a document's text, or a conversation's turns without their JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from corpus_assets.sources.conversations import Message

# The first user turn or the document; a later user turn; what the assistant or a tool says; a system turn.
OPENING, PROMPT, REPLY, SYSTEM = range(4)
_KINDS = {"user": PROMPT, "system": SYSTEM, "developer": SYSTEM}
_FIRST_CHOICE = re.compile(r"\n\s*\(?A[.):] [^\n]*\n\s*\(?B[.):] ")


def passages_of(conversation: str | bytes | memoryview) -> list[tuple[int, str]]:
    """What may be quoted: each turn and, as a second opening, a question without the choices or context after it."""
    turns = _turns(msgspec.json.decode(conversation)["messages"])
    opening = next(text for kind, text in turns if kind == OPENING)
    question, gap, _ = opening.partition("\n\n")
    if choices := _FIRST_CHOICE.search(opening):
        return [*turns, (OPENING, stem)] if (stem := opening[: choices.start()].strip()) else turns
    return [*turns, (OPENING, question)] if gap and question.rstrip().endswith(("?", "？")) else turns


def _turns(messages: list[Message]) -> list[tuple[int, str]]:
    """The kind and the text of every turn that says something. One of them is the opening."""
    turns = []
    for message in messages:
        if "reasoning_content" in message:
            turns.append((REPLY, message["reasoning_content"]))
        if message["content"].strip():
            turns.append((_KINDS.get(message["role"], REPLY), message["content"]))
        if "tool_calls" in message:
            turns.append((REPLY, " ".join(_values([call["function"] for call in message["tool_calls"]]))))
    first = next((number for number, (kind, _) in enumerate(turns) if kind == PROMPT), None)
    if first is None:
        first = next((number for number, (kind, _) in enumerate(turns) if kind != SYSTEM), 0)
    turns[first] = (OPENING, turns[first][1])
    return turns


def dialogue_and_replies(conversation: str | bytes | memoryview) -> tuple[str, str]:
    """All the turns as one text, and the replies that are trained on as another.

    System turns are left out: a long shared one would make unlike conversations alike.
    """
    messages = msgspec.json.decode(conversation)["messages"]
    dialogue = "\n".join([text for kind, text in _turns(messages) if kind != SYSTEM])
    replies = [
        text
        for message in messages
        if message["role"] == "assistant" and "weight" not in message
        for text in _texts_of(message)
    ]
    return dialogue, "\n".join(replies)


def _texts_of(reply: Message) -> list[str]:
    calls = _values([call["function"] for call in reply.get("tool_calls", ())])
    return [reply.get("reasoning_content", ""), reply["content"], *calls]


def _values(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
        else:
            yield str(item)
