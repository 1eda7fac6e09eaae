"""Texts that a tokenizer should give back unchanged."""

from __future__ import annotations

from collections.abc import Sequence

from tokenizers import Tokenizer

CASES = (
    "  two leading,  two inner and two trailing spaces  ",
    "tabs\tand\r\nline\n\n\nbreaks , spaced . punctuation",
    "déjà vu, e\u0301 decomposed, Straße, İstanbul, Ελλάδα, 東京, مرحبا",
    "🦊 👩\u200d🔬 🇳🇿",
    "def mean(xs):\n    return sum(xs) / len(xs)  # 1e-3\n",
    r"$\sum_{k=1}^{n} k = \frac{n(n+1)}{2}$",
    "<|im_start|>user\nWhy?<|im_end|>\n<think>Because.</think>",
)


def failed_round_trips(tokenizer: Tokenizer, cases: Sequence[str]) -> list[str]:
    ids = (tokenizer.encode(case, add_special_tokens=False).ids for case in cases)
    return [
        case for case, each in zip(cases, ids, strict=True) if tokenizer.decode(each, skip_special_tokens=False) != case
    ]
