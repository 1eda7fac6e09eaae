from __future__ import annotations

from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.exports.documents import splits_of
from corpus_assets.exports.format import read_export_manifest
from corpus_assets.exports.layouts import LAYOUTS
from corpus_assets.exports.settings import Export
from corpus_assets.tokenizer.checks import tokenizer_is_published


@check()
def reads_back(job: Job[Export], asset: Asset) -> str:
    """Parsed as the trainer parses them, the files give every id, document boundary and label of the input."""
    documents = tokens = 0
    for split in splits_of(read_export_manifest(asset.folder), job.input(job.settings.input).folder):
        LAYOUTS[job.settings.format].read_back(job, split, asset.folder)
        documents, tokens = documents + len(split.rows), tokens + split.tokens
    return f"{tokens:,} tokens of {documents:,} documents are equal."


@check(blocking=False)
def suits_trainer(job: Job[Export], asset: Asset) -> str:
    """The trainer, as it comes, takes these ids and finds where documents end."""
    for split in splits_of(read_export_manifest(asset.folder), job.input(job.settings.input).folder):
        if pitfall := LAYOUTS[job.settings.format].pitfall(split):
            raise CheckFailed(pitfall)
    return f"Nothing here is known to mislead a reader of {job.settings.format} files."


CHECKS = [reads_back, tokenizer_is_published, suits_trainer]
