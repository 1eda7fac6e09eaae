"""gigatoken over Arrow buffers, with the rows that it might get wrong pointed out."""

from __future__ import annotations

import unicodedata
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from gigatoken.gigatoken_rs import load_hf_json

from corpus_assets.core.arrays import Array, owners, string_buffers, strings, to_arrow, to_numpy, union_of
from corpus_assets.tokenizer.engines.encoded import Encoded
from corpus_assets.tokenizer.engines.plan import Plan, Unsupported
from corpus_assets.tokenizer.engines.probe import DIFFERS, NUMERIC, Probe, non_ascii

# gigatoken's word cache has no limit, and making a new tokenizer takes a tenth of a second.
CACHE_GROWTH_LIMIT = 200_000_000
MEMORY_CHECK_BYTES = 4_000_000
# So many texts are encoded one by one about as quickly as in an awkward array, which then needs no import.
FEW_TEXTS = 500


class FastEngine:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        try:
            self._load()
        except (ValueError, RuntimeError, OSError) as error:
            raise Unsupported(f"gigatoken cannot load it: {error}") from error

    def _load(self) -> None:
        self._backend: Any = None  # free the old one first
        self._backend = load_hf_json(self._plan.tokenizer_json)
        self._baseline, self._unchecked = _private_memory(), 0

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._plan.trial_json, nfc=self._plan.nfc, digits_apart=self._plan.digits_apart)

    def encode(self, texts: pa.LargeStringArray) -> tuple[Encoded, Array, Array]:
        """The ids, a mask of the rows that the reference must redo, and one of those that hold a byte with no id."""
        doubtful, lossy = np.zeros(len(texts), bool), np.zeros(len(texts), bool)
        if self._plan.reference_only:
            doubtful |= to_numpy(pc.match_substring_regex(texts, self._plan.reference_only))
        if self._plan.nfc:
            texts = self._normalised(texts, doubtful)
        offsets, data = string_buffers(texts)
        numerics = self._inspect(offsets, data, doubtful)
        cuts = _digit_cuts(offsets, data, numerics) if self._plan.digits_apart else offsets
        encoded = self._encode_ranges(cuts, data)
        if cuts is not offsets:
            encoded = Encoded(encoded.ids, encoded.offsets[np.searchsorted(cuts, offsets)])
        placeholder = self._plan.first_placeholder
        if placeholder is not None and encoded.ids.max(initial=0) >= placeholder:
            lossy[encoded.rows_at(np.flatnonzero(encoded.ids >= placeholder))] = True
        self._limit_memory(len(data))
        return encoded, doubtful | lossy, lossy

    def _encode_ranges(self, offsets: Array, data: Array) -> Encoded:
        # For SentencePiece, gigatoken starts each batch with an empty word cache, and keeps the one of single texts.
        if len(offsets) <= FEW_TEXTS or self._plan.dummy_prefix:
            text, encode = data.tobytes(), self._backend.encode
            return Encoded.of([encode(text[start:stop]) for start, stop in pairwise(offsets.tolist())])
        layout = self._backend.encode_batch(_awkward_strings(offsets, data), parallel=False).layout
        return Encoded(np.asarray(layout.content.data), np.asarray(layout.offsets))

    def _inspect(self, offsets: Array, data: Array, doubtful: Array) -> Array:
        """Mark rows with a character that the engines disagree on. Returns the ends of numerals outside ASCII."""
        if data.max(initial=0) > 127:
            code_points = non_ascii(data)
            flags = self._probe.flags(code_points)
            if np.any(flags & (DIFFERS | NUMERIC)):
                starts = np.flatnonzero(data >= 0xC0)
                doubtful[owners(offsets, starts[flags & DIFFERS != 0])] = True
                numerals = starts[flags & NUMERIC != 0]
                return np.concatenate([numerals, numerals + 2 + (data[numerals] >= 0xE0) + (data[numerals] >= 0xF0)])
        return np.empty(0, np.int64)

    def _normalised(self, texts: pa.LargeStringArray, doubtful: Array) -> pa.LargeStringArray:
        """Python's NFC. It is the reference's wherever they agree on every character before and after."""
        rows = np.flatnonzero(~to_numpy(pc.string_is_ascii(texts)))
        changed, results = np.zeros(len(texts), bool), []
        for row, text in zip(rows.tolist(), texts.take(to_arrow(rows)).to_pylist(), strict=True):
            result = unicodedata.normalize("NFC", text)
            if result != text:
                changed[row] = True
                results.append(result)
                # Added tokens are matched before normalising, which could make or unmake one.
                doubtful[row] = any(token in text or token in result for token in self._plan.added_tokens)
        if not results:
            return texts
        self._inspect(*string_buffers(texts), doubtful)
        return pc.replace_with_mask(texts, to_arrow(changed), strings(results))

    def _limit_memory(self, encoded_bytes: int) -> None:
        self._unchecked += encoded_bytes
        if self._unchecked > MEMORY_CHECK_BYTES:
            self._unchecked = 0
            if _private_memory() - self._baseline > CACHE_GROWTH_LIMIT:
                self._load()


def _private_memory() -> int:
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _digit_cuts(offsets: Array, data: Array, numerics: Array) -> Array:
    """Where to cut so that the GPT-2 pattern alone gives what splitting digits first would.

    No merge holds an ASCII digit, so those only matter after two spaces, which the pattern would part.
    """
    maybe_space = data.view(np.int8) <= 32  # bytes above 127 too
    after_spaces = np.flatnonzero((data[2:] - 48 < 10) & maybe_space[1:-1] & maybe_space[:-2]) + 2
    return union_of(offsets, after_spaces, numerics)


def _awkward_strings(offsets: Array, data: Array) -> Any:
    import awkward as ak  # 0.2 s, which a build of long texts need not pay

    characters = ak.contents.NumpyArray(data, parameters={"__array__": "char"})
    return ak.Array(
        ak.contents.ListOffsetArray(ak.index.Index64(offsets), characters, parameters={"__array__": "string"})
    )
