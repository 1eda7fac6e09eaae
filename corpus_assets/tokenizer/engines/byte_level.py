"""The designs of byte-level BPE that gigatoken encodes exactly."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

from tokenizers.pre_tokenizers import ByteLevel

from corpus_assets.tokenizer.engines.plan import Plan, copy_for_gigatoken, require, steps_of, vocab_with
from corpus_assets.tokenizer.engines.probe import TRIAL_TEXT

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


def byte_level_plan(config: dict[str, Any], added: list[Any], matched: list[Any]) -> Plan:
    model = config["model"]
    normalizers = [step["type"] for step in steps_of(config.get("normalizer"), "normalizers")]
    require(normalizers in ([], ["NFC"]), f"it normalises with {', '.join(normalizers)}")
    pre_tokenizer, digits_apart = _pre_tokenizer(steps_of(config.get("pre_tokenizer"), "pretokenizers"))
    contents = [token["content"] for token in matched]
    for content in contents:
        require(not normalizers or unicodedata.is_normalized("NFC", content), f"NFC changes its token {content!r}")
        cut_inside = re.search(r"[^!-~]{2}\d|[^\0-\x7f]\d", content) or any(c.isnumeric() for c in content if c > "~")
        require(not (digits_apart and cut_inside), f"splitting digits would cut its token {content!r}")
    if digits_apart:
        merged = "".join("".join(merge) for merge in model["merges"])
        require(not model.get("ignore_merges") and not re.search("[0-9]", merged), "it splits digits, yet merges them")
    vocab = vocab_with(added, matched, model["vocab"])
    size = len(vocab)
    vocab |= {byte: size + number for number, byte in enumerate(sorted(set(ByteLevel.alphabet()) - vocab.keys()))}
    return Plan(
        tokenizer_json=copy_for_gigatoken(model | {"vocab": vocab}, matched, pre_tokenizer=pre_tokenizer),
        trial_json=trial_tokenizer(pre_tokenizer),
        added_tokens=contents,
        nfc=bool(normalizers),
        digits_apart=digits_apart,
        first_placeholder=size if len(vocab) > size else None,
    )


def byte_characters() -> list[str]:
    """The character that stands for each byte in a byte-level vocabulary."""
    alphabet = ByteLevel.alphabet()
    substitutes = iter(sorted(character for character in alphabet if ord(character) > 255))
    return [chr(byte) if chr(byte) in alphabet else next(substitutes) for byte in range(256)]


def trial_tokenizer(pre_tokenizer: dict[str, Any]) -> bytes:
    """It merges a character with every neighbour in the trial text, so a word boundary always shows in the ids."""
    characters = byte_characters()
    neighbours = sorted({characters[byte] for byte in TRIAL_TEXT.format("").encode()})
    merges = [pair for high in characters[128:] for low in neighbours for pair in ((low, high), (high, low))]
    vocab = {token: number for number, token in enumerate([*characters, *map("".join, merges)])}
    return copy_for_gigatoken({"vocab": vocab, "merges": merges}, [], pre_tokenizer=pre_tokenizer)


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
