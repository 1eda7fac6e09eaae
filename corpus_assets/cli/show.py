"""`show`: one record, decoded."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from corpus_assets.cli.terminal import CLOSE, OPEN, Terminal, bracketed
from corpus_assets.core.engine import Engine, stage_of
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.sources.format import SPLITS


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
