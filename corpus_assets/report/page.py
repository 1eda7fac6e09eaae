"""The report as one HTML file that needs no other."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path

import jinja2
from rich.filesize import decimal

from corpus_assets.core.atomic import replacing
from corpus_assets.core.engine import Engine
from corpus_assets.core.markdown import printable
from corpus_assets.report import drawing, figures
from corpus_assets.report.model import Report, report_on

_OUR_PAGE = b"""content="default-src 'none'; style-src 'unsafe-inline'">\n<title>"""


def page_path(output: Path) -> Path:
    """report.html, unless the user has a file of that name."""
    path = output / "report.html"
    with suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        if _OUR_PAGE not in file.read(1000):
            return output / "corpus-assets-report.html"
    return path


def write_report(engine: Engine) -> Report:
    report = report_on(engine)
    with replacing(page_path(engine.store.output)) as file:
        file.write(printable(_environment().get_template("page.html.jinja").render(report=report)).encode())
    return report


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"figures": figures, "drawing": drawing}
    environment.filters |= {"number": _number, "size": decimal, "share": figures.share, "moment": _moment}
    return environment


def _number(value: object) -> str:
    if type(value) in (int, float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
