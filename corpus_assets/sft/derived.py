"""Where each reply starts and ends in a template that has no generation tags.

A reply starts where the generation prompt would have ended, and ends where the conversation would have ended
had it been the last. Both are read from short renders of the turns around it, from the nearest mark on: so it
does not matter that many templates print earlier turns differently once more follow.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile

from corpus_assets.sft.marks import ATOM, MARKS, STUB, SYSTEM_ROLES, TAG, CannotMask, Marked, Part, Turn, unmarked
from corpus_assets.sources.conversations import BadRow, Conversation, Message
from corpus_assets.tokenizer.template import ChatTemplate

_SPACE = re.compile(r"\s*")
_NEXT_TAG = re.compile(rf"\s*(?:{TAG})")
_TAGS = re.compile(rf"(?:\s*(?:{TAG}))+")
_STUB_REPLY: Message = {"role": "assistant", "content": MARKS[STUB]}
_STUB_QUESTION: Message = {"role": "user", "content": "a"}


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    turn: Turn | None
    terminated: bool


@dataclass(frozen=True)
class Endings:
    """What a template prints after the text of a plain reply."""

    after_last: str  # all that follows the last reply
    last: str  # the part of it that is trained
    earlier: str  # the terminator of a reply that is not the last
    by_next_header: bool  # there is none: the model stops by opening the next turn


def learn_endings(template: ChatTemplate) -> Endings:
    user, reply, other = ({"role": role, "content": MARKS[n]} for n, role in enumerate(("user", "assistant", "user")))

    def after(number: int, *messages: Message) -> str:
        """What follows a message, up to the next. Some templates refuse some of these conversations."""
        with suppress(BadRow):
            return MARKS.pattern.split(template.render({"messages": [*messages]}).partition(MARKS[number])[2])[0]
        return ""

    after_last, between = after(1, user, reply), after(1, user, reply, other, _STUB_REPLY)
    # Where the last reply has a terminator of its own, earlier ones end as a user's turn does.
    earlier = _common(between, after_last).strip() or _common(between, after(0, user)).strip()
    closing, header = (ATOM.findall(text.strip()) for text in (after_last, after(0, user, reply)))
    if closing and closing[-1:] == header[-1:]:  # It ends in a generation prompt, asked for or not.
        earlier = "".join(ATOM.findall(earlier)[:1])
        return Endings(after_last, earlier, earlier, by_next_header=False)
    by_next_header = not earlier and bool(_NEXT_TAG.match(between))
    return Endings(after_last, _terminator(after_last), _terminator(earlier), by_next_header)


def _terminator(ending: str) -> str:
    """Fixed text after the end-of-turn tags, such as a rule, is the template's: the model has stopped by then."""
    tags = _TAGS.match(ending)
    return (tags[0] if tags else ending).strip()


