"""Brings conversations of every shape into one: `{"messages": [...], "tools": [...]}`, as chat templates expect."""

from __future__ import annotations

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

Message = dict[str, Any]
Conversation = dict[str, Any]

THINK, END_THINK = "<think>", "</think>"

_SHAREGPT_ROLES = {"human": "user", "observation": "tool", "function_response": "tool"}
_SHAREGPT_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant")
_REASONING = ("reasoning_content", "thinking", "reasoning")
_TEXT_KEYS = frozenset(("content", "value", "text"))
_OTHER_KEYS = frozenset(("role", "from", "name", "tool_call_id", "tool_calls", "function_call", "weight", *_REASONING))
_NUMBERS = msgspec.json.Encoder(decimal_format="number")
_PLAIN_ROLES = frozenset(("system", "user", "assistant"))
_ROLES = (*sorted(_PLAIN_ROLES), "developer", "tool", "ipython", "function")


class BadRow(ValueError):
    """A row that cannot be read, and why."""


def to_conversation(row: Mapping[str, Any]) -> Conversation | None:
    """`row` is keyed by role, as in Columns. None when it says nothing."""
    messages = _messages(row["messages"]) if "messages" in row else _exchange(row)
    if not any(message["content"].strip() or "tool_calls" in message for message in messages):
        return None
    if "system" in row and (system := _text(row["system"], "system")).strip() and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    if not row.get("tools") or not (tools := _decoded(row["tools"], "tools")):
        return {"messages": messages}
    tools = [_decoded(tool, "tools") for tool in (tools if isinstance(tools, list) else [tools])]
    if not all(isinstance(tool, dict) for tool in tools):
        raise BadRow("`tools` is not a list of objects")
    return {"messages": messages, "tools": tools}


def split_key(conversation: Conversation) -> str:
    """The first user turn or, where that says nothing, the first turn that does."""
    first = ""
    for message in conversation["messages"]:
        if message["content"].strip():
            if message["role"] == "user":
                return str(message["content"])
            first = first or message["content"]
    return first or msgspec.json.encode(conversation).decode()


def _exchange(row: Mapping[str, Any]) -> list[Message]:
    prompt, answer = row["prompt"], row["answer"]
    if _is_turns(prompt):
        # Earlier replies are part of the prompt, and only the answer is a target.
        messages = [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in _messages(prompt)]
    else:
        parts = [_text(prompt, "prompt"), _text(row.get("input"), "input")]
        messages = [{"role": "user", "content": "\n\n".join(part for part in parts if part.strip())}]
    if _is_turns(answer):
        return messages + _messages(answer)
    answer, think = _text(answer, "answer"), _text(row.get("think"), "think")
    if not answer.strip() or not any(message["content"] for message in messages):
        return []
    return [
        *messages,
        {"role": "assistant", "content": THINK + think + END_THINK + answer if think.strip() else answer},
    ]


def _is_turns(value: object) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, dict) and ("role" in item or "from" in item) for item in value
    )


def _messages(value: object) -> list[Message]:
    turns = value if type(value) is list else _decoded(value, "messages") or []
    if not isinstance(turns, list):
        raise BadRow("the conversation is not a list of messages")
    return [_message(turn) for turn in turns]


def _message(turn: object) -> Message:
    if not isinstance(turn, dict):
        raise BadRow("a message is not an object with `role` and `content`")
    role, content = turn.get("role"), turn.get("content")
    if len(turn) == 2 and type(content) is str and type(role) is str and role in _PLAIN_ROLES:
        return {"role": role, "content": content}
    if role is None:
        role, content = turn.get("from"), turn.get("value")
    if role is None:
        raise BadRow(f"a message has no `role` or `from`, only {', '.join(map(repr, turn)) or 'nothing'}")
    if content is None:
        content = turn.get("content") or turn.get("value") or turn.get("text")
    role = _SHAREGPT_ROLES.get(str(role).lower(), str(role).lower())
    calls = turn.get("tool_calls") or turn.get("function_call")
    if role == "function_call":
        role, content, calls = "assistant", None, content
    if role not in _ROLES:
        raise BadRow(f"a message has the role {role!r}, which is none of {', '.join(_ROLES)}")
    message: Message = {"role": role, "content": _text(content, "content")}
    if reasoning := next((turn[key] for key in _REASONING if turn.get(key)), None):
        message["reasoning_content"] = _text(reasoning, "reasoning")
    if calls := _decoded(calls, "tool_calls"):
        message["tool_calls"] = [_tool_call(call) for call in (calls if isinstance(calls, list) else [calls])]
        if content is None:  # some templates tell null from an empty text
            message["null_content"] = True
    if len(message) == 2 and not turn.keys() & _TEXT_KEYS and turn.keys() - _OTHER_KEYS:
        raise BadRow(f"a message has no `content` or `value`, only {', '.join(map(repr, turn))}")
    message |= {key: turn[key] for key in ("name", "tool_call_id") if turn.get(key) is not None}
    weight = turn.get("weight")
    if role == "assistant" and weight not in (None, 1):
        if weight != 0:
            raise BadRow(f"a message has the weight {weight!r}, and a loss mask can only hold the numbers 0 and 1")
        message["weight"] = 0
    return message


def _tool_call(call: object) -> dict[str, Any]:
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(call, dict) or not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadRow("a tool call has no `name`")
    arguments = _decoded(function.get("arguments"), "arguments") or {}
    identifier = {"id": call["id"]} if call.get("id") is not None else {}
    return identifier | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _text(value: object, field: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, int | float | Decimal):
        return "" if _is_gap(value) else _NUMBERS.encode(value).decode()
    if isinstance(value, list):
        return "".join(_text_part(part, field) for part in value)
    raise BadRow(f"`{field}` is of type {type(value).__name__}, not text")


def _is_gap(value: object) -> bool:
    """Data frames hold a missing value as NaN."""
    return isinstance(value, float) and not math.isfinite(value)


def _text_part(part: object, field: str) -> str:
    if not isinstance(part, dict):
        raise BadRow(f"`{field}` is a list, but not of parts such as {{type, text}}")
    if part.get("type") not in ("text", "input_text", "output_text", None):
        raise BadRow(f"`{field}` has a part of type {part['type']!r}, and only text can be tokenized")
    text = part.get("text") or part.get("value", part.get("text"))
    if text is None and (others := [repr(key) for key, value in part.items() if value and key != "type"]):
        raise BadRow(f"`{field}` has a part with no `text`, only {', '.join(others)}")
    return _text(text, field)


def _decoded(value: object, field: str) -> Any:
    """A value that may be given as a string of JSON. None for an empty cell."""
    if _is_gap(value) or (isinstance(value, str) and not value.strip()):
        return None
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRow(f"`{field}` is a string that does not hold JSON ({error})") from error
