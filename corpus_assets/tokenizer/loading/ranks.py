"""What a tiktoken file leaves unsaid. It lists tokens and their ranks, with no split pattern and no special token."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from corpus_assets.tokenizer.engines.byte_level import EXACT_PATTERNS

_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


class Design(NamedTuple):
    name: str
    pattern: str
    special_tokens: tuple[str, ...]  # those that follow the ranks, up to the one that ends a document


# By the number of ranks, which tells the well-known files apart.
DESIGNS = {
    50_256: Design("GPT-2", _GPT2_PATTERN, ("<|endoftext|>",)),
    100_256: Design("cl100k", EXACT_PATTERNS["llama3"], ("<|reserved_0|>", "<|endoftext|>")),
    128_000: Design("Llama 3", EXACT_PATTERNS["llama3"], ("<|begin_of_text|>", "<|end_of_text|>")),
    151_643: Design("Qwen", EXACT_PATTERNS["qwen2"], ("<|endoftext|>",)),
    199_998: Design("o200k", EXACT_PATTERNS["o200k"], ("<|startoftext|>", "<|endoftext|>")),
}
ASSUMED = Design("cl100k", EXACT_PATTERNS["llama3"], ("<|endoftext|>",))  # transformers assumes this pattern too


def design_of(tokenizer_json: bytes) -> Design | None:
    """None unless this was converted from a tiktoken file that came with no special tokens."""
    config = msgspec.json.decode(tokenizer_json)
    if config["added_tokens"] or not config["model"].get("ignore_merges"):
        return None
    return DESIGNS.get(len(config["model"]["vocab"]), ASSUMED)


def with_pattern(tokenizer_json: bytes, pattern: str) -> bytes:
    config = msgspec.json.decode(tokenizer_json)
    config["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": pattern}
    return msgspec.json.encode(config)
