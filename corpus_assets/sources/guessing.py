"""Guesses how to read a file from its first rows. Only `init` guesses; it writes each guess into the recipe."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from corpus_assets.sources.columns import USUAL, usual_shapes
from corpus_assets.sources.files import Handle
from corpus_assets.sources.formats import reader_of
from corpus_assets.sources.formats.base import END, folded
from corpus_assets.sources.reading import column_values
from corpus_assets.sources.settings import Source
from corpus_assets.sources.survey import open_input

LAYOUTS_SEEN = 8
COLUMNS_SEEN = 200
_PROMPTS = (*USUAL["prompt"], "problem", "query", "input", "inputs")
_ANSWERS = (*USUAL["answer"], "solution", "reply", "target", "targets")


@dataclass(frozen=True)
class Guess:
    names: list[str]  # of the file's columns
    shape: dict[str, str]  # role to column; empty if no column holds text
    reason: str = ""  # why, where the recipe has to name the columns
    one_object: bool = False  # as a file of settings is


def guess_columns(handle: Handle, settings: Source) -> Guess | None:
    """None if the file has no readable rows, and so suits any settings."""
    format_name, source = open_input(handle, settings)
    reader, layout = reader_of(format_name), None
    for layout in islice(reader.layouts(source), LAYOUTS_SEEN):
        # Of several, the one that says most: a `text` beside turns is usually those turns, rendered.
        if shapes := sorted(usual_shapes(layout.names), key=lambda shape: "text" in shape):
            others = " or ".join(" + ".join(shape.values()) for shape in shapes[1:])
            return Guess(layout.names, shapes[0], others and f"it could also be read by {others}")
    if layout is None or not layout.names:
        return None
    names = layout.names[:COLUMNS_SEEN]
    blocks = reader.read(replace(source, dialect=layout.dialect), 0, END, names, nested=True)
    block = next((block for block in blocks if block.size), None)
    if block is None:
        return None
    shape, reason = _by_values({name: column_values(block, name) for name in names})
    one_object = format_name.startswith("json") and block.size == 1 and not any(later.size for later in blocks)
    return Guess(layout.names, shape, reason, one_object)


def _by_values(columns: dict[str, list[Any]]) -> tuple[dict[str, str], str]:
    for name, values in columns.items():
        turns = [turn for value in values if isinstance(value, list) for turn in value]
        if turns and all(isinstance(turn, dict) and ("role" in turn or "from" in turn) for turn in turns):
            return {"messages": name}, "it holds lists of turns"
    sizes = {name: sum(len(value) for value in values if isinstance(value, str)) for name, values in columns.items()}
    texts = sorted((name for name in sizes if sizes[name] and name), key=lambda name: -sizes[name])
    prompts, answers = ([name for name in texts if folded(name) in usual] for usual in (_PROMPTS, _ANSWERS))
    if prompts and answers:
        return {"prompt": prompts[0], "answer": answers[0]}, "their names suggest a question and its answer"
    return ({"text": texts[0]}, "it holds the most text") if texts else ({}, "")
