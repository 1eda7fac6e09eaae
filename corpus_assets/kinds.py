"""Every kind of recipe entry. A new kind is its folder and one line here."""

from __future__ import annotations

from corpus_assets.core.settings import Settings
from corpus_assets.shards.settings import TokenShards
from corpus_assets.sources.settings import Source
from corpus_assets.tokenizer.settings import Tokenizer

KINDS: dict[str, type[Settings]] = {
    "source": Source,
    "tokenizer": Tokenizer,
    "token_shards": TokenShards,
}
