"""Conversation rows to items, and flags that say what became of each."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, string_buffers
from corpus_assets.core.stage import Stats
from corpus_assets.core.tables import Frame, Table
from corpus_assets.sft.marks import Part
from corpus_assets.sft.masks import Masker
from corpus_assets.sft.tokens import ITEM, SegmentEncoder, have_targets
from corpus_assets.sources.conversations import BadRow
from corpus_assets.sources.row_set import RowSet
from corpus_assets.tokenizer.chat import ChatEncoder, chat_encoder_of
from corpus_assets.tokenizer.format import TokenizerInfo
from corpus_assets.tokenizer.records import BAD_ROW, LOST_BYTES, SPECIAL_TOKEN, EncodedRows

MASKING_VERSION = 1  # raise it when the same row would give other ids or another mask
MAX_BYTES = 4_000_000  # of one conversation; `tokenizers` needs about 130 for each
TOO_LONG, UNTERMINATED, NO_TARGET = 8, 16, 32  # flags, after those of records
_LOST_SHIFT = 6


def lost_flag(parts: Part) -> int:
    return int(parts) << _LOST_SHIFT


def template_losses(rows: RowSet, records: Table) -> Stats:
    """For each part that the template left out of some row: of how many, and the first."""
    flagged, losses = records.filter(lambda frame: frame["flags"] >> _LOST_SHIFT != 0).stored(), {}
    for name, part in Part.__members__.items():
        lacking = flagged.filter(partial(_has_flag, lost_flag(part)))
        if first := lacking.first():
            losses[name.lower()] = {"rows": lacking.count(), "first": rows.place(first)}
    return losses


def _has_flag(flag: int, records: Frame) -> Array:
    return records["flags"] & flag != 0


@dataclass(frozen=True)
class MaskEncoder:
    tokenizer: TokenizerInfo
    slowness: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return ITEM

    def key(self, *, conversation: bool) -> object:
        info = self.tokenizer
        return "masked", MASKING_VERSION, info.sha256, info.unknown_id, info.template_sha256

    def encode(
        self, texts: pa.LargeStringArray, work: Counter[str], *, conversation: bool, allow_special_tokens: bool
    ) -> EncodedRows:
        chat, masker, segment_encoder = tools_of(self.tokenizer, fast=True)
        rows, problems = [[""]] * len(texts), {}
        flags, guarded = np.zeros(len(texts), np.uint16), np.zeros(len(texts), bool)
        flags[np.diff(string_buffers(texts)[0]) > MAX_BYTES] = TOO_LONG
        too_long = set(np.flatnonzero(flags).tolist())
        for row, (messages, hides) in enumerate(chat.conversations(texts, allow_special_tokens)):
            if row in too_long:
                continue
            try:
                rows[row], lost, unterminated = masker.mask(messages)
            except BadRow as error:
                flags[row], problems[row] = BAD_ROW, str(error)
                continue
            if lost or unterminated or hides:
                flags[row], guarded[row] = lost_flag(lost) | UNTERMINATED * unterminated, hides
        tokens = segment_encoder.encode(rows, guarded, work, allow_special_tokens=allow_special_tokens)
        flags[tokens.lossy] |= LOST_BYTES
        flags[tokens.forged] |= SPECIAL_TOKEN
        offsets = tokens.items.offsets
        flags[~have_targets(tokens.items.ids, offsets)] |= NO_TARGET
        return EncodedRows(tokens.items.ids, offsets[:-1], np.diff(offsets), flags, problems)


class Tools(NamedTuple):
    chat: ChatEncoder
    masker: Masker
    encoder: SegmentEncoder


@lru_cache(maxsize=2)
def tools_of(tokenizer: TokenizerInfo, *, fast: bool) -> Tools:
    """One set for each process. Without `fast`, `tokenizers` alone encodes, and places tokens by its offsets."""
    chat = chat_encoder_of(tokenizer, fast=fast)
    return Tools(chat, Masker(chat.template), SegmentEncoder(chat, by_length=fast))
