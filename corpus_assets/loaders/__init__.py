"""Readers for training loops. They import neither Dagster nor transformers, and torch only to make a tensor."""

from corpus_assets.banks.reader import FeatureBank
from corpus_assets.loaders.dataset import TokenDataset, cu_seqlens
from corpus_assets.loaders.errors import LoaderError
from corpus_assets.loaders.packs import DocumentPackDataset
from corpus_assets.loaders.preferences import PreferenceDataset
from corpus_assets.loaders.sft import SFTPackedDataset
from corpus_assets.loaders.shards import TokenShardDataset

__all__ = [
    "DocumentPackDataset",
    "FeatureBank",
    "LoaderError",
    "PreferenceDataset",
    "SFTPackedDataset",
    "TokenDataset",
    "TokenShardDataset",
    "cu_seqlens",
]
