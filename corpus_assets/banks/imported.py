"""A bank made elsewhere. Its files stay where they are; the asset records their hashes."""

from __future__ import annotations

from pathlib import Path

from corpus_assets.banks.checks import EVERY_BANK
from corpus_assets.banks.episodes import episode_hashes
from corpus_assets.banks.format import BANK_MANIFEST, IMPORT_RECORD, LENGTHS
from corpus_assets.banks.settings import ImportedBank
from corpus_assets.banks.stored import feature_file, manifest_in
from corpus_assets.banks.views import preview, show
from corpus_assets.core.errors import CheckFailed, CorpusError
from corpus_assets.core.freshness import external_changes
from corpus_assets.core.manifest import Asset, read_json, write_json
from corpus_assets.core.stage import Job, Stage, Stats, check


def file_hashes(job: Job[ImportedBank]) -> dict[str, str]:
    job.reject_output_paths("path", "episodes")
    path = job.settings.path.rstrip("/")
    folder = job.recipe.resolve(path)
    if not (folder / BANK_MANIFEST).is_file():
        raise CorpusError(f"{path}/{BANK_MANIFEST} does not exist. `path` is a bank's folder, relative to the recipe.")
    manifest = manifest_in(folder)
    names = [BANK_MANIFEST, manifest.bank, manifest.index, manifest.texts]
    if (folder / LENGTHS).exists():
        names.append(LENGTHS)
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise CorpusError(f"{path}/{missing[0]} does not exist, though the manifest names it. Copy the whole bank.")
    episodes = episode_hashes(job, job.settings.episodes)
    hashes = job.digests.of_all([folder / name for name in names])
    return {f"{path}/{name}": digest for name, digest in zip(names, hashes, strict=True)} | episodes


def build(job: Job[ImportedBank], folder: Path) -> Stats:
    source = job.recipe.resolve(job.settings.path)
    manifest = manifest_in(source)
    record = {"path": job.settings.path, "episodes": job.settings.episodes, "files": job.external_inputs}
    write_json(folder / IMPORT_RECORD, record)
    rows = feature_file(source / manifest.bank).count
    path = job.relative_path(job.settings.path)
    return {"rows": rows, "hidden_size": manifest.hidden_size, "model": manifest.model_path, "bank_folder": path}


@check()
def files_are_as_imported(job: Job[ImportedBank], asset: Asset) -> str:
    """The bank's files and its episode files have the sha256 that they had when imported."""
    recorded = read_json(asset.folder / IMPORT_RECORD)["files"]
    if changes := list(external_changes(recorded, file_hashes(job))):
        raise CheckFailed(f"Since the import, {'; '.join(changes)}. Restore that, or build again to accept it.")
    return f"{len(recorded)} files."


STAGE = Stage(version=1, build=build, external_inputs=file_hashes, preview=preview, show=show)
CHECKS = [files_are_as_imported, *EVERY_BANK]
