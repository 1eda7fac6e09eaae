"""What each quality signal is, in plain Python. A check compares the tuned code with this on a sample."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Sequence

from corpus_assets.sources.text.unicode14 import is_later

STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
BOILERPLATE = (
    *("javascript", "terms of use", "privacy policy", "cookie policy"),
    *("uses cookies", "use of cookies", "use cookies"),
)
LONGEST_WORD, FEWEST_WORDS, SHORT_LINE = 1000, 3, 30
# Letters and digits, joined by the marks inside numbers and addresses, or after an apostrophe; or one mark, repeated.
_WORD = re.compile(r"(?:(?<=[^\W_])['’])?[^\W_]+(?:[.,:/_@][^\W_]+)*|(\S)\1*")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def words_of(text: str) -> list[str]:
    """Punctuation is a word of its own, as in the tokenizer with which the published thresholds were set."""
    return [match[0] for match in _WORD.finditer(text)]


def is_content_line(line: str) -> bool:
    """What C4 keeps of a page, but for its rule on terminal punctuation, which FineWeb left out."""
    return _has_fit_words(line) and not any(phrase in line.translate(_ASCII_LOWER) for phrase in BOILERPLATE)


def _has_fit_words(line: str) -> bool:
    words = line.split()
    return len(words) >= FEWEST_WORDS and max(map(len, words)) <= LONGEST_WORD


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _repeats(items: Sequence[str]) -> tuple[int, int]:
    """How many items equal an earlier one, and their characters."""
    counts = Counter(items)
    return len(items) - len(counts), sum(len(item) * (count - 1) for item, count in counts.items())


def _top_ngram_chars(words: list[str], n: int) -> int:
    counts = Counter(" ".join(words[start : start + n]) for start in range(len(words) - n + 1))
    return sum(len(ngram) * count for ngram, count in counts.most_common(1))


def _duplicate_ngram_chars(words: list[str], n: int) -> int:
    """A repeat is counted and then skipped, so that no word counts twice."""
    seen, total, start = set(), 0, 0
    while start + n <= len(words):
        ngram = tuple(words[start : start + n])
        total += sum(map(len, ngram)) if ngram in seen else 0
        start += n if ngram in seen else 1
        seen.add(ngram)
    return total


def signals_of(text: str) -> dict[str, float]:
    # A character from after Unicode 14 is no letter, whichever Python this is.
    spare = {character: chr(0x10FFFD - n) for n, character in enumerate(sorted(filter(is_later, set(text))))}
    text = text.translate(str.maketrans(spare)) if spare else text
    words, lines = words_of(text), [line.strip() for line in text.removesuffix("\n").split("\n")]
    spelled = [word for word in words if any(map(str.isalnum, word))]
    paragraphs, filled = re.split(r"\n{2,}", text.strip()), [line for line in text.split("\n") if line]
    fit, content = list(filter(_has_fit_words, lines)), list(filter(is_content_line, lines))
    return {
        "duplicate_paragraphs": _share(_repeats(paragraphs)[0], len(paragraphs)),
        "duplicate_paragraph_chars": _share(_repeats(paragraphs)[1], len(text)),
        "duplicate_lines": _share(_repeats(filled)[0], len(filled)),
        "duplicate_line_chars": _share(_repeats(filled)[1], len(text)),
        **{f"top_{n}gram_chars": _share(_top_ngram_chars(words, n), len(text)) for n in (2, 3, 4)},
        **{f"duplicate_{n}gram_chars": _share(_duplicate_ngram_chars(words, n), len(text)) for n in range(5, 11)},
        "words": len(spelled),
        "mean_word_length": _share(sum(map(len, spelled)), len(spelled)),
        "hashes_per_word": _share(text.count("#"), len(words)),
        "ellipses_per_word": _share(text.count("...") + text.count("…"), len(words)),
        "bullet_lines": _share(sum(line.startswith(("•", "-")) for line in lines), len(lines)),
        "ellipsis_lines": _share(sum(line.endswith(("...", "…")) for line in lines), len(lines)),
        "alphabetic_words": _share(sum(any(map(str.isalpha, word)) for word in words), len(words)),
        "stop_words": len(set(words).intersection(STOP_WORDS)),
        "lorem_ipsum": sum("lorem ipsum" in line.translate(_ASCII_LOWER) for line in fit),
        "curly_brackets": sum("{" in line and "javascript" not in line.translate(_ASCII_LOWER) for line in fit),
        "sentences": sum(1 + len(re.findall(r"[.!?]\s", line)) for line in content),
        # FineWeb ran its own rules on the lines that C4's had left.
        "punctuated_lines": _share(sum(line[-1] in ".!?。！？" for line in content), len(content)),
        "short_lines": _share(sum(len(line) <= SHORT_LINE for line in content), len(content)),
        "repeated_line_chars": _share(_repeats(content)[1], sum(map(len, content))),
        "newlines_per_word": _share(max(0, len(content) - 1), sum(len(words_of(line)) for line in content)),
    }
