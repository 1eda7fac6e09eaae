"""`init`: looks at the user's files, says what it found, and writes a recipe that builds them."""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError
from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from corpus_assets.cli.findings import Finding, look_at
from corpus_assets.cli.starter import name_sources, recipe_text
from corpus_assets.cli.terminal import CLOSE, OPEN, bracketed
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.markdown import format_list, printable
from corpus_assets.core.settings import Recipe
from corpus_assets.sources.build import unread_in, unread_summary
from corpus_assets.sources.files.listing import is_about_the_data
from corpus_assets.sources.formats import format_of
from corpus_assets.sources.samples import sample_lines

MANY_FILES = 6


def run_init(paths: Sequence[str | Path], recipe: Path) -> None:
    if os.path.lexists(recipe):
        raise RecipeError(f"{recipe} exists already. Remove it, or name another file with --recipe.")
    folder = Path(os.path.abspath(recipe)).parent
    data, not_data = _sorted_out([str(path) for path in paths])
    patterns = list(dict.fromkeys(_pattern(path, folder) for path in _gathered(data)))
    output = _free_output(folder)
    folder.mkdir(parents=True, exist_ok=True)
    blank = Recipe(folder / recipe.name, folder / output, 0, 1, None, None, {})
    try:
        findings, left_out = look_at(blank, patterns)
    except ValidationError as error:
        raise RecipeError(f"One of the paths cannot be used: {error.errors()[0]['ctx']['error']}.") from None
    sources = name_sources(findings)
    console = Console(soft_wrap=True)
    for name, finding in sources.items():
        console.print(Text.assemble((name, "bold"), f"  {printable(finding.pattern)}"))
        for label, value in _facts(finding).items():
            console.print(Text.assemble((f"  {label:<9}", "dim"), printable(value)))
        lines = sample_lines(finding.sample[1], conversation=finding.conversations) if finding.sample[1] else []
        for number, line in enumerate(lines):
            console.print(Text.assemble((f"  {'' if number else 'sample':<9}", "dim"), bracketed(line)))
    console.print(Text(f"What will be trained on is {OPEN}in brackets{CLOSE}.", "dim"))
    if unread := not_data + left_out:
        console.print(Text(printable(f"Not data, so not read: {format_list(unread, 5)}.")))
    recipe.write_text(recipe_text(sources, output), "utf-8")
    console.print(Text(printable(f"\nWrote {recipe}. Next: corpus-assets build {shlex.quote(str(recipe))}")))


def _sorted_out(paths: list[str]) -> tuple[list[str], list[str]]:
    """The paths to read, and the files among them that are not data, as the shell gives those too for `raw/*`."""
    files = set(filter(os.path.isfile, paths))
    others = {path for path in files if not format_of(path)[0]}
    if any(format_of(path)[0] != "text" for path in paths if path not in others):
        others.update(filter(is_about_the_data, files))
    data = [path for path in paths if path not in others]
    return (data, sorted(others)) if data else (paths, [])


def _gathered(paths: list[str]) -> list[str]:
    """Many files that are all those of their ending in a folder become that glob again, and so one source."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        folder, ending = os.path.dirname(path), os.path.splitext(path)[1]
        # A glob's folder is spelled as it is, so it must not read as a glob itself.
        plain_file = os.path.isfile(path) and format_of(path)[0] and not glob.has_magic(folder)
        groups.setdefault(os.path.join(folder, f"*{ending}") if plain_file else path, []).append(path)
    return [
        path
        for pattern, files in groups.items()
        for path in ([pattern] if len(files) >= MANY_FILES and set(glob.glob(pattern)) == set(files) else files)
    ]


def _pattern(path: str, folder: Path) -> str:
    """The path as a recipe in this folder spells it."""
    if "://" in path:
        return path
    if not os.path.exists(path) and not glob.glob(path, recursive=True):
        raise RecipeError(f"{path} does not exist. Give the files or folders that hold your data.")
    absolute = os.path.abspath(path)
    relative = os.path.relpath(absolute, folder)
    # `..` from a folder that is a link leads elsewhere, and a long climb helps nobody.
    elsewhere = os.path.realpath(folder / relative) != os.path.realpath(absolute)
    return absolute if elsewhere or relative.startswith(("../../", "~")) else relative


def _free_output(folder: Path) -> str:
    """`build`, unless a folder of that name holds something other than an earlier build."""
    name = "build"
    while (folder / name).exists() and not (folder / name / ".lock").exists():
        name += "_corpus"
    return name


def _facts(finding: Finding) -> dict[str, str]:
    about = "about " if finding.share_read < 1 else ""
    count, unread = len(finding.files), unread_summary(unread_in(finding.summaries))
    read = finding.read or {name: role for role, name in finding.guess.shape.items()}
    columns = ", ".join(f"{role.replace('_', ' ')} from {name!r}" for name, role in read.items())
    by_column = [f"{finding.declared_rows:,} rows that say so"] if finding.declared_rows else []
    separator, labelled = finding.guess.separator, finding.undesirable_rows
    facts = {
        "shape": f"{'conversations' if finding.conversations else 'documents'}: {columns}",
        "guess": finding.guess.reason or (f"documents are parted by {separator}" if separator else ""),
        "columns": format_list(finding.guess.names, 12),
        "not read": unread + (f", in the first {finding.rows:,} rows" if unread and about else ""),
        "rows": f"{about}{round(finding.rows / finding.share_read):,}",
        "size": f"{decimal(sum(file.bytes for file in finding.files))} in {count:,} file{'s' * (count > 1)} "
        f"({', '.join(finding.formats)}), with {about}{decimal(int(finding.text_bytes / finding.share_read))} of text",
        "held out": format_list(by_column + finding.held_out),
        "left out": f"{labelled:,} rows seen that are labelled false" if labelled else "",
        "bad rows": f"{finding.bad_rows:,} seen; the first in {finding.first_problem}" if finding.bad_rows else "",
    }
    return {label: value for label, value in facts.items() if value}
