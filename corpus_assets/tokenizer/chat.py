"""Conversations to ids: the template's special tokens are tokens, and their spellings in users' text are text.

A conversation that spells one is "guarded": stand-ins hide the spellings while it is rendered, the special
tokens that are then left get aliases, the spellings come back, and the tokenizer matches the aliases alone.
"""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import AddedToken, Tokenizer

from corpus_assets.core.arrays import Array, owners, slices, string_buffers, strings, to_numpy
from corpus_assets.sources.conversations import END_THINK, THINK, BadRow, Conversation, Message
from corpus_assets.tokenizer.engines.encoded import Encoded
from corpus_assets.tokenizer.engines.encoder import count_engines, encoder_of
from corpus_assets.tokenizer.engines.plan import steps_of
from corpus_assets.tokenizer.engines.reference import TooLong, load_reference, reference_ids
from corpus_assets.tokenizer.engines.sentencepiece import MARKER
from corpus_assets.tokenizer.format import TokenizerInfo, read_named_tokens, read_template
from corpus_assets.tokenizer.template import ChatTemplate

_REASONING_BLOCK = re.compile(rf"(\s*{THINK})(.*?)({END_THINK})(.*)", re.DOTALL)


class StandIns:
    """Numbered strings that no text holds. They are digits, which no filter of a template changes."""

    WIDTH = 28

    def __init__(self) -> None:
        # The one 9 keeps a match from starting in digits that come before it.
        self._secret = "9" + "".join(random.SystemRandom().choices("012345678", k=19))
        self.pattern = re.compile(rf"{self._secret}(\d{{8}})")

    def __getitem__(self, number: int) -> str:
        return f"{self._secret}{number:08}"


class _Normalizer(msgspec.Struct):
    normalizer: dict[str, Any] | None = None


