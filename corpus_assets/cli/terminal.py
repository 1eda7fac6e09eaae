"""Progress bars and the closing table. Everything from a user's files is printed as plain text."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from corpus_assets.core.engine import Outcome
from corpus_assets.core.markdown import printable
from corpus_assets.report.figures import headline

OPEN, CLOSE = "⟦", "⟧"
_STYLES = {"built": "green", "passed": "green", "fresh": "green", "reused": "cyan", "failed": "bold red"}


class Terminal:
    """Shows notes and progress on stderr. In a `with` block, whatever a library prints goes there too."""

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
        sys.stdout.flush()
        self._stdout = os.dup(1)
        os.dup2(2, 1)
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()
        sys.stdout.flush()
        os.dup2(self._stdout, 1)
        os.close(self._stdout)

    def begin(self, name: str) -> None:
        self._asset = f"{name}: "
        self._bars.update(self._bar, description=name, completed=0)

    def note(self, text: str) -> None:
        self._console.print(Text(self._asset + printable(text)), soft_wrap=True)

    def progress(self, label: str, done: int, total: int) -> None:
        if not done:
            self._bars.reset(self._bar)
        self._bars.update(self._bar, completed=done, total=total, description=self._asset + label)


def bracketed(spans: Iterable[tuple[str, bool]]) -> Text:
    """Stretches of users' text, with those that are trained on marked."""
    text = Text()
    for span, trained in spans:
        text.append(f"{OPEN}{printable(span)}{CLOSE}" if trained else printable(span), "green" if trained else "")
    return text


def print_json(value: object) -> None:
    # The JSON is all ASCII, so nothing in it can steer a terminal.
    print(json.dumps(msgspec.to_builtins(value)), flush=True)


def stdout_console() -> Console:
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 200
    return console


def print_outcomes(
    outcomes: dict[str, Outcome], *, as_json: bool, error: str | None = None, notes: Sequence[str] = ()
) -> None:
    """`error` is one that belongs to no asset."""
    if as_json:
        print_json({"assets": outcomes} | ({"error": error} if error else {}))
    else:
        _print_table(outcomes)
    console = Console(stderr=True, soft_wrap=True)
    for note in () if as_json else notes:
        console.print(Text(printable(note)))
    for name, outcome in outcomes.items():
        for check, result in outcome.checks.items():
            if not result.passed and not result.blocking and not as_json:
                console.print(Text.assemble(("warning ", "yellow"), f"{name}, {check}: {printable(result.message)}"))
    errors = [_named(name, outcome.error) for name, outcome in outcomes.items() if outcome.error]
    for message in filter(None, [*errors, error]):
        console.print(Text.assemble(("error ", "bold red"), printable(message)))


def _named(name: str, error: str) -> str:
    return error if error.startswith(f"{name} has not been built") else f"{name}: {error}"


def _print_table(outcomes: dict[str, Outcome]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("asset", overflow="fold")  # A long name would otherwise squeeze out the last column.
    for title in ("status", "sha256", "checks", "time"):
        table.add_column(title, no_wrap=True, justify="right" if title in ("checks", "time") else "left")
    table.add_column("", overflow="fold")
    for name, outcome in outcomes.items():
        passed = sum(result.passed for result in outcome.checks.values())
        pending = outcome.status in ("stale", "missing", "blocked")
        table.add_row(
            name,
            Text(outcome.status, _STYLES.get(outcome.status, "yellow")),
            (outcome.sha256 or "")[:12],
            f"{passed}/{len(outcome.checks)}" if outcome.checks else "",
            f"{outcome.seconds:.1f} s" if outcome.status != "blocked" else "",
            Text(printable("; ".join(outcome.reasons) if pending else headline(outcome.stats))),
        )
    stdout_console().print(table)
