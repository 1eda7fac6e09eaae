"""Unicode as Python 3.11 knows it, under any Python, so that a row's split and its words never depend on the version.

Unicode never changes how a character is normalised or case-folded once it is assigned. So it is enough to leave the
characters that were assigned after version 14 as they are. The file beside this one lists their ranges.
"""

from __future__ import annotations

import re
import unicodedata
from functools import cache
from pathlib import Path

IS_NATIVE = unicodedata.unidata_version == "14.0.0"


@cache
def _later_characters() -> re.Pattern[str]:
    ranges = Path(__file__).with_name("unassigned_in_unicode_14.txt").read_text().split()
    spelled = ("-".join(chr(int(end, 16)) for end in each.split("-")) for each in ranges)
    return re.compile(f"([{''.join(spelled)}]+)")


def is_later(character: str) -> bool:
    return not IS_NATIVE and _later_characters().match(character) is not None


def nfkc_casefold(text: str) -> str:
    parts = [text] if IS_NATIVE or text.isascii() else _later_characters().split(text)
    parts[::2] = [unicodedata.normalize("NFKC", part).casefold() for part in parts[::2]]
    return "".join(parts)
