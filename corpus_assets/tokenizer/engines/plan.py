"""What gigatoken is given so that it finds the reference's ids, and what every design needs for that."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from itertools import permutations
from typing import Any

import msgspec
from tokenizers.pre_tokenizers import ByteLevel


class Unsupported(Exception):
    """Why `tokenizers` has to do all the work."""


class DummyPrefix(Enum):
    """Where a SentencePiece design adds a space. Added tokens cut a text into sections."""

    NEVER = "never"
    FIRST = "first"  # before the text, unless that starts with a space or an added token
    ALWAYS = "always"  # before each section that does not start with a space
    EVEN_BEFORE_A_SPACE = "even before a space"  # before each section


@dataclass(frozen=True)
class Plan:
    """How to get the reference's ids out of gigatoken."""

    tokenizer_json: bytes  # gigatoken's own copy
    trial_json: bytes  # the copy's pipeline with a small vocabulary, on which characters are probed
    added_tokens: list[str]  # the ones that are matched in text
    nfc: bool = False  # the copy has no normaliser, so text is normalised beforehand
    digits_apart: bool = False  # the copy does not split digits, so text is cut beforehand
    first_placeholder: int | None = None  # ids from here on stand for bytes that the vocabulary lacks
    dummy_prefix: DummyPrefix | None = None  # None for byte-level BPE
    reference_only: str | None = None  # a pattern; the copy cannot encode a text that holds a match


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def steps_of(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if component is None:
        return []
    return list(component[key]) if component["type"] == "Sequence" else [component]


def copy_for_gigatoken(model: dict[str, Any], added_tokens: list[Any], **pipeline: dict[str, Any] | None) -> bytes:
    return msgspec.json.encode({"model": model | {"type": "BPE"}, "added_tokens": added_tokens, **pipeline})


def require_plain_matching(added: list[Any], matched: list[Any]) -> None:
    """gigatoken finds the `matched` tokens in a text where the reference does, which also looks for the others."""
    for token in matched:
        require(not token["single_word"], f"its token {token['content']!r} is matched as a single word")
    strips = any(token["lstrip"] or token["rstrip"] for token in matched)
    hold_spaces = any(token["content"] != token["content"].strip() for token in matched)
    require(not (strips and hold_spaces), "its added tokens both strip and hold spaces")
    # The reference matches these groups in separate passes, where one can hide another; gigatoken has one pass.
    wanted = {token["content"] for token in matched}
    groups = [
        {token["content"] for token in added} - wanted,
        {token["content"] for token in matched if token["normalized"]},
        {token["content"] for token in matched if not token["normalized"]},
    ]
    require(not any(_overlap(*pair) for pair in permutations(groups, 2)), "some of its added tokens overlap")


def _overlap(firsts: set[str], seconds: set[str]) -> bool:
    """Whether one of `seconds` can start inside one of `firsts`."""
    if not firsts or not seconds:
        return False
    openings = {token[:size] for token in seconds for size in range(1, len(token) + 1)}
    joined = "\0".join(firsts)
    ends_inside = any(token[start:] in openings for token in firsts for start in range(len(token)))
    return ends_inside or any(token in joined for token in seconds)


def vocab_with(added: list[Any], matched: list[Any], vocab: dict[str, int]) -> dict[str, int]:
    """The vocabulary with every added token's id in it, so that no id depends on how gigatoken counts."""
    vocab = dict(vocab)
    require(sorted(vocab.values()) == list(range(len(vocab))), "its ids have gaps")
    wanted = {token["content"] for token in matched}
    for token in added:
        content = token["content"]
        require(token["id"] == vocab.get(content, len(vocab)), "its added tokens' ids have gaps")
        if content not in vocab:
            require(len(content) > 1 or content not in ByteLevel.alphabet(), "an added token stands for a byte")
            vocab[content if content in wanted else f"ÿÿ{token['id']}"] = token["id"]  # ÿ is 0xFF, never in UTF-8
    return vocab
