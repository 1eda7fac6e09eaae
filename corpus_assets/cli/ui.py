"""`ui`: serves a recipe, and follows edits to it."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import typer

from corpus_assets.core.errors import RecipeError
from corpus_assets.core.interrupts import SIGNALS, raise_on
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.server import Server, serving
from corpus_assets.recipe import load_recipe


def run_ui(recipe: Recipe, port: int) -> None:
    raise_on(*SIGNALS)  # and only once: here an interrupt is the ordinary end, and a second cuts the stopping short
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        raise_on(signal.SIGHUP)
    with serving(recipe, port) as server:
        try:
            _say("Starting Dagster.")
            server.wait_until_ready()
            _say(f"The UI is at {server.url} until Ctrl-C.")
            _say(f"  graph   {server.url}/asset-groups (Alt+E opens every group)")
            _say(f"  report  {server.url}/assets/report")
            _say(f"  log     {server.log}")
            _say_schedules(recipe)
            _follow(recipe, server)
        except KeyboardInterrupt:
            with suppress(OSError):  # the terminal may be gone
                _say("Stopping Dagster.")


def _follow(recipe: Recipe, server: Server) -> None:
    served: Recipe | None = recipe
    for _ in _edits(recipe.path, server):
        try:
            edited = load_recipe(recipe.path)
        except RecipeError as error:
            served = None
            _say(f"{error}\nRuns will fail until the recipe is mended.")
            continue
        if edited != served:
            served = edited
            server.reload()
            _say("The recipe has changed, and was reloaded.")
            _say_schedules(edited)


def _edits(path: Path, server: Server) -> Iterator[None]:
    """Once at first, as the file may have changed while Dagster started, and then after each change."""
    seen = None
    while True:
        server.require_running()
        content = seen
        with suppress(OSError):  # an editor may be replacing the file
            content = path.read_bytes()
        if content != seen:
            seen = content
            yield
        time.sleep(1)


def _say_schedules(recipe: Recipe) -> None:
    for what, cron in (("Builds", recipe.schedule), ("Verifies", recipe.verify_schedule)):
        if cron:
            _say(f'{what} at "{cron}" (UTC) while this runs.')


def _say(text: str) -> None:
    typer.echo(printable(text))
