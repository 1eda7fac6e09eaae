"""Tool definitions, calls and results, in OpenAI's form whatever form they came in."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from corpus_assets.sources.columns.spellings import ARGUMENTS, CALL_IDS, SCHEMAS
from corpus_assets.sources.conversations import END_THINK, THINK, BadRow, Message
from corpus_assets.sources.conversations.fields import Fields, decoded

_REASONING_FIRST = re.compile(rf"\s*{THINK}(.*?){END_THINK}(.*)", re.DOTALL)
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>\s*(?=<tool_call>|\Z)", re.DOTALL)


def read_definitions(value: object, name: str) -> list[dict[str, Any]]:
    tools = decoded(value, name) or []
    tools = [decoded(tool, name) for tool in (tools if isinstance(tools, list) else [tools])]
    if not all(isinstance(tool, dict) for tool in tools):
        raise BadRow(f"`{name}` is not a list of objects")
    return [_definition(_without_nulls(tool)) for tool in tools]


def _definition(tool: dict[str, Any]) -> dict[str, Any]:
    """Templates print the keys in the order given. The outer ones get OpenAI's order; a schema keeps its author's."""
    if tool.get("type", "function") != "function":
        return tool  # A server provides this tool, as it does a code interpreter.
    if isinstance(tool.get("function"), dict):
        function, beside = tool["function"], {key: tool[key] for key in tool if key not in ("type", "function")}
    elif "name" in tool:
        function, beside = {key: value for key, value in tool.items() if key != "type"}, {}
    else:
        return tool
    schema = next((key for key in SCHEMAS if key in function), None)
    function = {"parameters" if key == schema else key: value for key, value in function.items()}
    first = {key: function[key] for key in ("name", "description", "parameters") if key in function}
    return {"type": "function", "function": first | function} | beside


def _without_nulls(value: Any) -> Any:
    """A table gives every object each key that any row has, as null. Saved as JSON, it still has them."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def split_call_text(text: object) -> tuple[str, object]:
    """The reasoning and the calls in the text of a ShareGPT `function_call` turn."""
    reasoning = ""
    if isinstance(text, str) and (match := _REASONING_FIRST.fullmatch(text)):
        reasoning, text = match[1].strip(), match[2]
    if isinstance(text, str) and text.lstrip().startswith("<tool_call>") and not _TAGGED_CALL.sub("", text).strip():
        return reasoning, _TAGGED_CALL.findall(text)
    return reasoning, text


def call_objects(value: object, name: str) -> list[dict[str, Any]]:
    calls = decoded(value, name) or []
    calls = [decoded(call, name) for call in (calls if isinstance(calls, list) else [calls])]
    if not all(isinstance(call, dict) for call in calls):
        raise BadRow(f"a tool call in `{name}` has no `name`")
    return calls


def read_call(call: Fields) -> dict[str, Any]:
    call.take(["type"])
    _, identifier = call.take(CALL_IDS)
    path, inner = call.take(["function"])
    inner = decoded(inner, path)
    function = Fields(inner, path, call.findings) if isinstance(inner, dict) else call
    _, name = function.take(["name"])
    if not isinstance(name, str):
        raise BadRow(f"a tool call in `{call.path}` has no `name`")
    path, arguments = function.take(ARGUMENTS)
    if arguments is None and (others := [key for key in function.unread_keys() if key != "index"]):
        raise BadRow(f"a tool call in `{call.path}` has no `arguments`, only {', '.join(map(repr, others))}")
    # A string was never padded by a table, so its nulls are the caller's own.
    arguments = decoded(arguments, path) if isinstance(arguments, str) else _without_nulls(arguments)
    function.close()
    call.close()
    named = {} if identifier in (None, "") else {"id": identifier}
    return named | {"type": "function", "function": {"name": name, "arguments": arguments or {}}}


def link_calls(messages: list[Message]) -> None:
    """Give every call an id, and every result the id of its call. Some templates refuse a conversation without."""
    fresh = _fresh_ids(messages)
    waiting: list[dict[str, Any]] = []
    previous = ""
    for number, message in enumerate(messages):
        if "tool_calls" in message:
            stated = list(_result_ids(messages[number + 1 :]))
            for position, call in enumerate(calls := message["tool_calls"]):
                if "id" not in call:
                    own = stated[position] if len(stated) == len(calls) else None
                    calls[position] = {"id": own or next(fresh)} | call
            waiting = [*(waiting if previous == "assistant" else []), *calls]
        elif message["role"] in ("tool", "ipython") and waiting:
            answered = _answered(message, waiting)
            message.setdefault("tool_call_id", answered["id"])
            waiting.remove(answered)
        previous = message["role"]


def _answered(result: Message, waiting: list[dict[str, Any]]) -> dict[str, Any]:
    by_id = [call for call in waiting if call["id"] == result.get("tool_call_id")]
    by_name = [call for call in waiting if call["function"]["name"] == result.get("name")]
    return (by_id or by_name or waiting)[0]


def _result_ids(following: list[Message]) -> Iterator[Any]:
    for message in following:
        if message["role"] not in ("tool", "ipython"):
            return
        yield message.get("tool_call_id")


def _fresh_ids(messages: list[Message]) -> Iterator[str]:
    """Nine letters and digits, as Mistral's templates demand."""
    taken = [call.get("id") for message in messages for call in message.get("tool_calls", ())]
    taken += [message.get("tool_call_id") for message in messages]
    return (made for number in count(1) if (made := f"call{number:05}") not in taken)
