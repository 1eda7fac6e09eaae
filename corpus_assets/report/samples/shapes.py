"""What is remembered of an asset's rows."""

from __future__ import annotations

import msgspec

Spans = list[tuple[str, bool]]  # stretches of text, and whether each is marked
KEPT, REWRITTEN, DROPPED = "kept", "rewritten", "dropped"


class Excerpt(msgspec.Struct):
    place: str
    spans: Spans = []
    note: str = ""  # why it has no text


class Example(msgspec.Struct):
    row: Excerpt
    other: Excerpt | None = None  # what a dropped row matched, or what a rewritten one became
    evidence: str = ""


class Group(msgspec.Struct):
    fate: str  # KEPT, REWRITTEN or DROPPED
    reason: str
    examples: list[Example]  # one of each source before a second of any


class Samples(msgspec.Struct):
    groups: list[Group] = []
    is_final: bool = False  # false if a file could not be read, which the next report tries again


class TokenRate(msgspec.Struct):
    """What one tokenizer makes of a sample of one source."""

    sample: str  # names the source's version and the sample's size
    bytes: int
    tokens: int
    unknown: int
