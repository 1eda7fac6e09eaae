"""Rows of a bank as people read them."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from corpus_assets.banks.format import read_text_lines
from corpus_assets.banks.keys import keys_of
from corpus_assets.banks.lines import chunks_of, texts_at
from corpus_assets.banks.stored import Bank
from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Shown

PREVIEW_ROWS = 5


def _opening(vector: Array) -> str:
    return " ".join(f"{value:.4f}" for value in vector[:4].tolist())


def preview(job: Job[Any], asset: Asset) -> dict[str, str]:
    bank = Bank(job, asset)
    texts = read_text_lines(b"".join(islice(chunks_of(bank.texts)[0].split(), PREVIEW_ROWS)))
    vectors = bank.features.read(slice(0, len(texts)))
    rows = [(row, text[:120], _opening(vectors[row])) for row, text in enumerate(texts)]
    return {"first_rows": markdown.table(("row", "text", "vector starts with"), rows)}


def show(job: Job[Any], asset: Asset, _split: str, index: int) -> Shown:
    bank = Bank(job, asset)
    if not 0 <= index < bank.features.count:
        raise RecipeError(f"{asset.name} has no row {index}. Choose from 0 to {bank.features.count - 1}.")
    [text] = texts_at(bank.texts, np.array([index]))
    facts = {
        "key": keys_of([text]).tobytes().hex(),
        "tokens": str(bank.lengths[index]),
        "vector": f"{_opening(bank.features.read(slice(index, index + 1))[0])} …",
    }
    return Shown(facts, [(text, False)])
