"""Cut renders to ids with a loss mask. A token is trained if any of its text is."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import itemgetter

import numpy as np
from tokenizers import Encoding, Tokenizer

from corpus_assets.core.arrays import Array, offsets_of, string_buffers, strings, strings_from
from corpus_assets.tokenizer.chat import ChatEncoder
from corpus_assets.tokenizer.engines.encoded import Encoded
from corpus_assets.tokenizer.engines.encoder import count_engines
from corpus_assets.tokenizer.engines.lengths import token_lengths
from corpus_assets.tokenizer.engines.reference import BATCH_CHARS, load_reference

ITEM = np.dtype("<u4")  # a token's id, with its mask in the top bit
TRAINED = np.uint32(1 << 31)


def to_items(ids: Array, mask: Array) -> Array:
    return ids | mask * TRAINED


def ids_and_mask(items: Array) -> tuple[Array, Array]:
    return items & ~TRAINED, items >= TRAINED


def have_targets(items: Array, offsets: Array) -> Array:
    """A mask of the rows that `offsets` cuts with a trained token."""
    found, filled = np.zeros(len(offsets) - 1, bool), np.diff(offsets) > 0
    found[filled] = np.maximum.reduceat(items, offsets[:-1][filled]) >= TRAINED
    return found


@dataclass
class Tokens:
    items: Encoded
    lossy: Array  # a mask of the rows in which the tokenizer has no id for some byte
    forged: Array  # and of those in which text has become a control id


class SegmentEncoder:
    def __init__(self, chat: ChatEncoder, *, by_length: bool = True) -> None:
        """Without `by_length`, every row is placed by the offsets that `tokenizers` gives."""
        self._chat = chat
        self._lengths = token_lengths(chat.encoder, chat.info.vocab_size) if by_length else None

    def encode(
        self, rows: list[list[str]], guarded: Array, work: Counter[str], *, allow_special_tokens: bool
    ) -> Tokens:
        """A row is its segments: an odd number, of which every second one is trained."""
        firsts = offsets_of([len(row) for row in rows])
        cuts, data = string_buffers(strings([segment for row in rows for segment in row]))
        texts = strings_from(cuts[firsts], data)
        lossy, forged = np.zeros((2, len(rows)), bool)
        if self._lengths is None:
            items, placed = Encoded(np.empty(0, ITEM), np.zeros(len(rows) + 1, np.int64)), np.zeros(len(rows), bool)
        else:
            encoded, lossy = self._chat.encoder.encode(texts, work)
            lengths = self._lengths.measure(texts, encoded)
            items, placed = _placed_by_length(encoded, lengths.of_tokens, cuts, firsts)
            placed &= ~lengths.doubtful
        if len(redo := np.flatnonzero(~placed & ~guarded)):
            items = items.replacing(redo, self._by_offsets(self.tokenizer, [rows[row] for row in redo], work))
        if not allow_special_tokens and self._chat.can_forge:
            forged = self._chat.forged_rows(texts, Encoded(items.ids & ~TRAINED, items.offsets))
        if len(redo := np.flatnonzero(guarded)):
            aliased = [[self._chat.aliased(segment) for segment in rows[row]] for row in redo]
            redone = self._by_offsets(self._chat.alias_tokenizer, aliased, work)
            ids, mask = ids_and_mask(redone.ids)
            real, forged[redo] = self._chat.unaliased(list(map("".join, aliased)), Encoded(ids, redone.offsets))
            items = items.replacing(redo, Encoded(to_items(real.ids, mask), real.offsets))
        return Tokens(items, lossy, forged)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = load_reference.__wrapped__(self._chat.encoder.tokenizer_json, True)
        tokenizer.post_processor = None  # A post-processor would trim the offsets.
        return tokenizer

    def _by_offsets(self, tokenizer: Tokenizer, rows: list[list[str]], work: Counter[str]) -> Encoded:
        texts = list(map("".join, rows))
        count_engines(work, tokenizers=sum(len(text.encode()) for text in texts))
        stripping = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.lstrip or token.rstrip}
        items: list[Array] = []
        size = 0
        for end, text in enumerate(texts, 1):
            size += len(text)
            if size >= BATCH_CHARS or end == len(texts):
                batch, size = slice(len(items), end), 0
                encodings = tokenizer.encode_batch(texts[batch], add_special_tokens=False)
                items += [_placed_by_offsets(*each, stripping) for each in zip(encodings, rows[batch], strict=True)]
        return Encoded.of(items)


def _placed_by_length(encoded: Encoded, lengths: Array, cuts: Array, firsts: Array) -> tuple[Encoded, Array]:
    """The items, and a mask of the rows whose tokens add up to their text; the others' masks mean nothing.

    `cuts` has the byte offset of every segment, and `firsts` the number of each row's first segment.
    """
    edges = offsets_of(lengths)
    row_starts = edges[encoded.offsets]
    row = np.repeat(np.arange(len(encoded)), np.diff(firsts))
    trained = np.flatnonzero(((np.arange(len(row)) - firsts[row]) % 2 == 1) & (np.diff(cuts) > 0))
    row = row[trained]
    shift = (row_starts - cuts[firsts])[row]
    begins = cuts[trained] + shift
    # SentencePiece's added space may be a token of no length, which belongs to the text after it.
    starts = np.minimum(np.searchsorted(edges, begins, "right") - 1, np.searchsorted(edges, begins, "left"))
    ends = np.searchsorted(edges, cuts[trained + 1] + shift, "left")
    bounds = np.clip([starts, ends], encoded.offsets[row], encoded.offsets[row + 1]).T.ravel()
    runs = np.diff(np.maximum.accumulate(bounds), prepend=0, append=len(encoded.ids))
    items = np.repeat(np.arange(len(runs), dtype=ITEM) % 2 * TRAINED, runs)
    items |= encoded.ids
    return Encoded(items, encoded.offsets), np.diff(row_starts) == np.diff(cuts[firsts])


def _placed_by_offsets(encoding: Encoding, segments: list[str], stripping: set[int]) -> Array:
    items, offsets = np.array(encoding.ids, ITEM), encoding.offsets
    mask = np.zeros(len(items), bool)
    cuts = list(accumulate(map(len, segments)))
    for start, end, text in zip(cuts[::2], cuts[1::2], segments[1::2], strict=False):
        first = bisect_right(offsets, start, key=itemgetter(1))
        stop = bisect_left(offsets, end, key=itemgetter(0))
        # A header's token may swallow the spaces beside it, which does not make it part of the reply.
        if first < stop and items[first] in stripping and text[: offsets[first][1] - start].isspace():
            first += 1
        if first < stop and items[stop - 1] in stripping and text[max(0, offsets[stop - 1][0] - start) :].isspace():
            stop -= 1
        mask[first:stop] |= bool(text)
    return to_items(items, mask)
