"""Which tokenizers gigatoken encodes exactly.

It loads many that it then gets silently wrong, so this is a list of what is known to be right.
"""

from __future__ import annotations

import msgspec

from corpus_assets.tokenizer.engines.byte_level import byte_level_plan
from corpus_assets.tokenizer.engines.plan import Plan, require, require_plain_matching
from corpus_assets.tokenizer.engines.sentencepiece import sentencepiece_plan


def plan_for(tokenizer_json: bytes, *, match_special: bool) -> Plan:
    """Raises Unsupported, with the reason, for any other tokenizer."""
    config = msgspec.json.decode(tokenizer_json)
    model = config["model"]
    require(model.get("type", "BPE") == "BPE" and "merges" in model, "its model is not BPE")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        require(not model.get(option), f"it uses {option}")
    # Older files write a merge as one string.
    model["merges"] = [tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in model["merges"]]
    # The reference gives a repeated merge its last rank, and gigatoken its first.
    require(len(set(model["merges"])) == len(model["merges"]), "it lists a merge twice")
    added = config.get("added_tokens") or []
    matched = [token for token in added if match_special or not token["special"]]
    require_plain_matching(added, matched)
    return (sentencepiece_plan if model.get("byte_fallback") else byte_level_plan)(config, added, matched)
