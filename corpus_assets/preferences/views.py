"""Examples of a preference pack as people read them."""

from __future__ import annotations

from typing import Any

import numpy as np

from corpus_assets.core import markdown
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Shown
from corpus_assets.preferences.format import map_examples
from corpus_assets.preferences.settings import PreferencePack
from corpus_assets.sft.inputs import tokenizer_of
from corpus_assets.sft.views import decoded_spans
from corpus_assets.shards.format import documents_path, read_document

PREVIEW_ROWS = 3


def _decoded(job: Job[PreferencePack], example: dict[str, Any]) -> dict[str, str]:
    """The prompt and each answer, by the name of its column."""
    prompt, texts = example["prompt_ids"], {}
    for name in [name for name in example if name not in ("prompt_ids", "label")]:
        ids = np.array(prompt + example[name])
        (texts["prompt"], _), (answer, _) = decoded_spans(tokenizer_of(job), ids, np.arange(len(ids)) >= len(prompt))
        texts[name.removesuffix("_ids")] = answer
    return texts


def show(job: Job[PreferencePack], asset: Asset, split: str, index: int) -> Shown:
    origin = read_document(documents_path(asset.folder, split), index)
    [example] = map_examples(asset.folder, split).slice(index, 1).to_pylist()
    facts = {key: str(origin[key]) for key in ("source", "file", "row")}
    spans = []
    for name, text in _decoded(job, example).items():
        spans += [(f"── {name} ──\n", False), (text, name != "prompt"), ("\n", False)]
    return Shown(facts | ({"label": str(example["label"]).lower()} if "label" in example else {}), spans[:-1])


def preview(job: Job[PreferencePack], asset: Asset) -> dict[str, str]:
    examples = map_examples(asset.folder, "train").slice(0, PREVIEW_ROWS).to_pylist()
    rows = [_decoded(job, each) | ({"label": str(each["label"])} if "label" in each else {}) for each in examples]
    return {"first_examples": markdown.table(list(rows[0]), [list(row.values()) for row in rows])}
