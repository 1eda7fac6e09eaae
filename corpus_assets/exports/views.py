"""The lines to paste into a trainer's config, and an export's records as people read them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from corpus_assets.core.engine import Engine, stage_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.markdown import printable
from corpus_assets.core.stage import Job, Shown
from corpus_assets.exports.format import TRAINER_CONFIG, ExportManifest, read_export_manifest
from corpus_assets.exports.layout import ConfigPaths
from corpus_assets.exports.layouts import LAYOUTS
from corpus_assets.exports.settings import Export
from corpus_assets.tokenizer.lineage import tokenizer_for


def write_trainer_config(folder: Path, manifest: ExportManifest) -> None:
    """The file is part of the asset's hash, so its paths are relative."""
    lines = LAYOUTS[manifest.format].config(manifest, ConfigPaths(".", f"../{manifest.tokenizer}"))
    heading = (
        "# Paths start from the export's folder. `corpus-assets build` prints these lines with paths that never change."
    )
    (folder / TRAINER_CONFIG).write_bytes("\n".join([heading, *lines, ""]).encode())


def version_paths(job: Job[Any], asset: Asset, tokenizer_entry: str) -> ConfigPaths:
    """The folders of the export's and its tokenizer's versions, whose bytes no later build changes."""
    tokenizer = tokenizer_for(job.store.output, asset)
    tokenizer_folder = tokenizer.folder if tokenizer else job.store.output / tokenizer_entry
    return ConfigPaths(str(job.store.versions.folder(asset.name, asset.manifest.sha256)), str(tokenizer_folder))


def config_text(job: Job[Export], asset: Asset) -> str:
    manifest = read_export_manifest(asset.folder)
    return "\n".join(LAYOUTS[manifest.format].config(manifest, version_paths(job, asset, manifest.tokenizer)))


def advice(job: Job[Export], asset: Asset) -> str:
    return f"lines for the trainer's config, also in {TRAINER_CONFIG}:\n{config_text(job, asset)}"


def preview(job: Job[Export], asset: Asset) -> dict[str, str]:
    return as_preview(config_text(job, asset))


def as_preview(lines: str) -> dict[str, str]:
    text = printable(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return {"trainer_config": f"{fence}\n{text}\n{fence}"}


def show(job: Job[Any], _asset: Asset, split: str, index: int) -> Shown:
    """The input's record, which a check has found the export to hold."""
    job.input(job.settings.input)
    source, asset = Engine(job.recipe, job.observer).as_published(job.settings.input)
    if not (show_input := stage_of(source.settings).show):
        raise CorpusError(f"{asset.name} holds no tokens to show.")
    return show_input(source, asset, split, index)
