"""What each character is to a word."""

from __future__ import annotations

import unicodedata
from functools import cache

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.sources.text.unicode14 import is_later

# A character that stands alone is a word by itself, and its class is its weight in quarters of a word.
SEPARATOR, QUARTER, HALF, WHOLE, LETTER = 0, 1, 2, 4, 5
_UNKNOWN = 255
_UNSPACED = {
    **dict.fromkeys(("CJK", "IDEOGRAPHIC", "YI"), WHOLE),
    **dict.fromkeys(("HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "BOPOMOFO"), HALF),
    **dict.fromkeys(("THAI", "LAO", "KHMER", "MYANMAR", "TAI", "JAVANESE", "BALINESE"), QUARTER),
}


@cache
def class_of(character: str, symbols: bool) -> int:
    """With `symbols`, signs such as + and emoji stand alone. Otherwise they separate words, as punctuation does."""
    if is_later(character):
        return LETTER
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category[0] == "S" or character in "*/%#":
        return WHOLE if symbols and character != "`" else SEPARATOR
    if category[0] in "PZ" or category in ("Cc", "Cf") or name.startswith("VARIATION SELECTOR"):
        return SEPARATOR
    return LETTER if category == "Nd" else _UNSPACED.get(name.partition(" ")[0], LETTER)


def classes_of(code_points: Array, symbols: bool) -> Array:
    known = _table(symbols)
    classes = known.take(code_points)
    if classes.max(initial=0) == _UNKNOWN:  # The table is filled as needed, as all of Unicode would take a second.
        new = np.unique(code_points[classes == _UNKNOWN])
        known[new] = [class_of(chr(point), symbols) for point in new.tolist()]
        classes = known.take(code_points)
    return classes


@cache
def _table(_symbols: bool) -> Array:
    return np.full(0x110000, _UNKNOWN, np.uint8)