class ChatEncoder:
    def __init__(self, info: TokenizerInfo, *, fast: bool) -> None:
        self.info = info
        self.template = ChatTemplate(read_template(info.folder), read_named_tokens(info.folder))
        self.encoder = encoder_of(info, match_special=True, fast=fast)
        self._specials = self.encoder.special_tokens
        self._number = {token.content: number for number, token in enumerate(self._specials)}
        self._control = [token.id for token in self._specials if token.id != info.unknown_id]
        self._spelled = re.compile(_any_of(list(self._number)))
        self._spelled_in_json = _any_of([msgspec.json.encode(content).decode()[1:-1] for content in self._number])
        self._hidden, self._aliases = StandIns(), StandIns()

    def encode(
        self, texts: pa.LargeStringArray, work: Counter[str], *, allow_special_tokens: bool
    ) -> tuple[Encoded, Array, Array, dict[int, str]]:
        """The ids, masks of the rows that lost a byte and that hold a forged control id, and the refused rows."""
        rendered, guarded, problems = [""] * len(texts), [], {}
        for row, (conversation, hides) in enumerate(self.conversations(texts, allow_special_tokens)):
            try:
                rendered[row] = self.template.render(conversation)
                guarded += [row] * hides
            except BadRow as error:
                problems[row] = str(error)
        column = strings(rendered)
        encoded, lossy = self.encoder.encode(column, work)
        forged = np.zeros(len(texts), bool) if allow_special_tokens else self.forged_rows(column, encoded)
        if guarded:
            aliased = [self.aliased(rendered[row]) for row in guarded]
            count_engines(work, tokenizers=sum(len(text.encode()) for text in aliased))
            try:
                redone, forged[guarded] = self.unaliased(aliased, reference_ids(self.alias_tokenizer, aliased))
            except TooLong as error:
                raise TooLong(guarded[error.row]) from None
            encoded = encoded.replacing(np.array(guarded), redone)
        return encoded, lossy, forged, problems

    def conversations(
        self, texts: pa.LargeStringArray, allow_special_tokens: bool
    ) -> Iterator[tuple[Conversation, bool]]:
        """Each row as it is to be rendered, and whether it is guarded."""
        suspects = to_numpy(pc.match_substring_regex(texts, self._spelled_in_json)) & (not allow_special_tokens)
        for text, suspect in zip(slices(*string_buffers(texts)), suspects.tolist(), strict=True):
            conversation = msgspec.json.decode(text)
            if suspect:
                hidden = {"messages": [self._hide_in_message(message) for message in conversation["messages"]]}
                hidden |= {"tools": self._hide(conversation["tools"])} if "tools" in conversation else {}
                yield hidden, hidden != conversation
            else:
                yield conversation, False

    def aliased(self, rendered: str) -> str:
        """A guarded conversation's text, or a part of it, for `alias_tokenizer`."""
        text = self._spelled.sub(lambda match: self._aliases[self._number[match[0]]], rendered)
        return self._hidden.pattern.sub(lambda match: self._specials[int(match[1])].content, text)

    @cached_property
    def alias_tokenizer(self) -> Tokenizer:
        tokenizer = load_reference.__wrapped__(self.encoder.tokenizer_json, False)
        tokenizer.post_processor = None  # A post-processor would trim the offsets.
        tokenizer.add_tokens(
            [
                AddedToken(self._aliases[number], lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized)
                for number, token in enumerate(self._specials)
            ]
        )
        return tokenizer

    def unaliased(self, texts: list[str], encoded: Encoded) -> tuple[Encoded, Array]:
        """The real ids, and a mask of the rows whose control ids are not just those that the template printed."""
        ids = self._real_ids[encoded.ids]
        matched = _counts(encoded, ids != encoded.ids)
        forged = matched != [len(self._aliases.pattern.findall(text)) for text in texts]
        return Encoded(ids, encoded.offsets), forged | (_counts(encoded, np.isin(encoded.ids, self._control)) > 0)

    def forged_rows(self, texts: pa.LargeStringArray, encoded: Encoded) -> Array:
        """A mask of the rows in which the tokenizer has made a control id out of text that does not spell it."""
        if not self.can_forge:
            return np.zeros(len(texts), bool)
        spelled = to_numpy(pc.count_substring_regex(texts, self._spelled.pattern))
        return _counts(encoded, np.isin(encoded.ids, self._control)) > spelled

    @cached_property
    def can_forge(self) -> bool:
        """A normaliser such as NFKC can spell a special token, and so can the marker that stands for a space."""
        if any(MARKER in token.content for token in self._specials):
            return True
        config = msgspec.json.decode(self.encoder.tokenizer_json, type=_Normalizer).normalizer
        return [step["type"] for step in steps_of(config, "normalizers")] not in ([], ["NFC"])

    @cached_property
    def _real_ids(self) -> Array:
        added = {token.content: id for id, token in self.alias_tokenizer.get_added_tokens_decoder().items()}
        aliases = [added[self._aliases[number]] for number in range(len(self._specials))]
        ids = np.arange(max(self.info.vocab_size, *aliases) + 1, dtype=np.uint32)
        ids[aliases] = [token.id for token in self._specials]
        return ids

    def _hide_in_message(self, message: Message) -> Message:
        hidden = {key: value if key == "role" else self._hide(value) for key, value in message.items()}
        # The tags of a reasoning block that opens a reply are its structure, also where they are special tokens.
        if message["role"] == "assistant" and (block := _REASONING_BLOCK.fullmatch(message["content"])):
            hidden["content"] = block[1] + self._hide(block[2]) + block[3] + self._hide(block[4])
        return hidden

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._spelled.sub(lambda match: self._hidden[self._number[match[0]]], value)
        if isinstance(value, dict):
            return {self._hide(key): self._hide(item) for key, item in value.items()}
        return [self._hide(item) for item in value] if isinstance(value, list) else value


def _any_of(spellings: list[str]) -> str:
    """A pattern for both Python and RE2, longest first. Every tokenizer has at least its EOS."""
    return "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))


def _counts(encoded: Encoded, wanted: Array) -> Array:
    return np.bincount(owners(encoded.offsets, np.flatnonzero(wanted)), minlength=len(encoded))


@lru_cache(maxsize=2)
def chat_encoder_of(info: TokenizerInfo, *, fast: bool = True) -> ChatEncoder:
    return ChatEncoder(info, fast=fast)
