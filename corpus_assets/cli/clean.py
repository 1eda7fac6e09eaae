"""`clean`: says what it frees, and what it could free if that were named."""

from __future__ import annotations

import shlex
from contextlib import nullcontext

from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from corpus_assets.cli.terminal import Terminal, print_json, stdout_console
from corpus_assets.core.engine import Engine
from corpus_assets.core.markdown import printable
from corpus_assets.core.output.cleaning import Cleaning, plan_cleaning, remove
from corpus_assets.core.settings import Recipe

LARGE_MEMO_BYTES = 4_000_000


def run_clean(recipe: Recipe, names: list[str], *, as_json: bool, dry_run: bool) -> None:
    writing = not dry_run and recipe.output.exists()
    with Terminal() as terminal:
        engine = Engine(recipe, terminal)
        with engine if writing else nullcontext():
            cleaning = plan_cleaning(recipe, names)
            if writing:
                remove(cleaning.removed)
                _forget_old_hashes(engine)
    if as_json:
        listed = {
            key: [{"name": item.name, "what": item.what, "bytes": item.bytes} for item in items]
            for key, items in (("removed", cleaning.removed), ("kept", cleaning.kept))
        }
        print_json({"bytes_freed": sum(item.bytes for item in cleaning.removed), "dry_run": dry_run, **listed})
    else:
        _print_cleaning(recipe, cleaning, dry_run=dry_run)


def _forget_old_hashes(engine: Engine) -> None:
    """Only a look at every file tells which remembered hashes still count, so that waits until they are many."""
    memo = engine.store.cache / "digests.json"
    if not engine.recipe.shared_cache and memo.exists() and memo.stat().st_size > LARGE_MEMO_BYTES:
        outcomes = engine.status(list(engine.recipe.assets))
        engine.digests.save(only_used=all(outcome.status == "fresh" for outcome in outcomes.values()))


def _print_cleaning(recipe: Recipe, cleaning: Cleaning, *, dry_run: bool) -> None:
    console = stdout_console()
    table = Table.grid("", "", "", "", padding=(0, 2))
    table.columns[2].justify = "right"
    for verb, items in (("would remove" if dry_run else "removed", cleaning.removed), ("kept", cleaning.kept)):
        for item in items:
            table.add_row(verb, Text(printable(item.name)), decimal(item.bytes), Text(printable(item.what)))
    if table.rows:
        console.print(table)
    freed = decimal(sum(item.bytes for item in cleaning.removed))
    console.print(f"{'Would free' if dry_run else 'Freed'} {freed}." if cleaning.removed else "Nothing to free.")
    if cleaning.kept:
        command = shlex.join(["corpus-assets", "clean", str(recipe.path), cleaning.kept[0].name])
        console.print(Text(f"What is kept goes only if you name it: {printable(command)}"), soft_wrap=True)
