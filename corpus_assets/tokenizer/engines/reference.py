"""Hugging Face `tokenizers`, which defines the right ids."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
from tokenizers import Tokenizer

from corpus_assets.core.arrays import offsets_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.tokenizer.engines.encoded import Encoded

# `tokenizers` needs about 130 bytes for each byte of input, so it is given this many characters at a time.
BATCH_CHARS = 500_000
MAX_UNCUT_CHARS = 16_000_000
_AFTER_A_WORD = re.compile(r"(?<=[^\W\d_])(?=[^\w'])")
_CONTEXT_CHARS = 256


class TooLong(CorpusError):
    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row


@lru_cache(maxsize=2)
def load_reference(tokenizer_json: bytes, match_special: bool) -> Tokenizer:
    """Shared between callers, so copy it before changing it."""
    tokenizer = Tokenizer.from_buffer(tokenizer_json)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = not match_special  # true means: as plain text
    return tokenizer


def reference_ids(tokenizer: Tokenizer, texts: Sequence[str]) -> Encoded:
    segments = [
        (text,) if len(text) < BATCH_CHARS else list(_segments(tokenizer, text, row)) for row, text in enumerate(texts)
    ]
    ids, lengths = array("I"), []
    batch: list[str] = []
    size = 0
    flat = [segment for text in segments for segment in text]
    for number, segment in enumerate(flat, 1):
        batch.append(segment)
        size += len(segment)
        if size >= BATCH_CHARS or number == len(flat):
            for encoding in tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                ids.fromlist(encoding.ids)
                lengths.append(len(encoding))
            batch, size = [], 0
    return Encoded(np.asarray(ids, np.uint32), offsets_of(lengths)[offsets_of([len(text) for text in segments])])


def _segments(tokenizer: Tokenizer, text: str, row: int) -> Iterator[str]:
    """A long text in parts whose ids, joined, are those of the whole."""
    start = 0
    for target in range(BATCH_CHARS, len(text) - BATCH_CHARS, BATCH_CHARS):
        candidates = islice(_AFTER_A_WORD.finditer(text, target, target + BATCH_CHARS // 2), 32)
        cut = next((match.start() for match in candidates if _is_seam(tokenizer, text, match.start())), None)
        if cut:
            yield text[start:cut]
            start = cut
        elif target - start >= MAX_UNCUT_CHARS:
            raise TooLong(row)
    yield text[start:]


def _is_seam(tokenizer: Tokenizer, text: str, cut: int) -> bool:
    """The tokenizer itself starts a new word here, and neither side's ids depend on the other side."""
    left, right = text[cut - _CONTEXT_CHARS : cut], text[cut : cut + _CONTEXT_CHARS]
    whole, before, after = (tokenizer.encode(part, add_special_tokens=False) for part in (left + right, left, right))
    size = len(before.ids)
    if not size or not after.ids or whole.ids != before.ids + after.ids:
        return False
    return bool(whole.word_ids[size - 1] != whole.word_ids[size])
