"""`show`: one record, decoded, or the documents of one training step."""

from __future__ import annotations

from contextlib import closing

from rich.console import Console
from rich.text import Text

from corpus_assets.cli.terminal import CLOSE, OPEN, Terminal, bracketed, print_json
from corpus_assets.cli.tracing import Document, Step, trace_step
from corpus_assets.core.engine import Engine, stage_of
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.sources.format import SPLITS

EXCERPT_CHARS = 200


def run_show(recipe: Recipe, name: str, split: str, index: int) -> None:
    show = stage_of(recipe.assets[name]).show
    if show is None:
        showable = [other for other, settings in recipe.assets.items() if stage_of(settings).show]
        raise RecipeError(
            f"{name} holds no tokens to show. Choose from: {', '.join(showable) or 'none in this recipe'}."
        )
    if split not in SPLITS:
        raise RecipeError(f"There is no split {split!r}. Choose from: {', '.join(SPLITS)}.")
    shown = show(*Engine(recipe, Terminal()).as_published(name), split, index)
    console = Console(soft_wrap=True)
    facts = "  ".join(f"{key} {printable(value)}" for key, value in shown.facts.items())
    legend = f"Trained tokens are {OPEN}in brackets{CLOSE}.\n" if any(trained for _, trained in shown.spans) else ""
    console.print(Text(f"{name} {split} record {index}  {facts}\n{legend}", "dim"))
    console.print(bracketed(shown.spans))


def run_show_step(recipe: Recipe, name: str, step: Step, version: str | None, *, as_json: bool) -> None:
    with Terminal() as terminal:
        engine = Engine(recipe, terminal)
        with closing(engine.digests), closing(engine.workers):
            trace = trace_step(engine.job(name), step, version)
    if as_json:
        print_json({"sha256": trace.sha256, "documents": trace.documents})
        return
    console = Console(soft_wrap=True)
    console.print(Text(f"{name} {trace.sha256[:12]}, step {step.number:,}. With --json, the texts are whole.", "dim"))
    for document in trace.documents:
        text = " ".join(document.text_in_step.split())
        console.print(Text(printable(_heading(document)), "bold"))
        console.print(Text(f"  {printable(text[:EXCERPT_CHARS])}{'…' if len(text) > EXCERPT_CHARS else ''}"))


def _heading(document: Document) -> str:
    names = ("rank", "record", "source", "file", "row", "id")
    facts = {name: getattr(document, name) for name in names} | {"tokens": document.tokens_in_step}
    return "  ".join(f"{name} {value}" for name, value in facts.items() if value is not None).replace("\n", "\\n")
