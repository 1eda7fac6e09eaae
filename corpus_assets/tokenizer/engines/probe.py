"""Finds the characters that gigatoken and the reference treat differently, as their Unicode tables differ in age.

Each character is tried in both engines the first time that it is seen. The trial uses a vocabulary
of its own, in which any difference shows in the ids, whatever the real vocabulary holds.
"""

from __future__ import annotations

import sys
import unicodedata

import numpy as np
from gigatoken.gigatoken_rs import load_hf_json
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from corpus_assets.core.arrays import Array, compress

KNOWN, DIFFERS, NUMERIC = 1, 2, 4
TRIAL_TEXT = "aa{0}AA{0}AA{0}aa{0}11{0}!!{0}  {0}'s'{0}aa"
_BATCH = 20_000


def non_ascii(data: Array) -> Array:
    """The code points above 127 in UTF-8 text, in order."""
    return np.frombuffer(str(compress(data, data > 127).data, "utf-8").encode("utf-32-le"), "<u4")


class Probe:
    def __init__(self, trial_json: bytes, *, nfc: bool = False, digits_apart: bool = False) -> None:
        self._nfc, self._digits_apart = nfc, digits_apart
        self._flags = np.zeros(sys.maxunicode + 1, np.uint8)
        self._reference, self._fast = Tokenizer.from_buffer(trial_json), load_hf_json(trial_json)

    def flags(self, code_points: Array) -> Array:
        flags: Array = self._flags[code_points]
        if flags.all():
            return flags
        unseen = np.unique(code_points[flags == 0])
        for start in range(0, len(unseen), _BATCH):
            batch = unseen[start : start + _BATCH]
            self._flags[batch] = self._try([chr(code) for code in batch.tolist()])
        return self.flags(code_points)

    def _try(self, characters: list[str]) -> list[int]:
        trials = [TRIAL_TEXT.format(character) for character in characters]
        expected = self._reference.encode_batch_fast(trials, add_special_tokens=False)
        found = [self._fast.encode(trial).tolist() for trial in trials]  # A batch would get a word cache of its own.
        digits = pre_tokenizers.Digits(individual_digits=True)
        flags = []
        for character, encoding, ids in zip(characters, expected, found, strict=True):
            numeric = self._digits_apart and len(digits.pre_tokenize_str(character * 2)) == 2
            differs = (encoding.ids != ids and not numeric) or (self._nfc and not _normalises_alike(character))
            flags.append(KNOWN | DIFFERS * differs | NUMERIC * numeric)
        return flags


def _normalises_alike(character: str) -> bool:
    """Python and the reference agree on how this character decomposes, sorts among marks and composes."""
    trial = f"a{character}\u0334 a\u0345{character} {unicodedata.normalize('NFD', character)}"
    return unicodedata.category(character) != "Cn" and bool(
        normalizers.NFD().normalize_str(trial) == unicodedata.normalize("NFD", trial)
        and normalizers.NFC().normalize_str(trial) == unicodedata.normalize("NFC", trial)
    )
