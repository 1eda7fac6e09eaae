"""Messages in the forms of OpenAI, ShareGPT, Anthropic and Axolotl, with their parts and loss flags."""

from __future__ import annotations

import json
from typing import Any

from corpus_assets.sources.columns.spellings import (
    MESSAGE_KEYS,
    PART_KEYS,
    PART_TYPES,
    REASONING,
    RESULT_IDS,
    SPEAKERS,
    TOOL_DEFINITIONS,
    meanings,
)
from corpus_assets.sources.conversations import BadRow, Message
from corpus_assets.sources.conversations.fields import Fields, Findings, as_text, decoded, decoded_if_json
from corpus_assets.sources.conversations.tools import call_objects, read_call, read_definitions, split_call_text

_SPEAKERS, _PART_TYPES = meanings(SPEAKERS), meanings(PART_TYPES)
_PLAIN_SPEAKERS = {name: role for name, role in _SPEAKERS.items() if role != "call"}


def turns_in(value: object, *, decode: bool) -> list[Any] | None:
    """The messages, if the value is one or a list of them. With `decode`, also if it is a string of their JSON."""
    given = decoded_if_json(value) if decode else value
    turns: list[Any] = given if isinstance(given, list) else [given]
    if not turns or not all(isinstance(turn, dict) and ("role" in turn or "from" in turn) for turn in turns):
        return None
    # An answer may be JSON of another meaning, such as {"from": "Oslo", "to": "Rome"}.
    speakers = (str(turn.get("role") or turn.get("from")).lower() for turn in turns)
    return turns if given is value or all(speaker in _SPEAKERS for speaker in speakers) else None


def as_prompt(messages: list[Message]) -> list[Message]:
    """With no reply trained on: they are what the model is given, and only what follows is a target."""
    return [
        {key: value for key, value in turn.items() if key != "untrained"} | {"weight": 0}
        if turn["role"] == "assistant"
        else turn
        for turn in messages
    ]


def read_turns(value: object, name: str, findings: Findings) -> list[Message]:
    turns = value if type(value) is list else decoded(value, name) or []
    if not isinstance(turns, list):
        raise BadRow(f"`{name}` is not a list of messages")
    messages: list[Message] = []
    for turn in turns:
        if not isinstance(turn, dict):
            raise BadRow(f"a message in `{name}` is not an object with `role` and `content`")
        if len(turn) == 2:  # Nearly every message is a speaker and a text, which needs no account of its keys.
            role, content = (
                (turn["role"], turn.get("content")) if "role" in turn else (turn.get("from"), turn.get("value"))
            )
            if type(content) is str and type(role) is str and role in _PLAIN_SPEAKERS:
                messages.append({"role": _PLAIN_SPEAKERS[role], "content": content})
                continue
        messages += _read_message(Fields(turn, name, findings), list(turn))
    return messages


def turn_of(role: str, content: object, name: str, findings: Findings) -> list[Message]:
    """The message whose text, or list of parts, is a whole column."""
    if type(content) is str:
        return [{"role": role, "content": content}]
    draft = _Draft(role, findings)
    draft.add_content(content, name)
    return draft.finished({})


def _read_message(fields: Fields, keys: list[str]) -> list[Message]:
    listed = ", ".join(map(repr, keys)) or "nothing"
    _, speaker = fields.take(MESSAGE_KEYS["role"])
    if speaker is None:
        raise BadRow(f"a message in `{fields.path}` has no `role` or `from`, only {listed}")
    role = _SPEAKERS.get(str(speaker).lower())
    if role is None:
        raise BadRow(f"a message in `{fields.path}` has the role {speaker!r}, which is none of {', '.join(_SPEAKERS)}")
    draft = _Draft("assistant" if role == "call" else role, fields.findings)
    name, content = fields.take(MESSAGE_KEYS["content"])
    if role == "call":
        reasoning, calls = split_call_text(content)
        draft.add_text("reasoning_content", reasoning)
        draft.add_calls(calls, name)
    else:
        draft.add_content(content, name)
    barred = fields.loss_flag(of_reply=draft.is_reply)
    if draft.is_reply:
        name, reasoning = fields.take(REASONING)
        draft.add_text("reasoning_content", plain_text(reasoning, name, fields.findings))
        name, calls = fields.take(MESSAGE_KEYS["calls"])
        draft.add_calls(calls, name)
        name, ranges = fields.take(MESSAGE_KEYS["ranges"])
        draft.train_only(decoded(ranges, name), name)
    name, tools = fields.take(TOOL_DEFINITIONS)
    fields.findings.tools += read_definitions(tools, name)
    named = {"name": fields.take(["name"])[1], "tool_call_id": fields.take(RESULT_IDS)[1]}
    if content is None and not draft.pieces and fields.unread_keys():
        raise BadRow(f"a message in `{fields.path}` has no `content` or `value`, only {listed}")
    fields.close()
    return draft.finished({key: value for key, value in named.items() if value is not None}, barred=barred)


def plain_text(value: object, name: str, findings: Findings) -> str:
    """A text, a number, or a list of text parts."""
    return "".join(message["content"] for message in turn_of("system", value, name, findings))


