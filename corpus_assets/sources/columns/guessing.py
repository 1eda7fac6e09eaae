"""Guesses how to read a file from its first rows. Only `init` guesses; it writes each guess into the recipe."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from corpus_assets.sources.columns.roles import Shape, roles_among, shapes_in
from corpus_assets.sources.columns.spellings import GUESSED_ANSWERS, GUESSED_PROMPTS, NEVER_TEXT, SEPARATORS
from corpus_assets.sources.columns.values import column_values
from corpus_assets.sources.conversations.messages import turns_in
from corpus_assets.sources.files.handles import Handle
from corpus_assets.sources.format import Columns
from corpus_assets.sources.formats import base, reader_of
from corpus_assets.sources.formats.base import END, Block, Wanted, folded
from corpus_assets.sources.formats.columnar import have_values
from corpus_assets.sources.formats.streams import Input
from corpus_assets.sources.settings import NAMED_ROLES, Source
from corpus_assets.sources.survey import open_input

LAYOUTS_SEEN = 8
COLUMNS_SEEN = 200
# A URL, a number, a truth value, or a short ASCII word that has a digit or a mark, as ids, hashes and paths do.
_IDENTIFIER = re.compile(r"\w+://\S+|\d|(?i:true|false)|(?=.*[\d/_:.-].)[!-~]{1,200}")


@dataclass(frozen=True)
class Guess:
    names: list[str]  # of the file's columns
    shape: Shape  # empty if no column holds text
    reason: str = ""  # why, where the recipe has to name the columns
    one_object: bool = False  # as a file of settings is
    separator: str | None = None


def guess_columns(handle: Handle, settings: Source) -> Guess | None:
    """None if the file has no readable rows, and so suits any settings."""
    format_name, source = open_input(handle, settings)
    if format_name == "text":
        return Guess(["text"], {"text": "text"}, separator=_separator(source))
    reader, layout, shapes = reader_of(format_name), None, []
    for layout in islice(reader.layouts(source), LAYOUTS_SEEN):
        if shapes := shapes_in(roles_among(layout.names, Columns())):
            break
    if layout is None or not layout.names:
        return None
    if len(shapes) == 1:
        return Guess(layout.names, shapes[0])
    names = [name for shape in shapes for name in shape.values()] or layout.names[:COLUMNS_SEEN]
    blocks = reader.read(replace(source, dialect=layout.dialect), 0, END, Wanted(frozenset(map(folded, names))))
    block = next((block for block in blocks if block.size), None)
    if block is None:
        return None
    if shapes:
        return Guess(layout.names, *_among_usual(shapes, block))
    shape, reason = _by_values({name: column_values(block, name) for name in names if name in block.columns})
    one_object = format_name.startswith("json") and block.size == 1 and not any(later.size for later in blocks)
    return Guess(layout.names, shape, reason, one_object)


def _among_usual(shapes: list[Shape], block: Block) -> tuple[Shape, str]:
    """Of several, the one that says most: a `text` beside turns is usually those turns, rendered."""
    shapes = sorted(shapes, key=lambda shape: "text" in shape)
    # Shapes of other roles, such as a question with its choices, add to these and do not compete with them.
    rivals = [shape for shape in shapes if shape.keys() <= {"text", "messages", "prompt", "answer"}]
    has_both_kinds = "text" in shapes[-1] and "text" not in shapes[0]
    if not has_both_kinds and np.max(sum(_holds(block, shape) for shape in rivals)) <= 1:
        return shapes[0], ""
    best = next(shape for shape in shapes if shape.keys() <= set(NAMED_ROLES))
    others = dict.fromkeys(" + ".join(shape.values()) for shape in shapes if shape is not best)
    return best, f"it could also be read by {' or '.join(others)}"


def _holds(block: Block, shape: Shape) -> Any:
    masks = [have_values(block.columns.get(name, [None] * block.size)) for name in shape.values()]
    return np.all(masks, axis=0).astype(int)


def _by_values(columns: dict[str, list[Any]]) -> tuple[Shape, str]:
    for name, values in columns.items():
        lists = [value for value in values if isinstance(value, list) and value]
        if lists and all(turns_in(value, decode=False) for value in lists):
            return {"messages": name}, "it holds lists of turns"
    texts = {name: [value for value in values if isinstance(value, str)] for name, values in columns.items()}
    sizes = {name: sum(map(len, values)) for name, values in texts.items()}
    largest = sorted((name for name in sizes if sizes[name] and name), key=lambda name: -sizes[name])
    prompts, answers = (
        [name for name in largest if folded(name) in usual] for usual in (GUESSED_PROMPTS, GUESSED_ANSWERS)
    )
    if prompts and answers:
        return {"prompt": prompts[0], "answer": answers[0]}, "their names suggest a question and its answer"
    prose = [name for name in largest if _may_be_text(name, texts[name])]
    return ({"text": prose[0]}, "it holds the most text") if prose else ({}, "")


def _may_be_text(name: str, values: list[str]) -> bool:
    """Not an id or a URL, by its name or by its values, and not one tag that every row repeats."""
    last_word = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)[-1].lower()
    filled = [value.strip() for value in values if value.strip()]
    identifiers = sum(bool(_IDENTIFIER.fullmatch(value)) for value in filled)
    constant = len(filled) > 2 and len(set(filled)) == 1
    return last_word not in NEVER_TEXT and 2 * identifiers <= len(filled) and not constant


def _separator(source: Input) -> str | None:
    """An end-of-text token that stands at the edge of a line, or again and again. A page may just mention one."""
    if source.file.name.lower().endswith((".md", ".markdown")):
        return None
    with source.open_utf8() as stream:
        head = stream.read(base.BLOCK_BYTES).decode(errors="ignore")
    for separator in SEPARATORS:
        spelled = re.escape(separator)
        at_edge = re.search(rf"^{spelled}|{spelled}\r?$", head, re.MULTILINE)
        if at_edge or len(re.findall(rf"(?<![`'\"]){spelled}", head)) > 2:
            return separator
    return None
