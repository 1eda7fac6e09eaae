"""Text to ids: gigatoken where it is exact, `tokenizers` for the rest."""

from __future__ import annotations

import threading
from collections import Counter
from functools import cached_property, lru_cache

import msgspec
import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from corpus_assets.core.arrays import Array, string_buffers, to_arrow
from corpus_assets.tokenizer.engines.encoded import Encoded
from corpus_assets.tokenizer.engines.fast import FastEngine
from corpus_assets.tokenizer.engines.plan import Plan, Unsupported
from corpus_assets.tokenizer.engines.reference import TooLong, load_reference, reference_ids
from corpus_assets.tokenizer.engines.support import plan_for
from corpus_assets.tokenizer.engines.words import WordEngine
from corpus_assets.tokenizer.format import TokenizerInfo


class AddedToken(msgspec.Struct):
    id: int
    content: str
    special: bool
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool


class _AddedTokens(msgspec.Struct):
    added_tokens: list[AddedToken] = []


class Encoder:
    """With `match_special`, a special token's spelling becomes that token; otherwise it stays text."""

    def __init__(self, tokenizer_json: bytes, *, match_special: bool = False, fast: bool = True) -> None:
        self.tokenizer_json = tokenizer_json
        self._match_special = match_special
        self._may_be_fast = fast
        self._local = threading.local()

    @cached_property
    def reference(self) -> Tokenizer:
        return load_reference(self.tokenizer_json, self._match_special)

    @cached_property
    def added_tokens(self) -> list[AddedToken]:
        return msgspec.json.decode(self.tokenizer_json, type=_AddedTokens).added_tokens

    @cached_property
    def special_tokens(self) -> list[AddedToken]:
        return [token for token in self.added_tokens if token.special]

    @cached_property
    def plan(self) -> Plan | None:
        """None where `tokenizers` does all the work."""
        try:
            return plan_for(self.tokenizer_json, match_special=self._match_special) if self._may_be_fast else None
        except Unsupported:
            return None

    @property
    def _fast(self) -> FastEngine | None:
        """One for each thread of a Dask worker, as encoding changes its word cache."""
        if not hasattr(self._local, "engine"):
            self._local.engine = self._new_fast()
        return self._local.engine

    def _new_fast(self) -> FastEngine | None:
        try:
            return FastEngine(self.plan) if self.plan else None
        except Unsupported:
            return None

    @cached_property
    def _by_words(self) -> WordEngine | None:
        try:
            return WordEngine(self.tokenizer_json, self.reference) if self._may_be_fast and not self._fast else None
        except Unsupported:
            return None

    def _by_reference(self, texts: pa.LargeStringArray) -> Encoded:
        return self._by_words.encode(texts) if self._by_words else reference_ids(self.reference, texts.to_pylist())

    def encode(self, texts: pa.LargeStringArray, work: Counter[str]) -> tuple[Encoded, Array]:
        """The ids, and a mask of the rows in which the tokenizer has silently dropped a byte that it has no id for."""
        sizes = np.diff(string_buffers(texts)[0])
        if self._fast is None or not sizes.any():
            encoded = Encoded(np.empty(0, np.uint32), np.zeros(len(texts) + 1, np.int64))
            redo, lossy = sizes > 0, np.zeros(len(texts), bool)
        else:
            encoded, redo, lossy = self._fast.encode(texts)
        if len(rows := np.flatnonzero(redo)):
            try:
                encoded = encoded.replacing(rows, self._by_reference(texts.take(to_arrow(rows))))
            except TooLong as error:
                raise TooLong(int(rows[error.row])) from None
        count_engines(work, gigatoken=int(sizes[~redo].sum()), tokenizers=int(sizes[redo].sum()))
        return encoded, lossy


def count_engines(work: Counter[str], *, gigatoken: int = 0, tokenizers: int = 0) -> None:
    work.update(bytes_tokenized=gigatoken + tokenizers, bytes_by_gigatoken=gigatoken, bytes_by_tokenizers=tokenizers)


def encoder_of(info: TokenizerInfo, *, match_special: bool = False, fast: bool = True) -> Encoder:
    """One for each process, as loading takes a tenth of a second and gigatoken gets faster with use."""
    return _loaded(info, match_special, fast)


@lru_cache(maxsize=4)
def _loaded(info: TokenizerInfo, match_special: bool, fast: bool) -> Encoder:
    return Encoder(info.path.read_bytes(), match_special=match_special, fast=fast)
