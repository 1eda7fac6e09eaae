"""Whether a dump's token ids mean in the recipe's tokenizer what they meant in the run."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_json
from corpus_assets.rollouts.loading import well_formed
from corpus_assets.rollouts.samples import Sample
from corpus_assets.tokenizer.engines.reference import load_reference
from corpus_assets.tokenizer.format import CONFIG, TokenizerInfo


def require_same_tokenizer(tokenizer: TokenizerInfo, saved: Path, name: str) -> None:
    """Compares ids and merges. Saving a tokenizer again changes the rest of its file, and none of its ids."""
    with well_formed(saved):
        tokens, merges = _definition(saved)
        config = read_json(saved.with_name(CONFIG)) if saved.with_name(CONFIG).is_file() else {}
        tokens = {int(key): token["content"] for key, token in config.get("added_tokens_decoder", {}).items()} | tokens
    our_tokens, our_merges = _definition(tokenizer.path)
    if tokens != our_tokens:
        first = min(key for key in tokens | our_tokens if tokens.get(key) != our_tokens.get(key))
        here, there = (repr(known[first]) if first in known else "absent" for known in (our_tokens, tokens))
        difference = f"id {first} is {here} in it, and {there} in the dump's"
    elif merges != our_merges:
        difference = "their merges differ"
    else:
        return
    raise CorpusError(
        f"The tokenizer {tokenizer.folder.name} differs from {name}: {difference}. "
        f"Use the run's own, with `pretrained: {Path(name).parent.as_posix()}`."
    )


def _definition(path: Path) -> tuple[dict[int, str], list[str]]:
    saved: dict[str, Any] = read_json(path)
    vocabulary = saved["model"]["vocab"]  # Unigram's is a list of tokens with their scores
    pairs = vocabulary.items() if isinstance(vocabulary, dict) else ((item[0], n) for n, item in enumerate(vocabulary))
    tokens = {number: token for token, number in pairs}
    tokens |= {token["id"]: token["content"] for token in saved.get("added_tokens", [])}
    return tokens, [merge if isinstance(merge, str) else " ".join(merge) for merge in saved["model"].get("merges", [])]


class Decoder:
    """Where a dump has no tokenizer of its own, its responses' text is the only witness."""

    def __init__(self, tokenizer: TokenizerInfo) -> None:
        self._name = tokenizer.folder.name
        self._backend = load_reference(tokenizer.path.read_bytes(), True)
        specials = [token.content for token in self._backend.get_added_tokens_decoder().values() if token.special]
        # A server may leave special tokens out of the text, and trim or add spaces around them.
        self._ignored = re.compile("|".join([*map(re.escape, sorted(specials, key=len, reverse=True)), "\ufffd"]))

    def require_decodes(self, sample: Sample, ids: Array, place: str) -> None:
        response = ids[len(ids) - sample.response_length :].tolist()
        decoded, text = self._backend.decode(response, skip_special_tokens=False), str(sample.response)
        if decoded != text and self._essence(decoded) != self._essence(text):
            raise CorpusError(
                f"The tokenizer {self._name} does not decode the response of {place}: it gives {decoded[:60]!r} for "
                f"{text[:60]!r}. Use the run's own tokenizer. If this is it, save it in the dump as `tokenizer/`."
            )

    def _essence(self, text: str) -> str:
        return "".join(self._ignored.sub("", text).split())
