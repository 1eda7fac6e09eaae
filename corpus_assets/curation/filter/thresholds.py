"""The published quality rules. Each bounds one signal, and is named `min_` or `max_` and then that signal's name."""

from __future__ import annotations

DISTRIBUTIONS = "distributions.json"  # where a filter records how its rows lie around these
_GOPHER_REPETITION = {
    "max_duplicate_paragraphs": 0.3,
    "max_duplicate_paragraph_chars": 0.2,
    "max_duplicate_lines": 0.3,
    "max_duplicate_line_chars": 0.2,
    **{f"max_top_{n}gram_chars": limit for n, limit in ((2, 0.2), (3, 0.18), (4, 0.16))},
    **{f"max_duplicate_{n}gram_chars": (20 - n) / 100 for n in range(5, 11)},
}
_GOPHER_QUALITY = {
    "min_words": 50,
    "max_words": 100_000,
    "min_mean_word_length": 3,
    "max_mean_word_length": 10,
    "max_hashes_per_word": 0.1,
    "max_ellipses_per_word": 0.1,
    "max_bullet_lines": 0.9,
    "max_ellipsis_lines": 0.3,
    "min_alphabetic_words": 0.8,
    "min_stop_words": 2,
}
_C4 = {"max_lorem_ipsum": 0, "max_curly_brackets": 0, "min_sentences": 5}
_FINEWEB = {
    "min_punctuated_lines": 0.12,
    "max_short_lines": 0.67,
    "max_repeated_line_chars": 0.01,
    "max_newlines_per_word": 0.3,
}
RULE_SETS: dict[str, dict[str, float]] = {
    "gopher": {**_GOPHER_REPETITION, **_GOPHER_QUALITY},
    "c4": {**_C4},
    "fineweb": {**_GOPHER_REPETITION, **_GOPHER_QUALITY, **_C4, **_FINEWEB},
}


def signal_of(rule: str) -> str:
    return rule.partition("_")[2]


SIGNALS = tuple(dict.fromkeys(map(signal_of, RULE_SETS["fineweb"])))
