"""Works out which of a file's columns hold the text."""

from __future__ import annotations

from collections.abc import Sequence

from corpus_assets.core.checks import some
from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.format import Columns
from corpus_assets.sources.settings import Source

USUAL = {
    "text": ("text", "content"),
    "messages": ("messages", "conversations"),
    "prompt": ("prompt", "question", "instruction"),
    "answer": ("answer", "completion", "response", "output"),
}


class ColumnsMissing(CorpusError):
    """Later rows of the file may yet have them."""


def choose_columns(names: Sequence[str], settings: Source, file: str) -> Columns:
    def spelled(*wanted: str) -> list[str]:
        return [name for name in names if name.strip().lower() in wanted]

    def first(wanted: str) -> str | None:
        return wanted if wanted in names else next(iter(spelled(wanted.lower())), None)

    seen = f"Its columns are: {some([repr(name) for name in names], 30)}."
    chosen: dict[str, str | None] = {"kind": first("kind")}
    for role in ("text", "messages", "prompt", "think", "answer", "split_by"):
        if wanted := getattr(settings, role):
            chosen[role] = first(wanted)
            if chosen[role] is None:
                raise ColumnsMissing(f"{file} has no column {wanted!r}. {seen} Set `{role}:` to one of them.")
    if not (settings.text or settings.messages or settings.prompt):
        candidates = [{role: name} for role in ("text", "messages") for name in spelled(*USUAL[role])]
        candidates += [
            {"prompt": prompt, "answer": answer}
            for prompt in spelled(*USUAL["prompt"])
            for answer in spelled(*USUAL["answer"])
        ]
        if not candidates:
            raise ColumnsMissing(
                f"{file} has no column with a usual name for text. {seen} "
                "Name yours in the source with `text:`, `messages:`, or `prompt:` and `answer:`."
            )
        if len(candidates) > 1:
            options = " or ".join(f"`{', '.join(f'{k}: {v}' for k, v in each.items())}`" for each in candidates)
            raise CorpusError(f"{file} can be read in more than one way. Add {options} to the source.")
        chosen |= candidates[0]
        if "prompt" in chosen:
            chosen["think"] = first("think")
    if "text" not in chosen:
        chosen |= {"system": first("system"), "tools": first("tools")}
    if (chosen.get("prompt") or "").lower() == "instruction" and first("input") not in chosen.values():
        chosen["input"] = first("input")  # Alpaca
    return Columns(**chosen)
