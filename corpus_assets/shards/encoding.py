"""Rows to the ids of their records. The closing EOS is left out, and added when shards are assembled."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array
from corpus_assets.tokenizer.engines.encoded import Encoded
from corpus_assets.tokenizer.engines.encoder import encoder_of
from corpus_assets.tokenizer.format import TokenizerInfo
from corpus_assets.tokenizer.records import BAD_ROW, LOST_BYTES, SPECIAL_TOKEN, EncodedRows

ENCODING_VERSION = 1  # raise it when the same row would give other ids


@dataclass(frozen=True)
class RecordEncoder:
    tokenizer: TokenizerInfo
    slowness: int = 1
    bos_id: int | None = None  # to open each record with

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tokenizer.dtype

    def key(self, *, conversation: bool) -> object:
        info = self.tokenizer
        return (
            "records",
            ENCODING_VERSION,
            info.sha256,
            info.eos_id,
            info.unknown_id,
            self.bos_id,
            conversation and info.template_sha256,
        )

    def encode(
        self, texts: pa.LargeStringArray, work: Counter[str], *, conversation: bool, allow_special_tokens: bool
    ) -> EncodedRows:
        info = self.tokenizer
        flags = np.zeros(len(texts), np.uint16)
        problems: dict[int, str] = {}
        if conversation:
            from corpus_assets.tokenizer.chat import chat_encoder_of

            chat = chat_encoder_of(info)
            encoded, lossy, forged, problems = chat.encode(texts, work, allow_special_tokens=allow_special_tokens)
            flags[forged] |= SPECIAL_TOKEN
            flags[list(problems)] |= BAD_ROW
        else:
            encoder = encoder_of(info, match_special=allow_special_tokens)
            encoded, lossy = encoder.encode(texts, work)
            if not allow_special_tokens:
                control = {token.id for token in encoder.special_tokens} - {info.unknown_id} | {info.eos_id}
                flags[_rows_holding(encoded, sorted(control), info.vocab_size)] |= SPECIAL_TOKEN
        flags[lossy] |= LOST_BYTES
        if self.bos_id is not None:
            encoded = encoded.opened_with(self.bos_id)
        lengths = np.diff(encoded.offsets)
        if conversation or allow_special_tokens:
            ending = np.flatnonzero(lengths > (self.bos_id is not None))
            lengths[ending] -= encoded.ids[encoded.offsets[1:][ending] - 1] == info.eos_id
        return EncodedRows(encoded.ids.astype(self.dtype), encoded.offsets[:-1], lengths, flags, problems)


def _rows_holding(encoded: Encoded, control: list[int], vocab_size: int) -> Array:
    """Control ids sit at the ends of a vocabulary, so the least and the largest id nearly always settle it."""
    low, high = max(pairwise([-1, *control, vocab_size]), key=lambda gap: gap[1] - gap[0])
    ids = encoded.ids
    if not len(ids) or (low < ids.min() and ids.max() < high):
        return np.empty(0, np.int64)
    suspects = np.flatnonzero((ids.view(np.int32) <= low) | (ids >= high))
    return encoded.rows_at(suspects[np.isin(ids[suspects], control)])
