"""The signals of plain_rules.py, compiled by Numba and computed straight from Arrow's buffers.

Words, lines and paragraphs are compared by a 64-bit hash. The compiled code is cached beside this file.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit

from corpus_assets.core.arrays import Array, string_buffers, to_arrow
from corpus_assets.curation.filter.thresholds import SIGNALS
from corpus_assets.sources.text.unicode14 import is_later

compiled: Any = njit(cache=True, nogil=True)
inlined: Any = njit(inline="always")  # A call that is given an array costs more than these functions do.

UNSEEN, SPACE, MARK, DIGIT, LETTER = range(5)
NEWLINE, DOT, ELLIPSIS, EXCLAMATION, QUESTION, OPENING_BRACE, HASH_SIGN = map(ord, "\n.…!?{#")
LONGEST_WORD, FEWEST_WORDS, SHORT_LINE = 1000, 3, 30
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Where each group of signals starts in a row of results.
PARAGRAPHS, LINES, TOP, DUPLICATE, WORDS, HASHES, BULLETS, ALPHABETIC, LOREM, PUNCTUATED = map(
    SIGNALS.index,
    (
        *("duplicate_paragraphs", "duplicate_lines", "top_2gram_chars", "duplicate_5gram_chars", "words"),
        *("hashes_per_word", "bullet_lines", "alphabetic_words", "lorem_ipsum", "punctuated_lines"),
    ),
)


def _code_points(*texts: str) -> Array:
    """A row for each text, padded with zeros."""
    return np.array([[*map(ord, text), *[0] * (16 - len(text))] for text in texts], np.uint32)


STOP_WORDS = _code_points("the", "be", "to", "of", "and", "that", "have", "with")
PHRASES = _code_points(
    *("lorem ipsum", "javascript", "terms of use", "privacy policy", "cookie policy"),
    *("uses cookies", "use of cookies", "use cookies"),
)
HAS_LOREM, HAS_JAVASCRIPT = 1, 2  # bits, by position in PHRASES
JOINERS, APOSTROPHES, BULLET_MARKS, LINE_ENDS = _code_points(".,:/_@", "'’", "•-", ".!?。！？")
# For the low four bits of four letters in a row, which letter case leaves alone, a bit for each phrase that starts so.
PHRASE_STARTS = np.zeros(1 << 16, np.uint8)
np.bitwise_or.at(
    PHRASE_STARTS, (PHRASES[:, :4] & 15) @ [4096, 256, 16, 1], 1 << np.arange(len(PHRASES), dtype=np.uint8)
)
_classes = np.zeros(0x110000, np.uint8)  # Filled as characters are met: all of Unicode would take half a second.


def quality_signals(texts: pa.LargeStringArray) -> dict[str, pa.Array]:
    offsets, data = string_buffers(texts)
    points, kinds, bounds = _decode(offsets, np.array(data), _classes)
    if len(unseen := np.flatnonzero(kinds == UNSEEN)):
        for point in np.unique(points[unseen]).tolist():
            _classes[point] = _class_of(chr(point))
        kinds[unseen] = _classes[points[unseen]]
    results = np.zeros((len(SIGNALS), len(texts)))
    _measure_all(points, kinds, bounds, results)
    return dict(zip(SIGNALS, map(to_arrow, results), strict=True))


def _class_of(character: str) -> int:
    if is_later(character):
        return MARK
    return SPACE if character.isspace() else LETTER if character.isalpha() else DIGIT if character.isalnum() else MARK


@compiled
def _decode(offsets: Array, data: Array, classes: Array) -> tuple[Array, Array, Array]:
    """UTF-8 to code points, the class of each, and where each text starts among them."""
    points, bounds, count = np.empty(len(data), np.uint32), np.zeros(len(offsets), np.int64), 0
    kinds = np.empty(len(data), classes.dtype)
    for row in range(len(offsets) - 1):
        at, stop = offsets[row], offsets[row + 1]
        while at < stop:
            point = np.int64(data[at])
            at += 1
            if point >= 0xC0:
                following = 1 + (point >= 0xE0) + (point >= 0xF0)
                point &= 0x3F >> following
                for _ in range(following):
                    point = point << 6 | data[at] & 0x3F
                    at += 1
            points[count], kinds[count] = point, classes[point]
            count += 1
        bounds[row + 1] = count
    return points[:count], kinds[:count], bounds


@inlined
def _is_one_of(point: int, characters: Array) -> bool:
    for character in characters:
        if character == 0 or character == point:
            return character != 0
    return False


@compiled
def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


@inlined
def _mixed(state: np.uint64, value: int) -> np.uint64:
    state = (state + np.uint64(value) + np.uint64(1)) * MULTIPLIER
    return state ^ state >> np.uint64(29)


@inlined
def _hash(text: Array, start: int, stop: int) -> np.uint64:
    """Three code points fit in 64 bits, and are mixed in at once."""
    state, at = _mixed(np.uint64(0), stop - start), start
    while at + 3 <= stop:
        state = _mixed(state, np.int64(text[at]) << 42 | np.int64(text[at + 1]) << 21 | np.int64(text[at + 2]))
        at += 3
    return _mixed(state, np.int64(text[min(at, stop - 1)]) << 21 | np.int64(text[stop - 1])) if start < stop else state


@compiled
def _first_equal(keys: Array) -> Array:
    """For each key, the position of the first that equals it."""
    size = 16
    while size < 4 * len(keys):
        size *= 2
    table, firsts = np.full(size, -1, np.int32), np.empty(len(keys), np.int32)
    for position, key in enumerate(keys):
        slot = np.int64(key >> np.uint64(32)) & size - 1
        while table[slot] >= 0 and keys[table[slot]] != key:
            slot = slot + 1 & size - 1
        if table[slot] < 0:
            table[slot] = position
        firsts[position] = table[slot]
    return firsts


@compiled
def _repeats(text: Array, spans: Array) -> tuple[int, int]:
    """How many of these stretches equal an earlier one, and their characters."""
    hashes = np.empty(len(spans), np.uint64)
    for number in range(len(spans)):
        hashes[number] = _hash(text, spans[number, 0], spans[number, 1])
    firsts = _first_equal(hashes)
    later = firsts != np.arange(len(spans))
    return later.sum(), (spans[:, 1] - spans[:, 0])[later].sum()


@inlined
def _stripped(kinds: Array, start: int, stop: int) -> tuple[int, int]:
    while start < stop and kinds[start] == SPACE:
        start += 1
    while start < stop and kinds[stop - 1] == SPACE:
        stop -= 1
    return start, stop


@compiled
def _find_words(text: Array, kinds: Array, out: Array) -> tuple[Array, Array]:
    """Each word's hash, and its start and stop. It fills in the signals that count words."""
    size = len(text)
    hashes, spans = np.empty(size, np.uint64), np.empty((size, 2), np.int32)
    stop_words = np.array([_hash(word, 0, np.count_nonzero(word)) for word in STOP_WORDS], np.uint64)
    at = count = spelled = letters = alphabetic = stops = pounds = ellipses = 0
    while at < size:
        if kinds[at] == SPACE:
            at += 1
            continue
        start, between = at, 0 < at < size - 1 and kinds[at - 1] >= DIGIT and kinds[at + 1] >= DIGIT
        at += 1
        if kinds[start] >= DIGIT or (between and _is_one_of(text[start], APOSTROPHES)):
            has_letter = kinds[start] == LETTER
            while at < size and (
                kinds[at] >= DIGIT
                or (kinds[at] == MARK and at + 1 < size and kinds[at + 1] >= DIGIT and _is_one_of(text[at], JOINERS))
            ):
                has_letter |= kinds[at] == LETTER
                at += 1
            spelled, letters, alphabetic = spelled + 1, letters + at - start, alphabetic + has_letter
        else:
            while at < size and text[at] == text[start]:
                at += 1
            pounds += (at - start) * (text[start] == HASH_SIGN)
            ellipses += (at - start) // 3 if text[start] == DOT else (at - start) * (text[start] == ELLIPSIS)
        hashes[count], spans[count, 0], spans[count, 1] = _hash(text, start, at), start, at
        count += 1
    for stop_word in stop_words:
        for word in range(count):
            if hashes[word] == stop_word:
                stops += 1
                break
    out[WORDS], out[WORDS + 1] = spelled, _share(letters, spelled)
    out[HASHES], out[HASHES + 1] = _share(pounds, count), _share(ellipses, count)
    out[ALPHABETIC] = _share(alphabetic, count)
    out[ALPHABETIC + 1] = stops
    return hashes[:count], spans[:count]


