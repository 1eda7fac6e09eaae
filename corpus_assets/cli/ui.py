"""`ui`: serves a recipe, and follows edits to it."""

from __future__ import annotations

import signal
import time
from contextlib import closing, suppress
from pathlib import Path

import typer

from corpus_assets.core.errors import RecipeError
from corpus_assets.core.interrupts import SIGNALS, raise_on
from corpus_assets.core.markdown import printable
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.home import instance_home
from corpus_assets.orchestration.notices import Notice
from corpus_assets.orchestration.server import Server, serving
from corpus_assets.recipe import load_recipe


def run_ui(recipe: Recipe, port: int) -> None:
    # It is raised only once: an interrupt is the UI's ordinary end, and a second one cuts the stopping short.
    raise_on(*SIGNALS)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores this signal on purpose.
        raise_on(signal.SIGHUP)
    served: Recipe | None = recipe
    while served:
        served = _serve(served, port)


def _serve(recipe: Recipe, port: int) -> Recipe | None:
    """Until Ctrl-C, or until the recipe names another output, with another history: then that recipe is returned."""
    with serving(recipe, port) as server:
        try:
            _say("Starting Dagster.")
            server.wait_until_ready()
            _say(f"The UI is at {server.url} until Ctrl-C.")
            _say(f"  graph   {server.url}/asset-groups (Alt+E opens every group)")
            _say(f"  report  {server.url}/assets/report")
            _say(f"  log     {server.log}")
            _say_schedules(recipe)
            moved = _follow(recipe, server)
            _say(f"The output is now {moved.output}, which has a history of its own. Stopping Dagster.")
            return moved
        except KeyboardInterrupt:
            with suppress(OSError):  # The terminal may be gone.
                _say("Stopping Dagster.")
            return None


def _follow(recipe: Recipe, server: Server) -> Recipe:
    from corpus_assets.orchestration.instance import open_instance
    from corpus_assets.orchestration.run import runs_in_progress
    from corpus_assets.orchestration.watcher import Watcher

    served: Recipe | None = recipe
    notices: dict[str, Notice] = {}
    content = None  # This makes the first look count as a change, as the file may have changed while Dagster started.
    with open_instance(recipe) as instance, closing(Watcher(instance)) as watcher:
        while True:
            server.require_running()
            seen = content
            with suppress(OSError):  # An editor may be replacing the file.
                content = recipe.path.read_bytes()
            if content != seen:
                served = _take_up_edit(recipe.path, served, server, notices)
            if served and instance_home(served) != instance_home(recipe) and not runs_in_progress(instance):
                return served
            if served and (news := watcher.poll(served)) is not None and news != notices:
                notices = news
                server.reload(notices)
            time.sleep(1)


def _take_up_edit(path: Path, served: Recipe | None, server: Server, notices: dict[str, Notice]) -> Recipe | None:
    try:
        edited = load_recipe(path)
    except RecipeError as error:
        server.reload(notices)  # Dagster meets the same error, and shows it in place of the graph
        _say(f"{error}\nNothing runs until the recipe is mended.")
        return None
    if edited != served:
        server.reload(notices)
        _say("The recipe has changed, and was reloaded.")
        _say_schedules(edited)
    return edited


def _say_schedules(recipe: Recipe) -> None:
    for what, cron in (("Builds", recipe.schedule), ("Verifies", recipe.verify_schedule)):
        if cron:
            _say(f'{what} at "{cron}" (UTC) while this runs.')


def _say(text: str) -> None:
    typer.echo(printable(text))
