"""Finds where a template prints each message, by rendering the conversation with a mark inside each text.

A marked render counts only if, without its marks, it is the real render to the letter. So nothing is ever
searched for in users' text, and a reply that looks like markup or like another turn misleads nothing.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple

from corpus_assets.sources.conversations import END_THINK, THINK, BadRow, Conversation, Message
from corpus_assets.tokenizer.chat import StandIns
from corpus_assets.tokenizer.template import ChatTemplate

MARKS = StandIns()
OPEN_TAG, CLOSE_TAG, STUB, FIRST_FREE = range(4)  # numbers of marks
TAG = r"<[^<>\s]+>|\[[^\[\]\s]+\]"
ATOM = re.compile(rf"{TAG}|\w+|.", re.DOTALL)  # what a boundary must not cut


class Part(IntFlag):
    """What a template may leave out."""

    SYSTEM_PROMPTS = 1
    USER_TURNS = 2
    REPLIES = 4
    REASONING = 8
    TOOL_CALLS = 16
    TOOL_RESULTS = 32
    TOOL_DEFINITIONS = 64
    SPEAKER_NAMES = 128


SYSTEM_ROLES = ("system", "developer")
_CONTENT = dict.fromkeys(SYSTEM_ROLES, Part.SYSTEM_PROMPTS) | {"user": Part.USER_TURNS}


class CannotMask(BadRow):
    def __init__(self, reason: str) -> None:
        super().__init__(f"cannot mask this conversation in the chat template, as {reason}")
        self.reason = reason


class Placement(NamedTuple):
    at_end: bool  # else after the first word
    in_blanks: bool
    in_system: bool
    repeats_alike: bool = False  # equal user turns stay equal


# Templates look at how a text ends, whether it is empty or equals another, and for switches in the system prompt.
_PLACEMENTS = [
    Placement(at_end=True, in_blanks=True, in_system=True),
    Placement(at_end=True, in_blanks=True, in_system=True, repeats_alike=True),
    Placement(at_end=True, in_blanks=False, in_system=True),
    Placement(at_end=False, in_blanks=True, in_system=True),
    Placement(at_end=False, in_blanks=False, in_system=False),
]


@dataclass
class Turn:
    """A message with its marks."""

    message: Message
    parts: dict[int, Part]  # by the number of the mark; nothing for a mark in a blank text

    @property
    def role(self) -> str:
        return str(self.message["role"])

    @property
    def wanted(self) -> bool:
        return self.role == "assistant" and "weight" not in self.message


class Marked:
    """A conversation's render with the marks still in it. Positions are in that text."""

    def __init__(self, turns: list[Turn], text: str) -> None:
        self.turns, self.text = turns, text
        self.found = [(match.start(), int(match[1])) for match in MARKS.pattern.finditer(text)]
        self.first = dict(self._own_places())

    def _own_places(self) -> Iterator[tuple[int, int]]:
        """Where each mark first stands. A tool's name may also head an earlier result, if calls share an id."""
        places: dict[int, list[int]] = {}
        for position, number in self.found:
            places.setdefault(number, []).append(position)
        previous = -1
        for turn in self.turns:
            floor = previous
            for number, part in turn.parts.items():
                found = places.get(number, [])
                if (at := bisect_right(found, floor) if part is Part.TOOL_CALLS else 0) < len(found):
                    yield number, found[at]
                    previous = previous if turn.role in SYSTEM_ROLES else found[at]

    def printed(self, turn: Turn) -> list[int]:
        """The turn's marks that are in the text, in the order of their first appearance."""
        return sorted(turn.parts.keys() & self.first.keys(), key=self.first.__getitem__)

    def lost(self) -> Part:
        lost = Part(0)
        for turn in self.turns:
            for number, part in turn.parts.items():
                # Reasoning that is neither trained on nor printed is just what the model saw at that turn.
                if number not in self.first and (turn.wanted or part is not Part.REASONING):
                    lost |= part
        return lost


def mark(template: ChatTemplate, conversation: Conversation, rendered: str) -> Marked:
    for placement in _PLACEMENTS:
        marker = _Marker(placement)
        turns = [marker.turn(message) for message in conversation["messages"]]
        with suppress(BadRow):
            if placement.repeats_alike:
                text = _render_with_repeats(template, conversation, turns)
            else:
                text = _render(template, conversation, turns)
            if unmarked(text) == rendered:
                return Marked(turns, text)
    raise CannotMask("it does more with the messages' text than print it")


def unmarked(text: str) -> str:
    return MARKS.pattern.sub("", text)


def _render(template: ChatTemplate, conversation: Conversation, turns: list[Turn]) -> str:
    messages = [turn.message for turn in turns]
    return template.render(conversation | {"messages": messages}, tags=(MARKS[OPEN_TAG], MARKS[CLOSE_TAG]))


def _render_with_repeats(template: ChatTemplate, conversation: Conversation, turns: list[Turn]) -> str:
    """Equal user turns are rendered with the mark of the first, and then get their own back, in order."""
    equal: dict[str, list[Turn]] = {}
    stand_ins = []
    for turn, original in zip(turns, conversation["messages"], strict=True):
        group = equal.setdefault(repr(original), []) if turn.role == "user" else []
        group.append(turn)
        stand_ins.append(group[0])
    text = _render(template, conversation, stand_ins)
    waiting = {min(group[0].parts): [min(turn.parts) for turn in reversed(group)] for group in equal.values()}
    counts = Counter(map(int, MARKS.pattern.findall(text)))
    if any(counts[shared] != len(numbers) for shared, numbers in waiting.items()):
        raise CannotMask("it does not print each user turn once")
    return MARKS.pattern.sub(lambda mark: MARKS[waiting.get(int(mark[1]), [int(mark[1])]).pop()], text)


class _Marker:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._next = FIRST_FREE
        self._parts: dict[int, Part] = {}

    def turn(self, original: Message) -> Turn:
        self._parts = {}
        message, content = dict(original), original["content"]
        if original["role"] == "assistant":
            reasoning, tag, reply = content.rpartition(END_THINK)
            if reasoning.strip() != THINK:
                reasoning = self._marked(reasoning, Part.REASONING)
            message["content"] = reasoning + tag + self._marked(reply, Part.REPLIES)
            if "reasoning_content" in original:
                message["reasoning_content"] = self._marked(original["reasoning_content"], Part.REASONING)
            if "tool_calls" in original:
                message["tool_calls"] = [self._marked_call(call) for call in original["tool_calls"]]
        else:
            part = _CONTENT.get(original["role"], Part.TOOL_RESULTS)
            if part is not Part.SYSTEM_PROMPTS or self._placement.in_system:
                message["content"] = self._marked(content, part)
                if self._placement.in_blanks and not content.strip():
                    message["content"] = content + self._mark(Part(0))
        return Turn(message, self._parts)

    def _marked_call(self, call: Message) -> Message:
        return call | {"function": call["function"] | {"name": call["function"]["name"] + self._mark(Part.TOOL_CALLS)}}

    def _marked(self, text: str, part: Part) -> str:
        at = len(text.rstrip())
        if not at:
            return text
        if not self._placement.at_end:
            at = next((atom.end() for atom in ATOM.finditer(text) if atom[0][0].isalnum()), at)
        return text[:at] + self._mark(part) + text[at:]

    def _mark(self, part: Part) -> str:
        self._parts[self._next] = part
        self._next += 1
        return MARKS[self._next - 1]
