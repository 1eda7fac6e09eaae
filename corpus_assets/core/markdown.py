"""Markdown in which users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape


def printable(text: str) -> str:
    """Spell out control characters and direction overrides, which a terminal or a page would obey."""
    pattern = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(pattern, lambda match: ascii(match[0])[1:-1], text)


def code(text: str, limit: int = 300) -> str:
    """Text as one line of inline code, where neither markup nor a bare address becomes a link."""
    line = " ".join(printable(text[:limit]).split()) + ("…" if len(text) > limit else "")
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if line else ""


def as_html(message: str) -> str:
    """One of our messages, with its `code` set as such. A backtick inside a word is a user's, and stays."""
    return re.sub(r"(?<![^\s(])`([^`\n]+)`(?![^\s.,:;)])", r"<code>\1</code>", escape(message))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    # A backslash before a pipe would cancel the pipe's own escape and end the cell.
    return code(str(value).replace("\\|", "\\ |")).replace("|", "\\|")


def format_list(items: Sequence[object], limit: int = 3) -> str:
    """The first few items of a list, for a message."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


def counted(number: int, noun: str) -> str:
    plural = re.sub(r"(?<![aeiou])y$", "ie", noun) + "s"
    return f"{number:,} {noun if number == 1 else plural}"


_SINGULAR_VERBS = {"": "", " are": " is", " have": " has", " overlap": " overlaps", " hold": " holds"}
_ONE_IN_THE_PLURAL = re.compile(
    r"(?<!\S)1 (byte|conversation|document|file|pair|piece|record|row|text|token)s\b"
    r"( are\b| have\b| overlap\b| hold\b|)"
)


def singular(message: str) -> str:
    """Checks count in the plural, so this mends a count of one."""
    return _ONE_IN_THE_PLURAL.sub(lambda found: f"1 {found[1]}{_SINGULAR_VERBS[found[2]]}", message)
