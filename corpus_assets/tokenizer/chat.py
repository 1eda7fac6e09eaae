"""Conversations to ids: the template's special tokens are tokens, and their spellings in users' text are text."""

from __future__ import annotations

import re
import uuid
from collections import Counter
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from tokenizers import AddedToken, Tokenizer

from corpus_assets.core.arrays import Array, slices, string_buffers, strings
from corpus_assets.sources.conversations import BadRow
from corpus_assets.tokenizer.encoded import Encoded
from corpus_assets.tokenizer.encoder import count_engines, encoder_of
from corpus_assets.tokenizer.format import TokenizerInfo, read_named_tokens, read_template
from corpus_assets.tokenizer.reference import load_reference, reference_ids
from corpus_assets.tokenizer.template import ChatTemplate


class ChatEncoder:
    def __init__(self, info: TokenizerInfo, *, fast: bool) -> None:
        self.info = info
        self.template = ChatTemplate(read_template(info.folder), read_named_tokens(info.folder))
        self.encoder = encoder_of(info, match_special=True, fast=fast)
        self._specials = self.encoder.special_tokens
        spellings = sorted((token.content for token in self._specials), key=len, reverse=True)
        self._spelled = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        self._spelled_in_json = re.compile(
            b"|".join(re.escape(msgspec.json.encode(s)[1:-1]) for s in spellings) or b"(?!)"
        )
        self._secret = f"z{uuid.uuid4().hex}z"  # in no text, and never in the result
        self._number = {token.content: number for number, token in enumerate(self._specials)}

    def encode(
        self, texts: pa.LargeStringArray, work: Counter[str], *, allow_special_tokens: bool
    ) -> tuple[Encoded, Array, Array, dict[int, str]]:
        """The ids, masks of the rows that lost a byte and that hold a forged control id, and the refused rows."""
        rendered, guarded, problems = [], {}, {}
        for row, text in enumerate(slices(*string_buffers(texts))):
            conversation = msgspec.json.decode(text)
            rendered.append("")
            try:
                if allow_special_tokens or not self._spelled_in_json.search(text):
                    rendered[row] = self.template.render(conversation)
                else:
                    guarded[row] = self.template.render(self._hide(conversation))
            except BadRow as error:
                problems[row] = str(error)
        encoded, lossy = self.encoder.encode(strings(rendered), work)
        forged = np.zeros(len(texts), bool)
        if guarded:
            rows = np.array(list(guarded))
            redone, forged[rows] = self._encode_guarded(list(guarded.values()), work)
            encoded = encoded.replacing(rows, redone)
        return encoded, lossy, forged, problems

    def _hide(self, value: Any) -> Any:
        """Put a stand-in for each special token's spelling, so that those left after rendering are the template's."""
        if isinstance(value, str):
            return self._spelled.sub(lambda match: f"{self._secret}t{self._number[match[0]]}z", value)
        if isinstance(value, dict):
            return {self._hide(key): self._hide(item) for key, item in value.items()}
        return [self._hide(item) for item in value] if isinstance(value, list) else value

    def _encode_guarded(self, rendered: list[str], work: Counter[str]) -> tuple[Encoded, Array]:
        """Give the template's special tokens aliases, restore the users' text, and match the aliases alone."""
        tokenizer, real_ids = self._aliased
        stand_in = re.compile(rf"{self._secret}t(\d+)z")
        aliased = [self._spelled.sub(lambda match: self._alias(self._number[match[0]]), text) for text in rendered]
        texts = [stand_in.sub(lambda match: self._specials[int(match[1])].content, text) for text in aliased]
        count_engines(work, tokenizers=sum(len(text.encode()) for text in texts))
        encoded = reference_ids(tokenizer, texts)
        forged = np.zeros(len(texts), bool)
        control = [token.id for token in self._specials if token.id != self.info.unknown_id]
        forged[encoded.rows_at(np.flatnonzero(np.isin(encoded.ids, control)))] = True
        return Encoded(real_ids[encoded.ids], encoded.offsets), forged

    def _alias(self, number: int) -> str:
        return f"{self._secret}a{number}z"

    @cached_property
    def _aliased(self) -> tuple[Tokenizer, Array]:
        tokenizer = load_reference.__wrapped__(self.encoder.tokenizer_json, False)
        tokenizer.add_tokens(
            [
                AddedToken(self._alias(number), lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized)
                for number, token in enumerate(self._specials)
            ]
        )
        real_ids = np.arange(self.info.vocab_size + len(self._specials), dtype=np.uint32)
        for number, token in enumerate(self._specials):
            real_ids[tokenizer.token_to_id(self._alias(number))] = token.id
        return tokenizer, real_ids


@lru_cache(maxsize=2)
def chat_encoder_of(info: TokenizerInfo, *, fast: bool = True) -> ChatEncoder:
    return ChatEncoder(info, fast=fast)
