"""Whether two tokenizer.json files give the same ids, and mending one that would cut, pad or vary them."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np
from tokenizers import AddedToken, Tokenizer

from corpus_assets.tokenizer.engines.reference import load_reference


def differences(ours: Tokenizer, theirs_json: bytes) -> list[str]:
    """The parts in which they differ, of those that decide the ids of a text. `theirs_json` is from `to_str`."""
    first, second = (msgspec.json.decode(each) for each in (ours.to_str(), theirs_json))
    special = {token["content"] for token in first["added_tokens"] if token["special"]}
    found = [part for part in ("normalizer", "pre_tokenizer") if _steps(first[part]) != _steps(second[part])]
    found += ["model"] * (not _same_model(first["model"], second["model"]))
    # We may mark more tokens as special than transformers does, which only keeps their spellings as text.
    lacking = [token for token in second["added_tokens"] if token["special"] and token["content"] not in special]
    return found + ["added tokens"] * bool(lacking or _matching(first) != _matching(second))


def _steps(component: dict[str, Any] | None) -> list[dict[str, Any]]:
    if component is None:
        return []
    if component["type"] == "Sequence":
        return [
            step for inner in component.get("normalizers", component.get("pretokenizers", [])) for step in _steps(inner)
        ]
    return [{key: value for key, value in component.items() if key != "trim_offsets"}]


def _same_model(first: dict[str, Any], second: dict[str, Any]) -> bool:
    if first["type"] == second["type"] == "Unigram":
        # The scores were float32, and two JSON parsers may differ in the last digit of a float64.
        tokens, scores = ([[entry[column] for entry in each["vocab"]] for each in (first, second)] for column in (0, 1))
        if tokens[0] != tokens[1] or not np.array_equal(np.array(scores[0], "f4"), np.array(scores[1], "f4")):
            return False
        first, second = first | {"vocab": None}, second | {"vocab": None}
    # An empty prefix or suffix is the same as none.
    ours, theirs = ({key: value for key, value in each.items() if value not in (None, "")} for each in (first, second))
    return ours == theirs


def _matching(config: dict[str, Any]) -> list[object]:
    keys = ["id", "content", "lstrip", "rstrip", "single_word"] + ["normalized"] * bool(_steps(config["normalizer"]))
    return [[token[key] for key in keys] for token in config["added_tokens"]]


def completed(raw: bytes, declared: list[AddedToken], special: list[str]) -> bytes:
    """The file with the tokens that it lacks, and nothing that cuts, pads or varies ids. Often it is left as it is."""
    backend = load_reference(raw, False)
    present = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    tokens = [token for token in declared if token.content not in present]
    for content in dict.fromkeys(special):
        if content not in present or not present[content].special:
            tokens.append(AddedToken(content, special=True, normalized=False))
    saved = msgspec.json.decode(raw, type=_Saved)
    dropout = getattr(backend.model, "dropout", None)
    changed = tokens or dropout or saved.truncation or saved.padding
    if not changed and sorted(token["id"] for token in saved.added_tokens) == sorted(
        backend.get_added_tokens_decoder()
    ):
        return raw
    backend = Tokenizer.from_buffer(raw)  # The one that was loaded is shared.
    if dropout:  # It skips merges at random, so no two builds would agree.
        backend.model.dropout = None
    backend.no_truncation()
    backend.no_padding()
    backend.add_tokens(tokens)
    return str(backend.to_str()).encode()


class _Saved(msgspec.Struct):
    added_tokens: list[dict[str, Any]] = []
    truncation: Any = None
    padding: Any = None