@compiled
def _measure_ngrams(hashes: Array, spans: Array, size: int, out: Array) -> None:
    """An n-gram can repeat only where both of its (n-1)-grams do, so each round has few candidates left."""
    count = len(hashes)
    chars = np.zeros(count + 1, np.int64)
    for word in range(count):
        chars[word + 1] = chars[word] + spans[word, 1] - spans[word, 0]
    starts, keys = np.arange(count), hashes.copy()
    for n in range(2, min(count, 10) + 1):
        kept = 0
        for number in range(len(starts) - 1):  # Writing always, and counting or not, saves a branch.
            start, extendable = starts[number], starts[number + 1] == starts[number] + 1
            starts[kept], keys[kept] = start, _mixed(keys[number] * MULTIPLIER, hashes[min(start + n, count) - 1])
            kept += extendable
        if n > 4 and not kept:
            break
        starts, keys = starts[:kept], keys[:kept]
        firsts, counts = _first_equal(keys), np.zeros(kept, np.int32)
        for first in firsts:
            counts[first] += 1
        if n <= 4:
            top, times = (starts[counts.argmax()], counts.max()) if len(counts) and counts.max() > 1 else (0, 1)
            out[TOP + n - 2] = (chars[top + n] - chars[top] + n - 1) * times / size
        else:
            seen, total, next_start = np.zeros(len(starts), np.bool_), 0, 0
            for number, start in enumerate(starts):
                if start >= next_start:
                    if seen[firsts[number]]:
                        total, next_start = total + chars[start + n] - chars[start], start + n
                    seen[firsts[number]] = True
            out[DUPLICATE + n - 5] = total / size
        kept = 0
        for number in range(len(starts)):
            starts[kept], keys[kept] = starts[number], keys[number]
            kept += counts[firsts[number]] > 1
        starts, keys = starts[:kept], keys[:kept]


