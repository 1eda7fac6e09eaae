"""The steps that come with `rewrite`. Each gives a batch's new texts."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import pyarrow.compute as pc

from corpus_assets.core.arrays import strings
from corpus_assets.curation.filter.plain_rules import BOILERPLATE, FEWEST_WORDS, LONGEST_WORD
from corpus_assets.rows.batch import RowBatch
from corpus_assets.rows.messages import plain_messages, with_messages
from corpus_assets.sources.text.redaction import redacted_texts, redacted_value

_CITATION = r"\[(?:\d+|edit|citation needed)\]"
# Plain ASCII text has nothing to mend.
_MAY_NEED_MENDING = r"[^\t\n\x20-\x7e]"


def _in_conversations(batch: RowBatch, change: Callable[[Any], Any], suspects: list[bool]) -> RowBatch:
    """`change` is given the messages and the tool definitions, not their JSON, whose escapes would get in its way."""
    texts = batch.texts.to_pylist()
    for position in (position for position, suspect in enumerate(suspects) if suspect):
        conversation = msgspec.json.decode(texts[position])
        before = [plain_messages(conversation), conversation.get("tools")]
        messages, tools = after = change(before)
        if after != before:
            texts[position] = msgspec.json.encode(
                with_messages(conversation, messages) | ({"tools": tools} if tools else {})
            )
    return replace(batch, texts=strings(texts))


def redact_pii(batch: RowBatch) -> RowBatch:
    if batch.is_conversation:
        # In JSON a line break is spelled with a letter, which would hide the start of a key.
        unescaped = pc.replace_substring_regex(batch.texts, r"\\(?:u[0-9a-f]{4}|[bfnrt])", " ")
        suspects = pc.or_(
            pc.not_equal(redacted_texts(unescaped), unescaped),
            pc.match_substring_regex(unescaped, r"@|\d\.\d+\.\d|(?i:secret|private)"),
        )
        return _in_conversations(batch, redacted_value, suspects.to_pylist())
    return replace(batch, texts=redacted_texts(batch.texts))


def fix_unicode(batch: RowBatch) -> RowBatch:
    """Mends mojibake, line ends and control characters, and composes accents. Quotes and HTML stay as they are."""
    if batch.is_conversation:
        suspects = pc.match_substring_regex(batch.texts, rf"{_MAY_NEED_MENDING}|\\[ubfr]")
        return _in_conversations(batch, _mended, suspects.to_pylist())
    suspects = pc.match_substring_regex(batch.texts, _MAY_NEED_MENDING)
    mended = strings(_mended(batch.texts.filter(suspects).to_pylist()))
    return replace(batch, texts=pc.replace_with_mask(batch.texts, suspects, mended))


def _mended(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mended(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_mended, value))
    if not isinstance(value, str):
        return value
    import ftfy

    config = ftfy.TextFixerConfig(unescape_html=False, uncurl_quotes=False, fix_character_width=False, explain=False)
    return "".join(
        line if line.isascii() and line[:-1].isprintable() and line.endswith("\n") else ftfy.fix_text(line, config)
        for line in re.findall(r"[^\n]*\n|[^\n]+", value)
    )


def c4_lines(batch: RowBatch) -> RowBatch:
    """Removes menus, notices and citation marks from documents. A blank line stays between two paragraphs."""
    if batch.is_conversation:
        return batch
    texts = pc.replace_substring_regex(batch.texts, _CITATION, "")
    return replace(batch, texts=strings([_content_of(text) for text in texts.to_pylist()]))


def _content_of(text: str) -> str:
    lowered = text.lower()
    phrases = [phrase for phrase in BOILERPLATE if phrase in lowered]
    kept: list[str] = []
    for line in text.split("\n"):
        words = line.split(None, -1 if len(line) > LONGEST_WORD else FEWEST_WORDS - 1)
        if not words:
            if kept and kept[-1]:
                kept.append("")
            continue
        is_notice = phrases and any(phrase in line.lower() for phrase in phrases)
        has_long_word = len(line) > LONGEST_WORD and max(map(len, words)) > LONGEST_WORD
        if len(words) >= FEWEST_WORDS and not is_notice and not has_long_word:
            kept.append(line)
    return "\n".join(kept).removesuffix("\n")


STEPS: dict[str, Callable[[RowBatch], RowBatch]] = {
    "fix_unicode": fix_unicode,
    "c4_lines": c4_lines,
    "redact_pii": redact_pii,
}
SLOWNESS = {"fix_unicode": 30, "c4_lines": 3, "redact_pii": 2}
