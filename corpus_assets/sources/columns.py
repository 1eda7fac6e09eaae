"""Works out which of a file's columns hold the text."""

from __future__ import annotations

import difflib

from corpus_assets.core.checks import some
from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.format import Columns
from corpus_assets.sources.formats.base import Layout, folded
from corpus_assets.sources.settings import Source

USUAL = {
    "text": ("text", "content"),
    "messages": ("messages", "conversations"),
    "prompt": ("prompt", "question", "instruction"),
    "answer": ("answer", "completion", "response", "output"),
}
NAMED_ROLES = ("text", "messages", "prompt", "think", "answer", "split_by")


class ColumnsMissing(CorpusError):
    """Later rows of the file may yet have them."""


def usual_shapes(names: list[str]) -> list[dict[str, str]]:
    """Each way to read these columns by their usual names, as a source's settings."""
    shapes = [{role: name} for role in ("text", "messages") for name in _spelled(names, *USUAL[role])]
    return shapes + [
        {"prompt": prompt, "answer": answer}
        for prompt in _spelled(names, *USUAL["prompt"])
        for answer in _spelled(names, *USUAL["answer"])
    ]


def choose_columns(layout: Layout, settings: Source, file: str) -> Columns:
    names = layout.names
    chosen: dict[str, str] = {}
    for role in NAMED_ROLES:
        if wanted := getattr(settings, role):
            chosen[role] = _find(names, wanted) or _refuse_name(layout, file, role, wanted)
    optional = ["kind"]
    if not (settings.text or settings.messages or settings.prompt):
        chosen |= _only_shape(layout, file)
        optional += ["think"] * ("prompt" in chosen)
    if "text" not in chosen:
        optional += ["system", "tools"]
    spoken = {name for role, name in chosen.items() if role != "split_by"}
    if folded(chosen.get("prompt", "")) == "instruction":
        context = _context([name for name in names if name not in spoken], file)
        if context:
            chosen["input"] = context
        else:
            optional.append("input")  # Alpaca
    for role in optional:
        # In JSON, the first row with tools or a system prompt may come long after those surveyed.
        name = _find(names, role) or (role if layout.open_ended and role != "kind" else None)
        if name and name not in spoken:
            chosen[role] = name
    if twice := [name for name in chosen.values() if names.count(name) > 1]:
        raise CorpusError(f"{file} has more than one column named {twice[0]!r}. Rename all but one.")
    return Columns(**chosen)


def _context(names: list[str], file: str) -> str | None:
    """Dolly's `context`, which is to an instruction what Alpaca's `input` is."""
    context, other = _find(names, "context"), _find(names, "input")
    if context and other:
        raise CorpusError(
            f"{file} has both {other!r} and {context!r}, and only one can follow the instruction. "
            "Join them in one column, or rename the one that the model should not see."
        )
    return context


def _spelled(names: list[str], *wanted: str) -> list[str]:
    return [name for name in dict.fromkeys(names) if folded(name) in wanted]


def _find(names: list[str], wanted: str) -> str | None:
    return wanted if wanted in names else next(iter(_spelled(names, folded(wanted))), None)


def _only_shape(layout: Layout, file: str) -> dict[str, str]:
    shapes = usual_shapes(layout.names)
    if not shapes:
        raise ColumnsMissing(
            f"{file} has no column with a usual name for text. {_seen(layout)} Name yours in the source with "
            "`text:`, `messages:`, or `prompt:` and `answer:`. If the file is not data, list it under `exclude`."
        )
    if len(shapes) > 1:
        options = " or ".join(f"`{', '.join(f'{role}: {name}' for role, name in each.items())}`" for each in shapes)
        raise CorpusError(f"{file} can be read in more than one way. Add {options} to the source.")
    return shapes[0]


def _refuse_name(layout: Layout, file: str, role: str, wanted: str) -> str:
    close = difflib.get_close_matches(wanted, layout.names[:1000], n=1)
    fix = f"The likely fix is `{role}: {close[0]}`." if close else f"Set `{role}:` to one of them."
    raise ColumnsMissing(f"{file} has no column {wanted!r}. {_seen(layout)} {fix}")


def _seen(layout: Layout) -> str:
    header = " (its first row is taken as the header)" * (layout.dialect is not None)
    outer_first = sorted(layout.names, key=lambda name: name.count("."))
    return f"Its columns are{header}: {some([repr(name[:60]) for name in outer_first], 30)}."