@inlined
def _lower(point: int) -> int:
    return np.int64(point) + 32 * (65 <= point <= 90)


@inlined
def _phrases_in(text: Array, start: int, stop: int) -> int:
    """A bit for each of PHRASES."""
    found = recent = 0
    for last in range(start, stop):
        recent = (recent << 4 | np.int64(text[last]) & 15) & 0xFFFF
        candidates = np.int64(PHRASE_STARTS[recent])
        if candidates and last - 3 >= start:
            for number in range(len(PHRASES)):
                length = 0
                while last - 3 + length < stop and 0 < PHRASES[number, length] == _lower(text[last - 3 + length]):
                    length += 1
                found |= (PHRASES[number, length] == 0) << number
    return found


@compiled
def _measure_lines(text: Array, kinds: Array, breaks: Array, word_starts: Array, out: Array) -> None:
    size = len(text)
    ends = breaks if size and text[-1] == NEWLINE else np.append(breaks, size)
    filled, content = np.empty((len(ends), 2), np.int64), np.empty((len(ends), 2), np.int64)
    filled_count = content_count = bullets = trailing = punctuated = short = content_words = word = 0
    for number, end in enumerate(ends):
        begin = ends[number - 1] + 1 if number else 0
        filled[filled_count, 0], filled[filled_count, 1] = begin, end
        filled_count += begin < end
        start, stop = _stripped(kinds, begin, end)
        if start == stop:
            continue
        bullets += _is_one_of(text[start], BULLET_MARKS)
        trailing += text[stop - 1] == ELLIPSIS or (
            stop - start >= 3 and text[stop - 1] == text[stop - 2] == text[stop - 3] == DOT
        )
        line, own = text[start:stop], kinds[start:stop]
        words, sentences, curly = 1, 0, line[0] == OPENING_BRACE
        for at in range(1, len(line)):  # It has no branch, so that it runs in vector registers.
            before = line[at - 1]
            words += (own[at - 1] == SPACE) & (own[at] != SPACE)
            sentences += (own[at] == SPACE) & ((before == DOT) | (before == EXCLAMATION) | (before == QUESTION))
            curly |= line[at] == OPENING_BRACE
        longest = run = 0
        for at in range(len(line) if len(line) > LONGEST_WORD else 0):
            run = (run + 1) * (own[at] != SPACE)
            longest = max(longest, run)
        if words < FEWEST_WORDS or longest > LONGEST_WORD:
            continue
        phrases = _phrases_in(text, start, stop)
        out[LOREM] += phrases & HAS_LOREM
        out[LOREM + 1] += curly and not phrases & HAS_JAVASCRIPT
        if phrases <= HAS_LOREM:
            out[LOREM + 2] += 1 + sentences
            punctuated += _is_one_of(text[stop - 1], LINE_ENDS)
            short += stop - start <= SHORT_LINE
            while word < len(word_starts) and word_starts[word] < stop:
                content_words += word_starts[word] >= start
                word += 1
            content[content_count, 0], content[content_count, 1] = start, stop
            content_count += 1
    repeats, chars = _repeats(text, filled[:filled_count])
    out[LINES], out[LINES + 1] = _share(repeats, filled_count), _share(chars, size)
    out[BULLETS], out[BULLETS + 1] = bullets / len(ends), trailing / len(ends)
    content = content[:content_count]
    out[PUNCTUATED], out[PUNCTUATED + 1] = _share(punctuated, content_count), _share(short, content_count)
    out[PUNCTUATED + 2] = _share(_repeats(text, content)[1], (content[:, 1] - content[:, 0]).sum())
    out[PUNCTUATED + 3] = _share(max(0, content_count - 1), content_words)


