"""What a row says: a document's text, or a conversation's turns without their JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

# The first user turn or the document; a later user turn; what the assistant or a tool says; a system turn.
OPENING, PROMPT, REPLY, SYSTEM = range(4)
_KINDS = {"user": PROMPT, "system": SYSTEM, "developer": SYSTEM}


def turns_of(conversation: str | memoryview) -> list[tuple[int, str]]:
    """The kind and the text of every turn that says something. One of them is the opening."""
    turns = []
    for message in msgspec.json.decode(conversation)["messages"]:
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


def dialogue_of(conversation: str | memoryview) -> str:
    """The turns as one text, without system turns: a long shared one would make unlike conversations alike."""
    return "\n".join([text for kind, text in turns_of(conversation) if kind != SYSTEM])


def _values(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
        else:
            yield str(item)
