"""Opens the pack behind an asset. That of an imported pack lies outside the output folder."""

from __future__ import annotations

from typing import Any

from corpus_assets.core.errors import CorpusError, InputChanged
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, Stats
from corpus_assets.packs.format import TOKENS, Pack, file_names, read_import_record


def is_imported(asset: Asset) -> bool:
    return asset.manifest.kind == "imported_pack"


def pack_of(job: Job[Any], asset: Asset) -> Pack:
    if not is_imported(asset):
        return Pack(asset.folder)
    record = read_import_record(asset.folder)
    return Pack(job.recipe.resolve(record.path), record.holdout_epoch)


def hashes_at(job: Job[Any], path: str) -> dict[str, str]:
    folder = job.recipe.resolve(path)
    names = file_names(folder)
    return dict(zip(names, job.digests.of_all([folder / name for name in names]), strict=True))


def input_pack(job: Job[Any], name: str) -> Pack:
    """An input, in the version that this job is about."""
    asset = job.input(name)
    if is_imported(asset):
        record = read_import_record(asset.folder)
        try:
            unchanged = hashes_at(job, record.path) == record.files
        except CorpusError:
            unchanged = False
        if not unchanged:
            raise InputChanged(f"{record.path} is not as it was when {name} imported it. Build again.")
    return pack_of(job, asset)


def tokens_sha256(asset: Asset) -> str:
    return read_import_record(asset.folder).files[TOKENS] if is_imported(asset) else asset.manifest.files[TOKENS].sha256


def stats_of(pack: Pack) -> Stats:
    training, holdout = pack.training, pack.holdout
    return {
        "tokens": len(pack.tokens),
        "dtype": pack.tokens.dtype.name,
        "max_seq_len": pack.metadata.max_seq_len,
        "holdout_epoch": pack.holdout_epoch,
        "train_pieces": len(training),
        "train_tokens": training.tokens,
        "holdout_pieces": len(holdout),
        "holdout_tokens": holdout.tokens,
    }
