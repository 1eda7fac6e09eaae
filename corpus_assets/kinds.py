"""Every kind of recipe entry. A new kind is its folder and one line here."""

from __future__ import annotations

from corpus_assets.banks.settings import FeatureBank, ImportedBank, MergedBank
from corpus_assets.core.settings import Settings
from corpus_assets.curation.settings import Decontaminate, NearDedup
from corpus_assets.exports.settings import Export
from corpus_assets.packs.settings import DocumentPack, ImportedPack, MergedPack
from corpus_assets.rollouts.settings import RolloutTables
from corpus_assets.sft.settings import SftPack
from corpus_assets.shards.settings import TokenShards
from corpus_assets.sources.settings import Source
from corpus_assets.tokenizer.settings import Tokenizer

KINDS: dict[str, type[Settings]] = {
    "source": Source,
    "near_dedup": NearDedup,
    "decontaminate": Decontaminate,
    "tokenizer": Tokenizer,
    "token_shards": TokenShards,
    "document_pack": DocumentPack,
    "imported_pack": ImportedPack,
    "merged_pack": MergedPack,
    "sft_pack": SftPack,
    "feature_bank": FeatureBank,
    "imported_bank": ImportedBank,
    "merged_bank": MergedBank,
    "rollout_tables": RolloutTables,
    "export": Export,
}
