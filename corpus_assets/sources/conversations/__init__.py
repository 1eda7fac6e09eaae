"""Conversations in the one shape that every dataset's shape is brought into, which is what chat templates expect.

A conversation has `messages`, and may have `tools`, and `label: false` where it is an example of what not to say.
Beside the keys of OpenAI's format, a reply may have these:

- `weight: 0`: none of it is trained on.
- `untrained`: for its `content` or `reasoning_content`, the ranges of characters that are not trained on.
- `null_content`: it had null for a text, which some templates tell from an empty one.
"""

from __future__ import annotations

from typing import Any

import msgspec

Message = dict[str, Any]
Conversation = dict[str, Any]

THINK, END_THINK = "<think>", "</think>"


class BadRow(ValueError):
    """A row that cannot be read, and why."""


def split_key(conversation: Conversation) -> str:
    """The first user turn or, where that says nothing, the first turn that does."""
    first = ""
    for message in conversation["messages"]:
        if message["content"].strip():
            if message["role"] == "user":
                return str(message["content"])
            first = first or message["content"]
    return first or msgspec.json.encode(conversation).decode()
