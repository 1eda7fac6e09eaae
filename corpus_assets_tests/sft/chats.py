"""Conversations to test with, and the stock templates of the installed TRL."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from corpus_assets.sft.masks import Masker
from corpus_assets.tokenizer.template import ChatTemplate

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
STOCK = sorted(path.stem for path in TEMPLATES.glob("*.jinja") if not path.stem.endswith("_training"))
NAMED_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def turn(role):
    return lambda content, **more: {"role": role, "content": content, **more}


S, U, A, T = map(turn, ("system", "user", "assistant", "tool"))


def chat(*messages, **more):
    return {"messages": list(messages), **more}


def call(name="weather", id="call00001", **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Looks outside", "parameters": CITY}}]


def source_of(name):
    return (TEMPLATES / f"{name}.jinja").read_text()


@cache
def masker_of(name):
    return masker_for(source_of(name))


def masker_for(source):
    return Masker(ChatTemplate(source, NAMED_TOKENS))


def trained(masker, *messages, **more):
    return masker.mask(chat(*messages, **more)).segments[1::2]


def tags_in(source):
    """The markup that a model with this template would have as special tokens."""
    return sorted(set(re.findall(r"<[|｜][^<>\s'\"]+>|<(?:start|end)_of_turn>|\[/?[A-Z_]{4,}\]", source)))