@compiled
def _measure_paragraphs(text: Array, kinds: Array, breaks: Array, out: Array) -> None:
    start, stop = _stripped(kinds, 0, len(text))
    edges = [start]
    # A run of two or more line breaks ends one paragraph, and starts the next.
    for at in breaks[np.searchsorted(breaks, start) : np.searchsorted(breaks, stop)]:
        follows, precedes = text[at - 1] == NEWLINE, text[at + 1] == NEWLINE
        if follows != precedes:
            edges.append(at + follows)
    edges.append(stop)
    repeats, chars = _repeats(text, np.array(edges).reshape(-1, 2))
    out[PARAGRAPHS], out[PARAGRAPHS + 1] = repeats / (len(edges) // 2), _share(chars, len(text))


@compiled
def _measure_all(points: Array, classes: Array, bounds: Array, results: Array) -> None:
    for row in range(len(bounds) - 1):
        text, out = points[bounds[row] : bounds[row + 1]], np.zeros(len(results))
        kinds = classes[bounds[row] : bounds[row + 1]]
        hashes, spans = _find_words(text, kinds, out)
        _measure_ngrams(hashes, spans, len(text), out)
        breaks = np.flatnonzero(text == NEWLINE)
        _measure_lines(text, kinds, breaks, spans[:, 0].copy(), out)
        _measure_paragraphs(text, kinds, breaks, out)
        results[:, row] = out
