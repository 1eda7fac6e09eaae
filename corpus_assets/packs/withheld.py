"""Hashes of the test documents of a pack's shards. The pack holds none of them, but a merge must not train on one."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.packs.documents import Documents
from corpus_assets.packs.format import WITHHELD, Pack
from corpus_assets.packs.pieces import Pieces
from corpus_assets.packs.repeats import SHORTEST_REPEAT, piece_buckets, piece_hashes

# Of each piece: a hash of its ids, a cheaper one of a few of them, and whether its document starts with it.
WITHHELD_PIECE = np.dtype([("hash", "<u8"), ("slot", "<i8"), ("opens", "?")])


def withheld_pieces(shards: Path, max_seq_len: int) -> Array:
    documents = Documents(shards, "test")
    if not documents.tokens:
        return np.empty(0, WITHHELD_PIECE)
    tokens, pieces = np.concatenate(list(documents.ids())), documents.pieces(max_seq_len)
    found = np.empty(len(pieces), WITHHELD_PIECE)
    found["hash"], found["slot"] = piece_hashes(tokens, pieces), piece_buckets(tokens, pieces)
    found["opens"] = np.isin(pieces.starts, documents.edges())
    return found


def read_withheld(packs: Iterable[Pack]) -> Array:
    paths = (pack.folder / WITHHELD for pack in packs)
    return np.concatenate([np.empty(0, WITHHELD_PIECE), *(np.load(path) for path in paths if path.exists())])


def write_withheld(folder: Path, withheld: Array) -> None:
    if len(withheld):
        np.save(folder / WITHHELD, withheld)


def is_withheld(tokens: Array, training: Pieces, withheld: Array, eos_id: int | None) -> Array:
    """For each piece, whether it is one of a test document.

    A document's last few tokens are equal to another's by chance. So a short piece counts only where it is a whole
    document on both sides, or follows a piece that counts.
    """
    excluded = np.zeros(len(training), bool)
    if not len(withheld):
        return excluded
    candidates = np.concatenate(
        [
            stretch.start + np.flatnonzero(np.isin(piece_buckets(tokens, Pieces(*part)), withheld["slot"]))
            for stretch, *part in training.chunks()
        ]
    )
    pieces = training[candidates]
    hashes = piece_hashes(tokens, pieces)
    equal, opens = np.isin(hashes, withheld["hash"]), (pieces.starts == 0) | (tokens[pieces.starts - 1] == eos_id)
    long = equal & (pieces.lengths >= SHORTEST_REPEAT)
    whole = opens & np.isin(hashes, withheld["hash"][withheld["opens"]])
    follows = equal & ~opens & np.isin(pieces.starts, (pieces.starts + pieces.lengths)[long | whole])
    excluded[candidates] = long | whole | follows
    return excluded
