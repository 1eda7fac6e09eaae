"""`tokenizers`, given each distinct word once: several times faster on text with spaces, and the same ids."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from corpus_assets.core.arrays import owners, string_buffers, strings, strings_from, to_numpy, union_of
from corpus_assets.tokenizer.engines.encoded import Encoded
from corpus_assets.tokenizer.engines.reference import TooLong, reference_ids
from corpus_assets.tokenizer.engines.seams import Seams

MOST_WORDS, LONGEST_WORD = 500_000, 64  # that are remembered: about 100 MB
# A space or a line break that starts a text follows no word. It is given one of these bytes, which UTF-8 never holds.
_OPENING, _PLAIN = bytes.maketrans(b" \n", b"\xfe\xff"), bytes.maketrans(b"\xfe\xff", b" \n")


class WordEngine:
    def __init__(self, tokenizer_json: bytes, reference: Tokenizer) -> None:
        self._reference = reference
        self._seams = Seams(tokenizer_json, reference)
        self._anchor_ids = len(reference.encode(self._seams.anchor, add_special_tokens=False))
        self._known: dict[bytes, bytes] = {}  # a word's ids

    def encode(self, texts: pa.LargeStringArray) -> Encoded:
        offsets, data = string_buffers(texts)
        cuts = union_of(offsets, self._seams.within(data))
        starts, data = offsets[offsets < len(data)], data.copy()
        data[starts] = np.frombuffer(data[starts].tobytes().translate(_OPENING), np.uint8)
        coded = strings_from(cuts, data).view(pa.large_binary()).dictionary_encode()
        try:
            distinct = self._ids_of(coded.dictionary.to_pylist())
        except TooLong as error:
            raise TooLong(int(owners(offsets, cuts[np.argmax(to_numpy(coded.indices) == error.row)]))) from None
        bounds, ids = string_buffers(strings(distinct).take(coded.indices))
        return Encoded(ids.view(np.uint32), bounds[np.searchsorted(cuts, offsets)] // 4)

    def _ids_of(self, words: list[bytes]) -> list[bytes]:
        if len(self._known) > MOST_WORDS:
            self._known = {}
        found = list(map(self._known.get, words))
        new = [number for number, ids in enumerate(found) if ids is None]
        anchored = [words[number].startswith((b" ", b"\n")) for number in new]
        texts = [
            self._seams.anchor * anchor + words[number].translate(_PLAIN).decode()
            for number, anchor in zip(new, anchored, strict=True)
        ]
        try:
            encoded = reference_ids(self._reference, texts)
        except TooLong as error:
            raise TooLong(new[error.row]) from None
        data, bounds = encoded.ids.tobytes(), (4 * encoded.offsets).tolist()
        for at, number in enumerate(new):
            found[number] = ids = data[bounds[at] + 4 * self._anchor_ids * anchored[at] : bounds[at + 1]]
            if len(words[number]) <= LONGEST_WORD:
                self._known[words[number]] = ids
        return [ids or b"" for ids in found]