class Deriver:
    def __init__(self, template: ChatTemplate, endings: Endings, conversation: Conversation, marked: Marked) -> None:
        self._template, self._endings, self._conversation = template, endings, conversation
        self._marked, self._text = marked, marked.text

    def spans(self) -> Iterator[Span]:
        # A short render holds the system prompt, the last question, and the turns from the last reply on.
        system = [turn.message for turn in self._marked.turns[:1] if turn.role in SYSTEM_ROLES]
        question: list[Message] = []
        recent: list[Message] = []
        for turn in self._in_printed_order(self._marked.turns[len(system) :]):
            own = self._marked.printed(turn)
            if own and turn.wanted:
                before = question + recent
                asked = [] if any(message["role"] == "user" for message in before) else [_STUB_QUESTION]
                end, terminated = self._end([*system, *asked, *before, turn.message], own)
                yield Span(self._start(system + before, turn, own), end, turn, terminated)
            recent.append(turn.message)
            # Turns may be left out only before a mark, as all that follows the last mark is compared.
            if own and turn.role == "user":
                question, recent = [turn.message], []
            elif own:
                replies = [at for at, message in enumerate(recent) if message["role"] == "assistant"]
                del recent[: replies[-1] if replies else 0]

    def _in_printed_order(self, turns: list[Turn]) -> Iterator[Turn]:
        """A template may print a message's text after the results of its tool calls. That makes it two turns."""
        first = self._marked.first
        waiting: list[Turn] = []
        for turn, following in zip(turns, [*turns[1:], None], strict=True):
            answered = following is not None and following.role == "tool"
            if following and answered and "tool_calls" in turn.message:
                said: dict[int, Part] = {
                    n: part for n, part in turn.parts.items() if part == Part.REPLIES and n in first
                }
                if any(first[n] > first[result] for n in said for result in self._marked.printed(following)):
                    rest = {key: value for key, value in turn.message.items() if key in ("role", "content", "weight")}
                    waiting = [replace(turn, message=rest, parts=said)]
                    others = {n: part for n, part in turn.parts.items() if n not in said}
                    turn = replace(turn, message=turn.message | {"content": ""}, parts=others)
            yield turn
            if not answered:
                yield from waiting
                waiting = []

    def _start(self, before: list[Message], turn: Turn, own: list[int]) -> int:
        limit = self._marked.first[own[0]]
        start, bare_end = None, None
        with suppress(BadRow):
            prompted = self._render(before, prompt=True)
            at, prompt = self._aligned(prompted, limit)
            if self._text.startswith(prompt, at, limit):
                bare_end = at + len(prompt)
                start = bare_end if prompted != self._render(before) else None
        if start is None:
            start = self._after_header(before, turn, limit)
            if bare_end is not None and not self._text[bare_end:start].strip():
                start = bare_end  # A space before the reply is the model's to write.
        # A generation prompt may hold the reply's own first word, such as <think>.
        opening = turn.message["content"].partition(MARKS[own[0]])
        if opening[1] and self._text.endswith(opening[0].lstrip(), 0, limit):
            return min(start, limit - len(opening[0].lstrip()))
        return start

    def _after_header(self, before: list[Message], turn: Turn, limit: int) -> int:
        """Where the generation prompt is no guide, the header is what comes before a reply with or without reasoning.

        It may depend on whether a question follows. Of two that fit, the longer one holds part of the reply.
        """
        plain = _STUB_REPLY | ({"name": turn.message["name"]} if "name" in turn.message else {})
        starts = []
        for after in ([_STUB_QUESTION], []):
            openings = []
            for reply in (plain, plain | {"reasoning_content": MARKS[STUB]}):
                with suppress(BadRow):
                    text, stub, _ = self._render([*before, reply, *after]).partition(MARKS[STUB])
                    openings += [self._aligned(text, limit)] if stub else []
            if len({at for at, _ in openings}) == 1:
                at, header = openings[0][0], _common(openings[0][1], openings[-1][1])
                forms = [form for form in (header, header.rstrip()) if self._text.startswith(form, at, limit)]
                starts += [at + len(form) for form in forms[:1]]
        if not starts:
            raise CannotMask("the header of a reply cannot be told from the reply")
        return min(starts)

    def _aligned(self, excerpt: str, limit: int) -> tuple[int, str]:
        """The place in the text that follows the excerpt's last mark, and what follows it in the excerpt."""
        for match in reversed(list(MARKS.pattern.finditer(excerpt))):
            if self._marked.first.get(int(match[1]), limit) < limit:
                return self._text.rindex(match[0], 0, limit) + MARKS.WIDTH, excerpt[match.end() :]
        return 0, excerpt

    def _end(self, messages: list[Message], own: list[int]) -> tuple[int, bool]:
        endings, text = self._endings, self._text
        try:
            excerpt = self._render(messages)
        except BadRow as error:
            raise CannotMask(f"it refuses a conversation that ends with one of its replies ({error})") from error
        if messages[-2]["role"] == "tool" and (result := MARKS.pattern.search(messages[-2]["content"])):
            excerpt = excerpt.split(result[0], 1)[-1]  # Its header has this call's name if the calls share an id.
        _, found, closing = excerpt.partition(MARKS[own[-1]])
        body = closing.removesuffix(endings.after_last)
        at = self._marked.first[own[-1]] + MARKS.WIDTH
        if not found or not text.startswith(body.rstrip(), at):
            raise CannotMask("it ends a reply differently once more turns follow")
        end = at + len(body.rstrip())
        after_space = _SPACE.match(text, end).end()  # type: ignore[union-attr]
        # The reply ends in another terminator, as it does after a tool call.
        if body == closing and endings.after_last.strip():
            return end, bool(unmarked(body).strip())
        is_last = len(text) - at == len(closing) and text.endswith(closing)
        if (terminator := endings.last if is_last else endings.earlier) and text.startswith(terminator, after_space):
            return after_space + len(terminator), True
        if endings.by_next_header and not is_last and (header := _NEXT_TAG.match(text, end)):
            return header.end(), True
        return at + len(body) if text.startswith(body, at) else end, False

    def _render(self, messages: list[Message], *, prompt: bool = False) -> str:
        return self._template.render(self._conversation | {"messages": messages}, add_generation_prompt=prompt)


def _common(first: str, second: str) -> str:
    """The prefix that they share, in whole words and tags."""
    pairs = zip(ATOM.findall(first), ATOM.findall(second), strict=False)
    return "".join(atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
