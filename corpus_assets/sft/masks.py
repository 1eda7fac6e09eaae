"""Cuts a conversation's render into the stretches that are trained on and those that are not."""

from __future__ import annotations

from bisect import bisect_left
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from corpus_assets.core.errors import CorpusError
from corpus_assets.sft.derived import Deriver, Span, learn_endings
from corpus_assets.sft.marks import FIRST_FREE, CannotMask, Marked, Part, mark, unmarked
from corpus_assets.sft.partial import without_flagged_parts
from corpus_assets.sft.tagged import tagged_spans
from corpus_assets.sources.conversations import BadRow, Conversation, Message
from corpus_assets.tokenizer.chat import StandIns
from corpus_assets.tokenizer.template import ChatTemplate

_SLOTS = StandIns()


class Masked(NamedTuple):
    segments: list[str]  # the render, cut so that every second one is trained; the first and the last are not
    lost: Part
    unterminated: bool  # some reply has no token that ends it


class Masker:
    def __init__(self, template: ChatTemplate) -> None:
        self.template = template
        self._endings = learn_endings(template)
        self._layout = lru_cache(maxsize=512)(self._layout_of)

    @property
    def terminator(self) -> str:
        """What is trained after the text of a conversation's last reply."""
        return self._endings.last

    def require_maskable(self, tokenizer: str) -> None:
        """Refuse a template that fails on the plainest conversation, before any row is blamed for it."""
        try:
            masked = self.analyse({"messages": [{"role": role, "content": "Hi"} for role in ("user", "assistant")]})
            if masked.lost:
                raise CannotMask("it does not print messages whose content is a string")
            if len(masked.segments) == 1:
                raise CannotMask("its generation tags enclose no reply")
        except BadRow as error:
            reason = error.reason if isinstance(error, CannotMask) else f"it refuses a question and a reply ({error})"
            raise CorpusError(
                f"Cannot mask the chat template of {tokenizer}, as {reason}. "
                f"Give {tokenizer} a `chat_template` for text, with {{% generation %}} tags around each reply."
            ) from error

    def mask(self, conversation: Conversation) -> Masked:
        """What `analyse` gives, but a plain conversation borrows the cuts of the first one with the same roles."""
        messages = conversation["messages"]
        rendered = self.template.render(conversation)
        if "tools" not in conversation and sum(map(len, messages)) == 2 * len(messages):
            texts = [message["content"] for message in messages]
            trimmed = [text.strip() for text in texts]
            if all(trimmed) and (layout := self._layout(tuple([message["role"] for message in messages]))):
                for filling in (texts, trimmed):
                    segments = [segment.format(*filling) for segment in layout.segments]
                    if "".join(segments) == rendered:
                        return Masked(segments, layout.lost, layout.unterminated)
        return self.analyse(conversation, rendered)

    def analyse(self, conversation: Conversation, rendered: str | None = None) -> Masked:
        template = self.template
        rendered = template.render(conversation) if rendered is None else rendered
        marked = mark(template, conversation, rendered)
        if template.has_generation_tags:
            spans = tagged_spans(marked)
        else:
            spans = list(Deriver(template, self._endings, conversation, marked).spans())
        cuts = [0, *(cut for span in spans for cut in (span.start, span.end)), len(marked.text)]
        segments = [unmarked(marked.text[start:end]) for start, end in pairwise(cuts)]
        if cuts != sorted(cuts) or "".join(segments) != rendered:
            raise CannotMask("its replies overlap or are out of order")
        _require_only_replies(marked, spans)
        lost = marked.lost()
        messages = conversation["messages"]
        if "tools" in conversation and self._renders_alike({"messages": messages}, rendered):
            lost |= Part.TOOL_DEFINITIONS
        nameless = [_without_speaker_name(message) for message in messages]
        if nameless != messages and self._renders_alike(conversation | {"messages": nameless}, rendered):
            lost |= Part.SPEAKER_NAMES
        # A reply that the next one continues needs no terminator.
        ends = [span for span, gap in zip(spans, segments[2::2], strict=True) if gap or span is spans[-1]]
        if any("untrained" in message for message in messages):
            segments = without_flagged_parts(template, conversation, segments)
        return Masked(segments, lost, not all(span.terminated for span in ends))

    def _layout_of(self, roles: tuple[str, ...]) -> Masked | None:
        """The segments as format strings, with a field for each message's text."""
        try:
            masked = self.analyse({"messages": [{"role": role, "content": _SLOTS[n]} for n, role in enumerate(roles)]})
        except BadRow:
            return None
        escaped = (segment.replace("{", "{{").replace("}", "}}") for segment in masked.segments)
        return masked._replace(segments=[_SLOTS.pattern.sub(r"{\1}", segment) for segment in escaped])

    def _renders_alike(self, conversation: Conversation, rendered: str) -> bool:
        try:
            return self.template.render(conversation) == rendered
        except BadRow:
            return False


def _without_speaker_name(message: Message) -> Message:
    """The `name` of a tool's result only repeats that of its call."""
    is_result = message["role"] in ("tool", "ipython")
    return message if is_result else {key: value for key, value in message.items() if key != "name"}


def _require_only_replies(marked: Marked, spans: list[Span]) -> None:
    wanted = {number for turn in marked.turns if turn.wanted for number in turn.parts}
    barred = [position for position, number in marked.found if number >= FIRST_FREE and number not in wanted]
    if any(bisect_left(barred, span.start) != bisect_left(barred, span.end) for span in spans):
        raise CannotMask("text that is not to be trained on lies within a reply's span")
