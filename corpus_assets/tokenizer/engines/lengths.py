"""How many bytes of a text each of its tokens stands for, which places tokens without the offsets of `tokenizers`."""

from __future__ import annotations

import unicodedata
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, offsets_of, owners, string_buffers, to_arrow, to_numpy, union_of
from corpus_assets.tokenizer.engines.encoded import Encoded
from corpus_assets.tokenizer.engines.encoder import Encoder
from corpus_assets.tokenizer.engines.plan import DummyPrefix, steps_of
from corpus_assets.tokenizer.engines.sentencepiece import BYTE_TOKENS, MARKER


class Lengths(NamedTuple):
    """They are right for a text that is not `doubtful`, if they add up to its length."""

    of_tokens: Array
    doubtful: Array


class ByteLevelLengths:
    def __init__(self, encoder: Encoder, model: _Model, vocab_size: int, *, nfc: bool) -> None:
        self._nfc = nfc
        self._sizes = np.zeros(vocab_size, np.int32)
        self._sizes[list(model.vocab.values())] = list(map(len, model.vocab))  # Each byte is spelled as one character.
        for token in encoder.added_tokens:
            self._sizes[token.id] = len(token.content.encode())
        if model.unk_token in model.vocab:
            self._sizes[model.vocab[model.unk_token]] = 0

    def measure(self, texts: pa.LargeStringArray, encoded: Encoded) -> Lengths:
        changed = np.zeros(len(texts), bool)
        if self._nfc:
            rows = np.flatnonzero(~to_numpy(pc.string_is_ascii(texts)))
            changed[rows] = [not unicodedata.is_normalized("NFC", t) for t in texts.take(to_arrow(rows)).to_pylist()]
        return Lengths(self._sizes.take(encoded.ids), changed)


class SentencePieceLengths:
    def __init__(self, encoder: Encoder, model: _Model, vocab_size: int, prefix: DummyPrefix) -> None:
        self._prefix = prefix
        self._sizes = np.zeros(vocab_size, np.int32)
        self._added, self._ambiguous = np.zeros((2, vocab_size), bool)
        self._sizes[list(model.vocab.values())] = [len(token.replace(MARKER, " ").encode()) for token in model.vocab]
        self._sizes[[model.vocab[token] for token in BYTE_TOKENS if token in model.vocab]] = 1
        for token in encoder.added_tokens:
            # One with a marker, as Gemma has, is merged from spaces in any text that is not doubtful.
            if MARKER not in token.content:
                self._sizes[token.id], self._added[token.id] = len(token.content.encode()), True
            # The id does not show how many spaces it has stripped, nor whether it stands for a byte or for its name.
            self._ambiguous[token.id] = token.lstrip or token.rstrip or token.content in BYTE_TOKENS

    def measure(self, texts: pa.LargeStringArray, encoded: Encoded) -> Lengths:
        # The ids do not show whether the text had a space or the marker itself, which is three bytes long.
        doubtful = to_numpy(pc.match_substring(texts, MARKER)).copy()
        if self._ambiguous.any():
            doubtful[encoded.rows_at(np.flatnonzero(self._ambiguous.take(encoded.ids)))] = True
        sizes = self._sizes.take(encoded.ids)
        if self._prefix is not DummyPrefix.NEVER:
            sizes[self._prefixed(texts, encoded, sizes, doubtful)] -= 1
        return Lengths(sizes, doubtful)

    def _prefixed(self, texts: pa.LargeStringArray, encoded: Encoded, sizes: Array, doubtful: Array) -> list[int]:
        """The positions of the tokens that start with a space which the text does not have."""
        openings = encoded.offsets
        if self._prefix is not DummyPrefix.FIRST:
            openings = union_of(openings, np.flatnonzero(self._added.take(encoded.ids)) + 1)
        openings = openings[openings < len(encoded.ids)]
        rows = owners(encoded.offsets, openings)
        wanted = ~self._added[encoded.ids[openings]] & ~doubtful[rows]
        openings, rows = openings[wanted], rows[wanted]
        if self._prefix is DummyPrefix.EVEN_BEFORE_A_SPACE:
            return openings.tolist()
        (offsets, data), edges = string_buffers(texts), offsets_of(sizes)
        places = offsets[rows] + edges[openings] - edges[encoded.offsets[rows]]
        # Each added space moves the later sections of its text by a byte, so they are looked at in order.
        prefixed, added_spaces, text = [], [0] * len(texts), data.data
        for opening, row, place in zip(openings.tolist(), rows.tolist(), places.tolist(), strict=True):
            if text[place - added_spaces[row]] != ord(" "):
                prefixed.append(opening)
                added_spaces[row] += 1
        return prefixed


def token_lengths(encoder: Encoder, vocab_size: int) -> ByteLevelLengths | SentencePieceLengths | None:
    """None for a tokenizer whose ids may stand for other text than they spell. `encoder` must match special tokens."""
    config = msgspec.json.decode(encoder.tokenizer_json, type=_Config)
    model = config.model
    if encoder.plan and encoder.plan.dummy_prefix:
        return SentencePieceLengths(encoder, model, vocab_size, encoder.plan.dummy_prefix)
    normalizers = [step["type"] for step in steps_of(config.normalizer, "normalizers")]
    steps = steps_of(config.pre_tokenizer, "pretokenizers")
    kinds = [step["type"] for step in steps]
    if (
        normalizers not in ([], ["NFC"])
        or kinds.count("ByteLevel") != 1
        or not set(kinds) <= {"ByteLevel", "Split", "Digits"}
        or steps[kinds.index("ByteLevel")].get("add_prefix_space", True)
        or not isinstance(model.vocab, dict)
        or model.continuing_subword_prefix
        or model.end_of_word_suffix
        or model.byte_fallback
    ):
        return None
    return ByteLevelLengths(encoder, model, vocab_size, nfc=bool(normalizers))


class _Model(msgspec.Struct):
    vocab: Any = None
    unk_token: str | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    byte_fallback: bool = False


class _Config(msgspec.Struct):
    model: _Model
    normalizer: dict[str, Any] | None = None
    pre_tokenizer: dict[str, Any] | None = None
