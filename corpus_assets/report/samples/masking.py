"""Hides what `redact_pii` removes. It always does, as an entry that redacts these rows may be added later."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from corpus_assets.sources.text.redaction import EMAIL, IPV4, IPV6, KEY, redacted

# Marks of its own, or the page would suggest that the data itself had been redacted.
MARKS = {EMAIL: "‹hidden e-mail›", IPV4: "‹hidden IP›", IPV6: "‹hidden IP›", KEY: "‹hidden key›"}
HIDDEN = "‹hidden"
CUT_MARGIN = 200
_IN_A_WORD = r"[^ \t\r\n@\u2e80-\ud7ff]"
_LIKE_AN_ADDRESS = re.compile(rf"(?<!{_IN_A_WORD}){_IN_A_WORD}++@{_IN_A_WORD}++")


def masked(text: str, limit: int) -> str:
    """About `limit` characters of it. What a cut may have made unrecognisable is left out."""
    start = text[: limit + CUT_MARGIN]
    if (clean := _LIKE_AN_ADDRESS.sub(_without_garbled_address, redacted(start))) != start:
        for placeholder, mark in MARKS.items():
            clean = clean.replace(placeholder, mark)
    return clean if len(start) == len(text) else f"{clean[:-CUT_MARGIN]}…"


def _without_garbled_address(word: re.Match[str]) -> str:
    """`fix_unicode` or `c4_lines` may mend it, and `redact_pii` then removes it."""
    is_garbled = not (word[0].isascii() and word[0].isprintable()) or re.search(r"\[\d+\]\w*[.@]\w|\]@", word[0])
    return EMAIL if is_garbled and "." in word[0].partition("@")[2] else word[0]


def readable(text: str, *, is_conversation: bool) -> str:
    """A conversation's JSON as a line for each turn, without the escapes that would hide an address."""
    if not is_conversation or not text:
        return text
    lines = []
    for message in msgspec.json.decode(text)["messages"]:
        parts = [f"(reasoning: {message['reasoning_content']})"] if "reasoning_content" in message else []
        parts += [message["content"], *(spelled(call["function"]) for call in message.get("tool_calls", ()))]
        lines.append(f"{message['role']}: {' '.join(filter(None, parts))}")
    return "\n".join(lines)


def spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {spelled(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(spelled, value))}]" if isinstance(value, list) else str(value)
