"""Renders a chat template as transformers does, in Jinja's sandbox, on a pinned date."""

from __future__ import annotations

import json
import threading
from datetime import datetime
from functools import cached_property
from importlib.resources import files
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range

from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.conversations import BadRow, Conversation, Message

PINNED_DATE = datetime(2025, 1, 1)  # what a template that prints today's date prints
MAX_STEPS = 5_000_000
_CLOSING_EOS = (
    "{%- if not add_generation_prompt and messages[-1]['role'] == 'assistant' -%}{{- eos_token -}}{%- endif -%}\n"
)
_OPEN, _CLOSE = "generation_tag_opens", "generation_tag_closes"
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(("first", "last", "index", "index0"))
_CALL = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": {"a": "b"}}}
_CALLING: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}


def default_template(*, ends_in_eos: bool = False) -> str:
    chatml = files(__package__).joinpath("chatml.jinja").read_text("utf-8")
    return chatml + _CLOSING_EOS if ends_in_eos else chatml


class _GenerationTags(Extension):
    """`{% generation %}` and its end tag each print a variable, which is empty unless the caller asks otherwise."""

    tags = {"generation"}  # noqa: RUF012
    used = False

    def parse(self, parser: Parser) -> nodes.Node:
        self.used = True
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        opening, closing = (nodes.Output([nodes.Name(name, "load")]).set_lineno(line) for name in (_OPEN, _CLOSE))
        return nodes.Scope([opening, *body, closing], lineno=line)


class _Sandbox(ImmutableSandboxedEnvironment):
    _verdicts: ClassVar[dict[tuple[type, str], bool]] = {}

    def getattr(self, obj: Any, attribute: str) -> Any:
        """What Jinja's own gives, with short cuts for `message.role` and `loop.first`."""
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Jinja's verdict depends on the type and the name alone, and takes a dozen `isinstance` calls."""
        if (key := (type(obj), attr)) not in self._verdicts:
            self._verdicts[key] = super().is_safe_attribute(obj, attr, value)
        return self._verdicts[key]


class _Budget(threading.local):
    """The sandbox limits one `range`, but not ranges inside one another."""

    left = 0

    def range(self, *arguments: int) -> range:
        steps = safe_range(*arguments)
        self.left -= len(steps) + 1
        if self.left < 0:
            raise CorpusError(
                f"The chat template loops more than {MAX_STEPS:,} times for one conversation, which is the limit. "
                "Mend its uses of `range`."
            )
        return steps


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str], origin: str = "The chat template") -> None:
        self._source = source
        self._dates: dict[str, str] = {}
        jinja = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTags, loopcontrols])
        jinja.filters["tojson"] = _to_json
        self._budget = _Budget()
        jinja.globals["range"] = self._budget.range
        jinja.globals.update(named_tokens, raise_exception=_refuse, strftime_now=self._date, documents=None)
        try:
            self._template = jinja.from_string(source)
        except TemplateSyntaxError as error:
            raise CorpusError(f"{origin}, line {error.lineno}: {error.message}. Mend the template.") from error
        self._template.globals = dict(self._template.globals)  # Jinja's ChainMap costs as much as a short render
        self.has_generation_tags = any(getattr(extension, "used", False) for extension in jinja.extensions.values())

    def render(
        self, conversation: Conversation, *, add_generation_prompt: bool = False, tags: tuple[str, str] = ("", "")
    ) -> str:
        """`tags` is what to print where a generation tag opens, and where it closes."""
        return self._render(self.messages_of(conversation), conversation.get("tools"), add_generation_prompt, tags)

    def messages_of(self, conversation: Conversation) -> list[Message]:
        """The messages in a form that this template can print."""
        return [message if len(message) == 2 else self._adapted(message) for message in conversation["messages"]]

    def arguments_for_transformers(self, conversation: Conversation) -> dict[str, Any]:
        """For `apply_chat_template`, which has no other way to pin the date than a macro that hides its own."""
        self.render(conversation)  # Rendering records the date formats that the template asks for.
        return {
            "conversation": self.messages_of(conversation),
            "tools": conversation.get("tools"),
            "chat_template": "{% macro strftime_now(format) %}{{ pinned[format] }}{% endmacro %}\n" + self._source,
            "pinned": self._dates,
        }

    def _date(self, format: str) -> str:
        return self._dates.setdefault(format, PINNED_DATE.strftime(format))

    def _adapted(self, message: Message) -> Message:
        if "reasoning_content" in message:  # transformers gives it under both names.
            message = message | {"thinking": message["reasoning_content"]}
        if "tool_calls" in message and self._needs_string_arguments:
            message = _with_string_arguments(message)
        return _without_content(message) if "null_content" in message and self._takes_null_content else message

    @cached_property
    def _needs_string_arguments(self) -> bool:
        return not self._accepts(_CALLING) and self._accepts(_with_string_arguments(_CALLING))

    @cached_property
    def _takes_null_content(self) -> bool:
        return self._accepts(_without_content(self._adapted(_CALLING)))

    def _accepts(self, reply: Message) -> bool:
        try:
            self._render([{"role": "user", "content": "a"}, reply], None, False, ("", ""))
        except BadRow:
            return False
        return True

    def _render(self, messages: list[Message], tools: object, prompt: bool, tags: tuple[str, str]) -> str:
        self._budget.left = MAX_STEPS
        try:
            return self._template.render(
                {"messages": messages, "tools": tools, "add_generation_prompt": prompt, _OPEN: tags[0], _CLOSE: tags[1]}
            )
        except CorpusError:
            raise
        except Exception as error:  # A template can raise anything that Python can.
            raise BadRow(f"the chat template says: {str(error).rstrip('.') or type(error).__name__}") from error


def _with_string_arguments(message: Message) -> Message:
    calls = [
        call | {"function": call["function"] | {"arguments": _to_json(call["function"]["arguments"])}}
        for call in message["tool_calls"]
    ]
    return message | {"tool_calls": calls}


def _without_content(message: Message) -> Message:
    """transformers leaves out a key whose value is null."""
    return {key: value for key, value in message.items() if key not in ("content", "null_content")}
