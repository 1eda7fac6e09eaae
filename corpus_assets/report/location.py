"""Where the page lies, and how it tells of a recipe that cannot be read. It imports nothing heavy."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

import yaml

from corpus_assets.core.atomic import replacing
from corpus_assets.core.markdown import as_html, printable

_OUR_PAGE = b"""content="default-src 'none'; style-src 'unsafe-inline'">\n<title>"""
_BROKEN = "The recipe has an error"


def page_path(output: Path) -> Path:
    """report.html, unless the user has a file of that name."""
    path = output / "report.html"
    with suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        if _OUR_PAGE not in file.read(1000):
            return output / "corpus-assets-report.html"
    return path


def report_recipe_error(recipe_path: Path, message: str) -> None:
    """Put the error in the place of the page's verdict, if this recipe has written a page. The next run renews it."""
    with suppress(OSError, ValueError):
        output = _output_of(recipe_path)
        owner = output.resolve() / os.fsdecode((output / ".versions/owner.txt").read_bytes())
        page = page_path(output).read_bytes()
        if not owner.samefile(recipe_path) or _OUR_PAGE not in page[:1000]:
            return
        header = (
            f'<header class="failed"><h1>{_BROKEN}</h1><pre>{as_html(printable(message))}</pre>'
            "<p>Nothing was built or checked. What follows is the report of the run before.</p></header>"
        )
        text = re.sub("<title>.*?</title>", f"<title>{_BROKEN}</title>", page.decode(), count=1)
        with replacing(page_path(output)) as file:
            file.write(re.sub("<header.*?</header>", lambda _: header, text, count=1, flags=re.DOTALL).encode())


def _output_of(recipe_path: Path) -> Path:
    """By its line alone, as the file as a whole may not be YAML."""
    with open(recipe_path, errors="replace") as file:
        line = re.search(r"^output\s*:.*", file.read(100_000), re.MULTILINE)
    with suppress(yaml.YAMLError, TypeError):
        if line:
            return recipe_path.parent / os.path.expanduser(yaml.safe_load(line[0])["output"])
    return recipe_path.parent / "build"