class _Draft:
    """One message, put together from its keys and parts."""

    def __init__(self, role: str, findings: Findings) -> None:
        self.is_reply = role == "assistant"
        self.pieces: list[bool] = []  # for each text and call, whether a flag bars it from training
        self._role, self._findings = role, findings
        self._texts: dict[str, str] = {}
        self._untrained: dict[str, list[list[int]]] = {}
        self._calls: list[dict[str, Any]] = []
        self._barred_call = ""
        self._results: list[Message] = []

    def add_text(self, key: str, text: str, *, barred: bool = False) -> None:
        before = self._texts.get(key, "")
        if text or key == "content":
            self._texts[key] = before + text
        if text.strip():
            self.pieces.append(barred)
            if barred:
                self._untrained.setdefault(key, []).append([len(before), len(before) + len(text)])

    def add_content(self, content: object, name: str) -> None:
        if isinstance(content, list) and all(isinstance(part, dict) for part in content):
            for part in content:
                self._add_part(Fields(part, name, self._findings))
        elif isinstance(content, list):
            raise BadRow(f"`{name}` is a list, but not of parts such as {{type, text}}")
        elif content is not None:
            self.add_text("content", as_text(content, name))

    def add_calls(self, calls: object, name: str, *, barred: bool = False) -> None:
        for call in call_objects(calls, name):
            fields = Fields(call, name, self._findings)
            self.pieces.append(fields.loss_flag(of_reply=True) or barred)
            self._barred_call = name if self.pieces[-1] else self._barred_call
            self._calls.append(read_call(fields))

    def train_only(self, ranges: Any, name: str) -> None:
        """Axolotl lists ranges of characters, with both ends included, and trains those that say so."""
        if not ranges:
            return
        try:
            trained = sorted(
                (int(each["begin_offset"]), int(each["end_offset"]) + 1) for each in ranges if each["train"]
            )
        except (KeyError, TypeError, ValueError):
            raise BadRow(f"`{name}` is not a list of {{begin_offset, end_offset, train}}") from None
        text, position = self._texts.get("content", ""), 0
        for start, stop in [*trained, (len(text), len(text))]:
            if text[position:start].strip():
                self._untrained.setdefault("content", []).append([position, min(start, len(text))])
                self._findings.flagged = True
            position = max(position, stop)
        self.pieces = self.pieces if trained else [True]

    def _add_part(self, part: Fields) -> None:
        _, spelled = part.take(["type"])
        kind = _PART_TYPES.get(str(spelled or "text"))
        if kind is None:
            raise BadRow(f"`{part.path}` has a part of type {spelled!r}, and only text can be tokenized")
        if kind in ("reasoning", "call") and not self.is_reply:
            raise BadRow(f"`{part.path}` has a part of type {spelled!r} in a turn that is not the assistant's")
        barred = part.loss_flag(of_reply=self.is_reply and kind != "result")
        if kind == "result":
            self._results.append(_result(part))
        elif kind == "call" and "value" not in part.left:  # The part is the call itself.
            self.add_calls(part.left, part.path, barred=barred)
            return
        elif kind == "call":
            name, call = part.take(["value"])
            self.add_calls(call, name, barred=barred)
        else:
            name, text = part.take(PART_KEYS[kind])
            if text is None and (others := part.unread_keys()):
                raise BadRow(f"`{part.path}` has a part with no `text`, only {', '.join(map(repr, others))}")
            key = "content" if kind == "text" else "reasoning_content"
            self.add_text(key, plain_text(text, name, self._findings), barred=barred)
        part.close()

    def finished(self, named: Message, *, barred: bool = False) -> list[Message]:
        """The tool results among its parts, which are messages of their own, and then the message."""
        if self._results and not self.pieces:
            return [named | result for result in self._results]
        if self._results and self.is_reply:
            raise BadRow("a reply has tool results among its parts; give each a message of its own")
        message: Message = {"role": self._role, "content": ""} | self._texts
        if self._calls:
            message["tool_calls"] = self._calls
            if "content" not in self._texts:
                message["null_content"] = True
        message |= named
        if barred or (self.pieces and all(self.pieces)):
            message["weight"] = 0
        elif self._barred_call:
            raise BadRow(
                f"a call in `{self._barred_call}` is flagged as not to be trained on, and cannot be masked apart from "
                "the rest of its reply; give it a message of its own"
            )
        elif self._untrained:
            message["untrained"] = self._untrained
        return [*self._results, message]


def _result(part: Fields) -> Message:
    fields = part
    if isinstance(part.left.get("value"), dict):
        fields = Fields(part.left.pop("value"), f"{part.path}.value", part.findings)
    name, content = fields.take(MESSAGE_KEYS["content"])
    text = json.dumps(content, ensure_ascii=False) if isinstance(content, dict) else content
    named = {"name": fields.take(["name"])[1], "tool_call_id": fields.take(RESULT_IDS)[1]}
    fields.close()
    message = {"role": "tool", "content": plain_text(text, name, part.findings)}
    return message | {key: value for key, value in named.items() if value is not None}
