"""The report as one HTML file that needs no other."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from functools import cache
from html import escape
from pathlib import Path

import jinja2
from markupsafe import Markup
from rich.filesize import decimal

from corpus_assets.core.atomic import replacing
from corpus_assets.core.engine import Engine
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.markdown import as_html, counted, printable
from corpus_assets.core.parallel.workers import Observer
from corpus_assets.core.settings import Recipe
from corpus_assets.report import drawing, figures
from corpus_assets.report.fitting import fitted
from corpus_assets.report.location import page_path
from corpus_assets.report.model import Report, report_on
from corpus_assets.sources.text.redaction import KEY

__all__ = ["page_path", "report_stopped_verification", "write_report"]
MOST_BYTES, ROWS_BYTES = 1_900_000, 700_000  # of the page, and of the sampled rows in it


def write_report(engine: Engine, *, is_unverified: bool = False) -> Report:
    report = report_on(engine, is_unverified=is_unverified)
    page = _rendered(report, ROWS_BYTES)
    if len(page) > MOST_BYTES:
        page = _rendered(report, max(0, MOST_BYTES - len(_rendered(report, 0))))
    with replacing(page_path(engine.store.output)) as file:
        file.write(page)
    return report


def _rendered(report: Report, room_for_rows: int) -> bytes:
    template = _environment().get_template("page.html.jinja")
    page = template.render(report=report, rows=fitted(report.entries, room_for_rows))
    return report.without_secrets(printable(page), escape(KEY)).encode()


def report_stopped_verification(recipe: Recipe, observer: Observer) -> None:
    """What it had found is in the manifests. If it was still waiting for another run, the page is that one's."""

    def give_up(_folder: Path) -> None:
        raise CorpusError("Another run has the lock.")

    with suppress(CorpusError, OSError):
        engine = Engine(recipe, observer)
        with engine.store.locked(give_up):
            write_report(engine, is_unverified=True)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # Most processes render it once.
    )
    environment.globals |= {"figures": figures, "drawing": drawing, "counted": counted}
    environment.filters |= {"number": _number, "size": decimal, "share": figures.share, "moment": _moment}
    environment.filters |= {"prose": _prose, "percent": lambda fraction: f"{100 * fraction:.2f}%"}
    return environment


def _prose(text: str, limit: int = 600) -> Markup:
    """One of our own messages. It is cut between words, so that no address is left in part."""
    return Markup(as_html(text if len(text) <= limit else f"{text[:limit].rpartition(' ')[0]} …"))


def _number(value: object) -> str:
    if type(value) in (int, float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))
