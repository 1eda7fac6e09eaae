"""Renders a chat template as transformers does, in Jinja's sandbox, on a pinned date."""

from __future__ import annotations

import json
from datetime import datetime
from importlib.resources import files
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.conversations import BadRow, Conversation

PINNED_DATE = datetime(2025, 1, 1)  # what a template that prints today's date prints


def default_template() -> str:
    return files(__package__).joinpath("chatml.jinja").read_text("utf-8")


class _GenerationTags(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str], origin: str = "The chat template") -> None:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTags, loopcontrols]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals.update(raise_exception=_refuse, strftime_now=PINNED_DATE.strftime)
        try:
            self._template = jinja.from_string(source)
        except TemplateSyntaxError as error:
            raise CorpusError(f"{origin}, line {error.lineno}: {error.message}. Mend the template.") from error
        self._named_tokens = named_tokens

    def render(self, conversation: Conversation, *, add_generation_prompt: bool = False) -> str:
        # Templates read the reasoning under either name.
        messages = [
            message | {"thinking": message["reasoning_content"]} if "reasoning_content" in message else message
            for message in conversation["messages"]
        ]
        try:
            return self._template.render(
                self._named_tokens,
                messages=messages,
                tools=conversation.get("tools"),
                documents=None,
                add_generation_prompt=add_generation_prompt,
            )
        except Exception as error:  # a template can raise anything that Python can
            raise BadRow(f"the chat template says: {error}") from error
