"""Progress bars and the closing table. Everything from a user's files is printed as plain text."""

from __future__ import annotations

import sys
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from corpus_assets.core.engine import Outcome
from corpus_assets.core.markdown import printable

_STYLES = {"built": "green", "passed": "green", "fresh": "green", "reused": "cyan", "failed": "bold red"}
_HEADLINES = ("tokens", "vocab_size")


class Terminal:
    """Shows notes and progress on stderr."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._bar = self._bars.add_task("starting", total=None)
        self._asset = ""

    def __enter__(self) -> Terminal:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def begin(self, name: str) -> None:
        self._asset = f"{name}: "
        self._bars.update(self._bar, description=name, completed=0)

    def note(self, text: str) -> None:
        self._console.print(Text(self._asset + printable(text)), soft_wrap=True)

    def progress(self, label: str, done: int, total: int) -> None:
        if not done:
            self._bars.reset(self._bar, total=total, description=self._asset + label)
        self._bars.update(self._bar, completed=done)


def print_outcomes(outcomes: dict[str, Outcome], *, as_json: bool) -> None:
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode({"assets": outcomes}) + b"\n")
    else:
        _print_table(outcomes)
    sys.stdout.flush()
    errors = Console(stderr=True, soft_wrap=True)
    for name, outcome in outcomes.items():
        for check, result in outcome.checks.items():
            if not result.passed and not result.blocking and not as_json:
                errors.print(Text.assemble(("warning ", "yellow"), f"{name}, {check}: {printable(result.message)}"))
    for name, outcome in outcomes.items():
        if outcome.error:
            errors.print(Text.assemble(("error ", "bold red"), f"{name}: {printable(outcome.error)}"))


def _print_table(outcomes: dict[str, Outcome]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in ("asset", "status", "sha256", "checks", "time"):
        table.add_column(title, no_wrap=True, justify="right" if title in ("checks", "time") else "left")
    table.add_column("", overflow="fold")
    for name, outcome in outcomes.items():
        passed = sum(result.passed for result in outcome.checks.values())
        pending = outcome.status in ("stale", "missing")
        table.add_row(
            name,
            Text(outcome.status, _STYLES.get(outcome.status, "yellow")),
            (outcome.sha256 or "")[:12],
            f"{passed}/{len(outcome.checks)}" if outcome.checks else "",
            f"{outcome.seconds:.1f} s" if outcome.status != "blocked" else "",
            Text(printable("; ".join(outcome.reasons)) if pending else _summary(outcome.stats)),
        )
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def _summary(stats: dict[str, Any]) -> str:
    parts = [f"{stats[key]:,} {key.replace('vocab_size', 'entries')}" for key in _HEADLINES if key in stats]
    if "rows_kept" in stats:
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in stats["dropped"].items())
        parts.append(f"{stats['rows_kept']:,} rows" + (f" (dropped {dropped})" if dropped else ""))
    elif "rows" in stats:
        parts.append(f"{stats['rows']:,} rows")
    return ", ".join(parts)
