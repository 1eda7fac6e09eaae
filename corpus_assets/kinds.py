"""Every kind of recipe entry: ours, and those that other packages register."""

from __future__ import annotations

from importlib.metadata import entry_points

from corpus_assets.banks.settings import FeatureBank, ImportedBank, MergedBank
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.settings import Settings
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.rewrite.settings import Rewrite
from corpus_assets.curation.settings import Decontaminate, NearDedup, ParagraphDedup
from corpus_assets.exports.settings import Export
from corpus_assets.packs.settings import DocumentPack, ImportedPack, MergedPack
from corpus_assets.preferences.settings import PreferencePack
from corpus_assets.rollouts.settings import RolloutTables
from corpus_assets.sft.settings import SftPack
from corpus_assets.shards.settings import TokenShards
from corpus_assets.sources.settings import Source
from corpus_assets.tokenizer.settings import Tokenizer

ENTRY_POINTS = "corpus_assets.kinds"
KINDS: dict[str, type[Settings]] = {
    "source": Source,
    "filter": Filter,
    "rewrite": Rewrite,
    "paragraph_dedup": ParagraphDedup,
    "near_dedup": NearDedup,
    "decontaminate": Decontaminate,
    "tokenizer": Tokenizer,
    "token_shards": TokenShards,
    "document_pack": DocumentPack,
    "imported_pack": ImportedPack,
    "merged_pack": MergedPack,
    "sft_pack": SftPack,
    "preference_pack": PreferencePack,
    "feature_bank": FeatureBank,
    "imported_bank": ImportedBank,
    "merged_bank": MergedBank,
    "rollout_tables": RolloutTables,
    "export": Export,
}


def kind_names() -> list[str]:
    return [*KINDS, *(entry.name for entry in entry_points(group=ENTRY_POINTS))]


def kind_named(name: str) -> type[Settings] | None:
    """Installed packages are searched only for a name that is not ours."""
    if name in KINDS:
        return KINDS[name]
    for entry in entry_points(group=ENTRY_POINTS, name=name):
        try:
            found = entry.load()
        except Exception as error:  # Importing another package can raise anything.
            raise RecipeError(f"The kind {name} cannot be loaded from {entry.value}: {error!r}.") from error
        if not (isinstance(found, type) and issubclass(found, Settings)):
            raise RecipeError(f"The kind {name} is {entry.value}, which is no subclass of a kind's base class.")
        return found
    return None
