"""The imported pack stage: record where a pack is and what it holds. The checks validate it; nothing is copied."""

from __future__ import annotations

from pathlib import Path

from corpus_assets.core.manifest import write_json
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.packs.format import IMPORT_RECORD, ImportRecord, Pack
from corpus_assets.packs.opening import hashes_at, stats_of
from corpus_assets.packs.settings import ImportedPack
from corpus_assets.packs.views import preview, show


def external_inputs(job: Job[ImportedPack]) -> dict[str, str]:
    job.reject_output_paths("path")
    return hashes_at(job, job.settings.path)


def build(job: Job[ImportedPack], folder: Path) -> Stats:
    path = job.settings.path
    pack = Pack(job.recipe.resolve(path), job.settings.holdout_epoch)
    write_json(folder / IMPORT_RECORD, ImportRecord(path, pack.holdout_epoch, job.external_inputs))
    return stats_of(pack) | {"pack_folder": job.relative_path(path)}


STAGE = Stage(version=1, build=build, external_inputs=external_inputs, preview=preview, show=show)
