"""Finds a filter's models, on this machine or on the hub at the commit that the lock holds."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from corpus_assets.banks.model.files import download_model, model_hashes
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, read_json
from corpus_assets.core.output.lock import Choice
from corpus_assets.core.stage import Job
from corpus_assets.curation.filter.settings import Filter

MODEL_FIELDS = ("language_model", "classifier")


@dataclass(frozen=True)
class Model:
    path: Path  # a folder for transformers, or a file for fastText
    hashes: dict[str, str]
    commit: str | None = None


def local_model(job: Job[Filter], field: str) -> Model | None:
    name = getattr(job.settings, field)
    path = job.recipe.resolve(name or "")
    return _model_at(job, field, path) if name and path.exists() else None


def find_model(job: Job[Filter], field: str) -> Model:
    if model := local_model(job, field):
        return model
    name, published = getattr(job.settings, field), job.store.published(job.name)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise CorpusError(f"`{field}: {name}` does not exist. Paths are relative to the recipe file.")
    is_unchanged = published and published.manifest.fingerprint.settings.get(field) == name
    earlier = published.manifest.stats.get("commits", {}) if published and is_unchanged else {}
    folder = download_model(
        name, (job.lock.value(job.name) or earlier).get(field), field=field, else_fetch=("*.ftz", "*.bin")
    )
    return _model_at(job, field, folder, folder.name)


def _model_at(job: Job[Filter], field: str, path: Path, commit: str | None = None) -> Model:
    if field == "classifier" and (path / "config.json").is_file() and "model_type" in read_json(path / "config.json"):
        return Model(path, model_hashes(path, job.digests.of_all), commit)
    files = [path] if path.is_file() else sorted(path.glob("model.bin")) or [*path.glob("*.bin"), *path.glob("*.ftz")]
    if len(files) != 1:
        raise CorpusError(
            f"`{field}`: {path} holds {len(files)} fastText models. Download the one you mean, and give its file."
        )
    return Model(files[0], {files[0].name: job.digests.of(files[0])}, commit)


def choice(_job: Job[Filter], asset: Asset) -> Choice | None:
    return Choice(commits) if (commits := asset.manifest.stats.get("commits")) else None
