"""Where a tokenizer that gigatoken cannot run lets text be cut into words, with no change to its ids.

A seam is before a space that has ordinary characters on both sides. Like `support`, this lists the designs for which
that is known to hold: no normaliser, added token or split of theirs reaches across such a place.
"""

from __future__ import annotations

import re
import unicodedata
from string import ascii_lowercase
from typing import Any

import msgspec
import numpy as np
from tokenizers import Tokenizer

from corpus_assets.core.arrays import Array
from corpus_assets.sources.text.folding import code_points
from corpus_assets.tokenizer.engines.byte_level import EXACT_PATTERNS
from corpus_assets.tokenizer.engines.plan import require, steps_of
from corpus_assets.tokenizer.engines.sentencepiece import MARKER

_LOCAL_NORMALIZERS = (
    "BertNormalizer",
    "Lowercase",
    "NFC",
    "NFD",
    "NFKC",
    "NFKD",
    "Nmt",
    "Precompiled",
    "Strip",
    "StripAccents",
)
_SPLIT_AT_SPACES = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
_BEFORE_A_SPACE = re.compile(f"[^ {MARKER}](?=[ \n{MARKER}])")
_KNOWN, _MAY_END, _MAY_START = 1, 2, 4


class Seams:
    """Raises Unsupported for any other design."""

    def __init__(self, tokenizer_json: bytes, reference: Tokenizer) -> None:
        config = msgspec.json.decode(tokenizer_json)
        self._normalizer = reference.normalizer
        self._flags = np.zeros(0x110000, np.uint8)
        self._barred = _replaced_characters(steps_of(config.get("normalizer"), "normalizers"))  # none may end a word
        require(not config["model"].get("dropout"), "it uses dropout")
        for token in config.get("added_tokens") or []:
            require(not token["single_word"], "a token is matched as a single word")
            for spelling in (token["content"], self._normalised(token["content"])):
                self._barred.update(_BEFORE_A_SPACE.findall(spelling + " "))
        space, run = (self._normalised(text).removeprefix(MARKER)[1:-1] for text in ("a b", "a  b"))
        steps = steps_of(config.get("pre_tokenizer"), "pretokenizers")
        require(_splits_at(space, steps) and _splits_at(run[:1], steps), "it may not split at spaces")
        lines_too = self._normalised("a\nb") == self._normalised("a b") and "\n" not in self._barred
        self._other_space = ord("\n" if lines_too else " ")
        # A word is encoded after this letter, which stands for whatever came before it.
        self.anchor = next((letter for letter in ascii_lowercase if self._judge(letter) & _MAY_END), "")
        require(self.anchor, "no letter may end a word")

    def _normalised(self, text: str) -> str:
        return str(self._normalizer.normalize_str(text)) if self._normalizer else text

    def _judge(self, character: str) -> int:
        joins = (
            character > "\uffff"
            or "\u1100" <= character <= "\u11ff"
            or not unicodedata.is_normalized("NFKC", character)
        )
        if joins or (unicodedata.category(character)[0] not in "LNP" and not "!" <= character <= "~"):
            return _KNOWN | _MAY_START * character.isascii()
        form = self._normalised(character).removeprefix(MARKER)
        ends = len(form) == 1 and not form.isspace() and not {character, form} & {MARKER, *self._barred}
        return _KNOWN | _MAY_START | _MAY_END * ends

    def within(self, data: Array) -> Array:
        """The seams of some UTF-8."""
        spaces = np.flatnonzero((data[1:-1] == ord(" ")) | (data[1:-1] == self._other_space)) + 1
        before = spaces - 1
        for _ in range(3):
            before -= data[before] & 0xC0 == 0x80
        padded = np.concatenate([data, np.zeros(3, np.uint8)])
        ends, starts = (self._flags_of(code_points(padded, at)[0]) for at in (before, spaces + 1))
        return spaces[(ends & _MAY_END != 0) & (starts & _MAY_START != 0)]

    def _flags_of(self, points: Array) -> Array:
        new = np.unique(points[self._flags[points] == 0])
        self._flags[new] = [self._judge(chr(point)) for point in new.tolist()]
        return self._flags[points]


def _replaced_characters(normalizers: list[dict[str, Any]]) -> set[str]:
    replaced: set[str] = set()
    for step in normalizers:
        if step["type"] != "Replace":
            require(step["type"] in _LOCAL_NORMALIZERS or step.get("prepend") == MARKER, "a normaliser is unknown")
        elif step["pattern"] not in ({"String": " "}, {"Regex": " {2,}"}):
            pattern = step["pattern"].get("String", " ")
            require(pattern and not {" ", MARKER} & set(pattern), "it replaces text around spaces")
            replaced.update(pattern)
    return replaced


def _splits_at(space: str, pre_tokenizers: list[dict[str, Any]]) -> bool:
    """Whether the first step splits before a space, which the normaliser has made `space`."""
    steps = [step for step in pre_tokenizers if step["type"] != "Digits"]
    first: dict[str, Any] = steps[0] if steps else {"type": None}
    if first["type"] == "Metaspace":
        return first["replacement"] == MARKER and space in (" ", MARKER) and bool(first.get("split", True))
    by_pattern = first["type"] == "Split" and first["pattern"].get("Regex") in EXACT_PATTERNS.values()
    isolates = by_pattern and (first["behavior"], first["invert"]) in (("Isolated", False), ("Removed", True))
    own_pattern = first["type"] == "ByteLevel" and first.get("use_regex", True)
    return space == " " and bool(first["type"] in _SPLIT_AT_SPACES or own_pattern or isolates)
