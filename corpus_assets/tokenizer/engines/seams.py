"""Where a tokenizer that gigatoken cannot run lets text be cut into words, with no change to its ids.

A seam is before a space that has ordinary characters on both sides. Like `support`, this lists the designs for which
that is known to hold: no normaliser, added token, split or merge of theirs reaches across such a place.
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
from corpus_assets.tokenizer.engines.support import EXACT_PATTERNS, require, steps_of

_MARKER = "\u2581"  # SentencePiece's space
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
_BEFORE_A_SPACE = re.compile(f"[^ {_MARKER}](?=[ \n{_MARKER}])")
_KNOWN, _MAY_END, _MAY_START = 1, 2, 4


class Seams:
    """Raises Unsupported for any other design."""

    def __init__(self, tokenizer_json: bytes, reference: Tokenizer) -> None:
        config = msgspec.json.decode(tokenizer_json)
        self._normalizer = reference.normalizer
        self._flags = np.zeros(0x110000, np.uint8)
        self._barred = _replaced_characters(steps_of(config.get("normalizer"), "normalizers"))  # none may end a word
        self._alphabet: dict[str, int] | None = None
        require(not config["model"].get("dropout"), "it uses dropout")
        for token in config.get("added_tokens") or []:
            require(not token["single_word"], "a token is matched as a single word")
            for spelling in (token["content"], self._normalised(token["content"])):
                self._barred.update(_BEFORE_A_SPACE.findall(spelling + " "))
        space, run = (self._normalised(text).removeprefix(_MARKER)[1:-1] for text in ("a b", "a  b"))
        steps = steps_of(config.get("pre_tokenizer"), "pretokenizers")
        require(_splits_at(space, steps) == _splits_at(run[:1], steps), "it splits a run of spaces otherwise")
        if not _splits_at(space, steps):
            self._bar_merges(config["model"])
        lines_too = self._normalised("a\nb") == self._normalised("a b") and "\n" not in self._barred
        self._other_space = ord("\n" if lines_too else " ")
        # A word is encoded after this letter, which stands for whatever came before it.
        self.anchor = next((letter for letter in ascii_lowercase if self._judge(letter) & _MAY_END), "")
        require(self.anchor, "no letter may end a word")

    def _bar_merges(self, model: dict[str, Any]) -> None:
        """With no split, as in Llama 2, a word ends where no token goes on into a space."""
        plain = not any(map(model.get, ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")))
        require("merges" in model and plain and _MARKER in model["vocab"], "its model sees whole texts")
        self._alphabet = model["vocab"]
        self._barred.update(character for token in model["vocab"] for character in _BEFORE_A_SPACE.findall(token))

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
        form = self._normalised(character).removeprefix(_MARKER)
        ends = len(form) == 1 and not form.isspace() and not {character, form} & {_MARKER, *self._barred}
        return _KNOWN | _MAY_START | _MAY_END * (ends and (self._alphabet is None or form in self._alphabet))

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
            require(step["type"] in _LOCAL_NORMALIZERS or step.get("prepend") == _MARKER, "a normaliser is unknown")
        elif step["pattern"] not in ({"String": " "}, {"Regex": " {2,}"}):
            pattern = step["pattern"].get("String", " ")
            require(pattern and not {" ", _MARKER} & set(pattern), "it replaces text around spaces")
            replaced.update(pattern)
    return replaced


def _splits_at(space: str, pre_tokenizers: list[dict[str, Any]]) -> bool:
    """True if the first step splits before a space, normalised to `space`; false if none splits and it is a marker."""
    steps = [step for step in pre_tokenizers if step["type"] != "Digits"]
    first: dict[str, Any] = steps[0] if steps else {"type": None}
    if first["type"] == "Metaspace" and first["replacement"] == _MARKER and space in (" ", _MARKER):
        require(first.get("split", True) or len(pre_tokenizers) == 1, "its pre-tokenizer is unknown")
        return bool(first.get("split", True))
    if space == _MARKER:
        require(
            all(step.get("pattern") == {"String": " "} and not step["invert"] for step in pre_tokenizers),
            "it splits elsewhere",
        )
        return False
    by_pattern = first["type"] == "Split" and first["pattern"].get("Regex") in EXACT_PATTERNS.values()
    isolates = by_pattern and (first["behavior"], first["invert"]) in (("Isolated", False), ("Removed", True))
    own_pattern = first["type"] == "ByteLevel" and first.get("use_regex", True)
    require(
        space == " " and (first["type"] in _SPLIT_AT_SPACES or own_pattern or isolates), "it may not split at spaces"
    )
    return True
