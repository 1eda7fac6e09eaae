"""Which prompt each row of a bank is encoded with.

A bank has one row for a text. One that is only ever a query gets the query prompt, and any other the document prompt.
A text that is both has a second row, whose text is the query prompt and then itself, so that neither vector is lost.
"""

from __future__ import annotations

from dataclasses import dataclass
from hashlib import sha1
from pathlib import Path

import numpy as np

from corpus_assets.banks.episodes import episode_texts
from corpus_assets.banks.format import QUERY_ROWS, BankManifest
from corpus_assets.banks.keys import KEY, KeyIndex, joined, keys_of
from corpus_assets.banks.model.files import Prompts
from corpus_assets.core.arrays import Array, groups

DOCUMENT, QUERY, SPELLED_OUT = range(3)  # A SPELLED_OUT row has its prompt in its text.


@dataclass(frozen=True)
class Prompted:
    prompts: tuple[str, str, str]  # One for each role.
    roles: Array  # One for each row.
    kept_keys: Array  # A vector belongs to a text with its prompt, so it is kept under a key of both.


def prompted(keys: Array, roles: Array, prompts: Prompts, default: str) -> Prompted:
    """Rows with the model's default prompt are kept under the key of their text alone."""
    by_role, kept_keys = (prompts.document, prompts.query, prompts.query), keys.copy()
    for role, rows in groups(roles):
        if by_role[role] != default or role == SPELLED_OUT:
            suffix, digests = repr((by_role[role], role == SPELLED_OUT)).encode(), keys[rows].tobytes()
            each = (digests[start : start + KEY.itemsize] for start in range(0, len(digests), KEY.itemsize))
            kept_keys[rows] = np.frombuffer(b"".join([sha1(digest + suffix).digest() for digest in each]), KEY)
    return Prompted(by_role, roles, kept_keys)


def stored_prompted(folder: Path, manifest: BankManifest, keys: Array, default: str) -> Prompted:
    """The prompts and roles that a built bank records."""
    path = folder / QUERY_ROWS
    roles = np.fromfile(path, np.uint8) if path.exists() else np.zeros(len(keys), np.uint8)
    return prompted(keys, roles, Prompts(*manifest.prompts or (default, default)), default)


class QueryTexts:
    """Which texts of the episodes in a folder are queries, candidates or both."""

    def __init__(self, folder: Path, query_prompt: str) -> None:
        candidates = KeyIndex(joined(map(keys_of, episode_texts(folder, "candidates"))))
        self.spelled_out: list[str] = []  # Each query that is also a candidate, with its prompt before it.
        self._only_queries = []
        for texts in episode_texts(folder, "queries"):
            keys = keys_of(texts)
            both = candidates.positions(keys) >= 0
            self.spelled_out += [(query_prompt + texts[position]).strip() for position in np.flatnonzero(both)]
            self._only_queries.append(keys[~both])
        self._candidates = candidates

    def roles(self, keys: Array) -> Array:
        roles = np.full(len(keys), SPELLED_OUT, np.uint8)
        roles[KeyIndex(joined(self._only_queries)).positions(keys) >= 0] = QUERY
        roles[self._candidates.positions(keys) >= 0] = DOCUMENT
        return roles
