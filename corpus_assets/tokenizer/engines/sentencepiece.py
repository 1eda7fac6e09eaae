"""The designs of SentencePiece BPE that gigatoken encodes exactly: those of Llama 2, Mistral and Gemma.

All of them write a space as a marker, merge characters, and fall back on a token for each byte of any other character.
"""

from __future__ import annotations

import re
from typing import Any

from tokenizers.models import BPE

from corpus_assets.tokenizer.engines.plan import (
    DummyPrefix,
    Plan,
    Unsupported,
    copy_for_gigatoken,
    require,
    steps_of,
    vocab_with,
)

MARKER = "\u2581"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_LIKE_A_BYTE_TOKEN = re.compile("<0x..>")
_PREPEND = {"type": "Prepend", "prepend": MARKER}
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARKER}
_DOUBLE_FIRST_MARKER = {"type": "Replace", "pattern": {"Regex": rf"\A{MARKER}"}, "content": MARKER * 2}
_SPLIT_AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}
_LITERAL = r"(?:[A-Za-z0-9_/<>]|\\[][|.*+?(){}$^#&~-])+"  # Oniguruma and RE2 read these alike


def sentencepiece_plan(config: dict[str, Any], added: list[Any], matched: list[Any]) -> Plan:
    model = config["model"]
    normalizers = steps_of(config.get("normalizer"), "normalizers")
    steps = steps_of(config.get("pre_tokenizer"), "pretokenizers")
    symbols = _user_defined_symbols(steps[1]) if len(steps) == 2 else None
    prefix, splits = _space_handling(normalizers, steps[:1] if symbols else steps)
    _require_byte_fallback(model)
    if model.get("ignore_merges"):
        _require_reachable_words(model, prefix)
    for token in matched if normalizers else []:
        content = token["content"]
        plain = not (token["lstrip"] or token["rstrip"] or " " in content or MARKER in content)
        unchanged = plain and normalizers == [_MARK_SPACES]
        require(unchanged or not token["normalized"], f"its token {content!r} is matched in normalised text")
    # gigatoken searches the whole text again after each normalised token that it finds.
    as_written = [token | {"normalized": False} for token in matched]
    pipeline = _pipeline(prefix, splits)
    return Plan(
        tokenizer_json=copy_for_gigatoken(
            model | {"vocab": vocab_with(added, matched, model["vocab"])}, as_written, **pipeline
        ),
        trial_json=_trial_tokenizer(pipeline),
        added_tokens=[token["content"] for token in matched],
        dummy_prefix=prefix,
        reference_only=symbols,
    )


def _user_defined_symbols(step: dict[str, Any]) -> str | None:
    """transformers converts a tokenizer.model's own symbols, such as Mistral's `[REF]`, to a split around them."""
    pattern = step["pattern"].get("Regex", "") if step["type"] == "Split" and not step["invert"] else ""
    return pattern if re.fullmatch(rf"{_LITERAL}(?:\|{_LITERAL})*", pattern) else None


def _space_handling(normalizers: list[dict[str, Any]], steps: list[dict[str, Any]]) -> tuple[DummyPrefix, bool]:
    """Where a space is added, and whether text is split before each space."""
    if steps in ([], [_SPLIT_AT_SPACES]):  # That split comes after the normaliser, so it never finds a space.
        if normalizers == [_MARK_SPACES]:
            return DummyPrefix.NEVER, False
        if normalizers == [_PREPEND, _MARK_SPACES]:
            return DummyPrefix.EVEN_BEFORE_A_SPACE, False
    elif len(steps) == 1 and steps[0]["type"] == "Metaspace" and steps[0]["replacement"] == MARKER:
        prefix, splits = DummyPrefix(steps[0].get("prepend_scheme", "always")), steps[0].get("split") is not False
        if normalizers in ([], [_MARK_SPACES]):
            return prefix, splits
        if normalizers == [_MARK_SPACES, _DOUBLE_FIRST_MARKER] and prefix is DummyPrefix.ALWAYS and not splits:
            return DummyPrefix.EVEN_BEFORE_A_SPACE, False
    raise Unsupported("its normaliser and pre-tokenizer are not those of Llama 2, Mistral or Gemma")


def _require_byte_fallback(model: dict[str, Any]) -> None:
    """gigatoken drops a byte that has no token, and does not tell a byte's token from a text that spells its name."""
    vocab = model["vocab"]
    require(MARKER in vocab, "it has no token for a space")
    for byte, token in enumerate(BYTE_TOKENS):
        require(token in vocab or (byte < 128 and chr(byte) in vocab), f"it has no token for the byte {byte}")
    named_alike = set(filter(_LIKE_A_BYTE_TOKEN.fullmatch, vocab)).difference(BYTE_TOKENS)
    merged = _LIKE_A_BYTE_TOKEN.search("\n".join(map("".join, model["merges"])))
    require(not named_alike and not merged, "some of its tokens are spelled like a byte's")


def _require_reachable_words(model: dict[str, Any], prefix: DummyPrefix) -> None:
    """gigatoken lacks `ignore_merges`, which changes nothing if merging reaches each word of the vocabulary."""
    all_start_with_markers = prefix in (DummyPrefix.ALWAYS, DummyPrefix.EVEN_BEFORE_A_SPACE)
    merging = BPE(model["vocab"], model["merges"], byte_fallback=True)
    reachable = (len(merging.tokenize(token)) == 1 for token in model["vocab"] if token.startswith(MARKER))
    require(all_start_with_markers and all(reachable), "it uses ignore_merges")


def _pipeline(prefix: DummyPrefix, splits: bool) -> dict[str, Any]:
    if prefix is DummyPrefix.EVEN_BEFORE_A_SPACE:
        return {"normalizer": {"type": "Sequence", "normalizers": [_PREPEND, _MARK_SPACES]}}
    metaspace = {"type": "Metaspace", "replacement": MARKER, "prepend_scheme": prefix.value, "split": splits}
    return {"pre_tokenizer": metaspace}


def _trial_tokenizer(pipeline: dict[str, Any]) -> bytes:
    """It shows whether a character is taken for a space: by the marker, or by a token that strips its neighbours."""
    vocab = {token: number for number, token in enumerate([*BYTE_TOKENS, MARKER, "11"])}
    stripping = {"id": vocab["11"], "content": "11", "lstrip": True, "rstrip": True}
    stripping |= dict.fromkeys(("single_word", "normalized", "special"), False)
    return copy_for_gigatoken({"vocab": vocab, "merges": [], "byte_fallback": True}, [stripping], **pipeline)
