"""Which tokenizers gigatoken encodes exactly.

It loads many that it then gets silently wrong, so this is a list of what is known to be right.
"""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import msgspec
from tokenizers.pre_tokenizers import ByteLevel

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")
_MARKS = r" ?[^\s\p{L}\p{N}]+"
EXACT_PATTERNS = {
    "llama3": "|".join([_CONTRACTION, _LEAD + r"\p{L}+", r"\p{N}{1,3}", _MARKS + r"[\r\n]*", _SPACES]),
    "qwen2": "|".join([_CONTRACTION, _LEAD + r"\p{L}+", r"\p{N}", _MARKS + r"[\r\n]*", _SPACES]),
    "qwen3.5": "|".join([_CONTRACTION, _LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _SPACES]),
    "o200k": "|".join(
        [*(f"{word}{_CONTRACTION}?" for word in _CASED_WORDS), r"\p{N}{1,3}", _MARKS + r"[\r\n/]*", _SPACES]
    ),
    "nemotron": "|".join([*_CASED_WORDS, r"\p{N}", _MARKS + r"[\r\n/]*", _SPACES]),
}


class Unsupported(Exception):
    """Why `tokenizers` has to do all the work."""


@dataclass(frozen=True)
class Plan:
    """How to get the reference's ids out of gigatoken."""

    tokenizer_json: bytes  # gigatoken's own copy
    pre_tokenizer: dict[str, Any]  # of that copy
    nfc: bool  # the copy has no normaliser, so text is normalised beforehand
    digits_apart: bool  # the copy does not split digits, so text is cut beforehand
    added_tokens: list[str]  # the ones that are matched in text
    first_placeholder: int | None  # ids from here on stand for bytes that the vocabulary lacks


def plan_for(tokenizer_json: bytes, *, match_special: bool) -> Plan:
    config = msgspec.json.decode(tokenizer_json)
    model = config["model"]
    require(model.get("type", "BPE") == "BPE" and "merges" in model, "its model is not BPE")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"):
        require(not model.get(option), f"it uses {option}")
    normalizers = [step["type"] for step in steps_of(config.get("normalizer"), "normalizers")]
    require(normalizers in ([], ["NFC"]), f"it normalises with {', '.join(normalizers)}")
    pre_tokenizer, digits_apart = _pre_tokenizer(steps_of(config.get("pre_tokenizer"), "pretokenizers"))
    added = config.get("added_tokens") or []
    matched = [token for token in added if match_special or not token["special"]]
    _require_plain_matching(added, matched, nfc=bool(normalizers), digits_apart=digits_apart)
    if digits_apart:
        merged = "".join("".join(merge) for merge in model["merges"])
        require(not model.get("ignore_merges") and not re.search("[0-9]", merged), "it splits digits, yet merges them")
    vocab = _vocab_with(added, matched, model["vocab"])
    size = len(vocab)
    vocab |= {byte: size + number for number, byte in enumerate(sorted(set(ByteLevel.alphabet()) - vocab.keys()))}
    copy = config | {
        "model": model | {"type": "BPE", "vocab": vocab},
        "added_tokens": matched,
        "pre_tokenizer": pre_tokenizer,
        **dict.fromkeys(("normalizer", "post_processor", "truncation", "padding")),
    }
    contents = [token["content"] for token in matched]
    placeholder = size if len(vocab) > size else None
    return Plan(msgspec.json.encode(copy), pre_tokenizer, bool(normalizers), digits_apart, contents, placeholder)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def steps_of(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if component is None:
        return []
    return list(component[key]) if component["type"] == "Sequence" else [component]


def _pre_tokenizer(steps: list[dict[str, Any]]) -> tuple[dict[str, Any], bool]:
    require(steps and steps[-1]["type"] == "ByteLevel", "it is not byte-level")
    *first, last = steps
    own_pattern, prefix_space = last.get("use_regex", True), last.get("add_prefix_space", True)
    if not first and own_pattern:
        return last, False
    require(len(first) == 1 and not prefix_space, "its pre-tokenizer has steps that are not known to be exact")
    if first[0] == {"type": "Digits", "individual_digits": True} and own_pattern:
        return last, True
    split = first[0]
    require(split["type"] == "Split" and not own_pattern, "its pre-tokenizer has steps that are not known to be exact")
    require(split["pattern"].get("Regex") in EXACT_PATTERNS.values(), "its split pattern is not known to be exact")
    # These patterns match every character, so keeping only the matches is the same as isolating them.
    require((split["behavior"], split["invert"]) in (("Isolated", False), ("Removed", True)), "its split drops text")
    return {"type": "Sequence", "pretokenizers": [split | {"behavior": "Isolated", "invert": False}, last]}, False


def _require_plain_matching(added: list[Any], matched: list[Any], *, nfc: bool, digits_apart: bool) -> None:
    for token in matched:
        content = token["content"]
        require(not token["single_word"], f"its token {content!r} is matched as a single word")
        require(not nfc or unicodedata.is_normalized("NFC", content), f"NFC changes its token {content!r}")
        cut_inside = re.search(r"[^!-~]{2}\d|[^\0-\x7f]\d", content) or any(c.isnumeric() for c in content if c > "~")
        require(not (digits_apart and cut_inside), f"splitting digits would cut its token {content!r}")
        strips_beside_spaces = (token["lstrip"] or token["rstrip"]) and any(
            t["content"] != t["content"].strip() for t in matched
        )
        require(not strips_beside_spaces, "its added tokens both strip and hold spaces")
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


def _vocab_with(added: list[Any], matched: list[Any], vocab: dict[str, int]) -> dict[str, int]:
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
