"""Conversations as users' code and exports see them: in OpenAI's form, which a source reads back unchanged."""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any

from corpus_assets.sources.conversations import Conversation, Message
from corpus_assets.sources.conversations.fields import Findings
from corpus_assets.sources.conversations.messages import read_turns
from corpus_assets.sources.conversations.tools import link_calls


def plain_messages(conversation: Conversation) -> list[Message]:
    return [message if len(message) == 2 else _plain(message) for message in conversation["messages"]]


def _plain(message: Message) -> Message:
    """A reply that is partly trained on becomes a list of parts, as a change to its text would move the ranges."""
    plain = {key: value for key, value in message.items() if key not in ("null_content", "untrained")}
    if "null_content" in message:
        plain["content"] = None
    if "untrained" in message:
        parts = []
        for key, kind in (("reasoning_content", "reasoning"), ("content", "text")):
            text, spans = plain.pop(key, None) or "", message["untrained"].get(key, [])
            cuts = pairwise([0, *(edge for span in spans for edge in span), len(text)])
            parts += [
                {"type": kind, "text": text[start:stop], "weight": 1 - number % 2}
                for number, (start, stop) in enumerate(cuts)
                if start < stop
            ]
        plain["content"] = parts
    return plain


def with_string_arguments(messages: list[Any]) -> list[Any]:
    """A table cannot hold arguments that differ from call to call, and a reader takes their nulls for padding."""

    def spelled(call: Any) -> Any:
        function = call.get("function") if isinstance(call, dict) else None
        if not isinstance(function, dict) or isinstance(function.get("arguments", ""), str):
            return call
        return call | {"function": function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}}

    return [
        message | {"tool_calls": list(map(spelled, message["tool_calls"]))}
        if isinstance(message, dict) and isinstance(message.get("tool_calls"), list)
        else message
        for message in messages
    ]


def with_messages(conversation: Conversation, messages: list[Any]) -> Conversation:
    """The inverse of `plain_messages`. It raises BadRow if they are no messages."""
    read = read_turns(with_string_arguments(messages), "messages", Findings())
    if any("tool_calls" in message for message in read):
        link_calls(read)
    return conversation | {"messages": read}
