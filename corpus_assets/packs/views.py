"""Packs as people read them."""

from __future__ import annotations

from typing import Any

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array
from corpus_assets.core.engine import Engine
from corpus_assets.core.errors import RecipeError
from corpus_assets.core.manifest import Asset, read_json
from corpus_assets.core.stage import Job, Shown
from corpus_assets.packs.agreement import tokenizer_sha256
from corpus_assets.packs.documents import Documents
from corpus_assets.packs.format import METADATA, SPLITS, Pack, read_import_record
from corpus_assets.packs.opening import is_imported, pack_of
from corpus_assets.shards.format import read_document
from corpus_assets.shards.views import decode
from corpus_assets.tokenizer.format import read_info


def preview(_job: Job[Any], asset: Asset) -> dict[str, str]:
    stats = asset.manifest.stats
    holdout = f"epoch_{stats['holdout_epoch']}" if stats["holdout_epoch"] else "none"
    rows = [
        ("train", "epoch_0", stats["train_pieces"], stats["train_tokens"]),
        ("holdout", holdout, stats["holdout_pieces"], stats["holdout_tokens"]),
    ]
    tables = {"pieces": markdown.table(("split", "folder", "pieces", "tokens"), rows)}
    if asset.manifest.kind == "merged_pack":
        keys = ("name", "path", "offset", "tokens", "train_docs", "holdout_docs")
        sources = read_json(asset.folder / METADATA)["sources"]
        tables["sources"] = markdown.table(keys, ([source[key] for key in keys] for source in sources))
    return tables


def show(job: Job[Any], asset: Asset, split: str, index: int) -> Shown:
    pack = pack_of(job, asset)
    pieces = pack.split(split)
    if index >= len(pieces):
        raise RecipeError(f"{asset.name} has {len(pieces):,} {split} pieces, from 0; there is no {index}.")
    start, ids = int(pieces.starts[index]), pack.piece(pieces, index)
    facts = {"start": str(start), "length": str(len(ids))} | _provenance(job, asset, start)
    text = _decoded(job, pack, ids)
    if text is None:
        name = pack.metadata.tokenizer_info.name_or_path
        facts["as"] = f"ids, since the recipe has built no tokenizer {name}"
    return Shown(facts, [(" ".join(map(str, ids.tolist())) if text is None else text, True)])


def _provenance(job: Job[Any], asset: Asset, position: int) -> dict[str, str]:
    """Where the token at this position came from, through any number of merges."""
    if is_imported(asset):
        return {"pack": read_import_record(asset.folder).path}
    if asset.manifest.kind == "merged_pack":
        sources = read_json(asset.folder / METADATA)["sources"]
        source = next(source for source in reversed(sources) if source["offset"] <= position)
        if source["name"] not in job.recipe.assets:
            return {"pack": source["path"]}
        job.input(source["name"])
        earlier = Engine(job.recipe, job.observer).as_published(source["name"])
        return {"pack": source["path"]} | _provenance(*earlier, position - source["offset"])
    train, validation = (Documents(job.input(job.settings.shards).folder, split) for split in SPLITS)
    documents, position = (train, position) if position < train.tokens else (validation, position - train.tokens)
    record = read_document(documents.stream.documents, documents.holding(position))
    return {key: str(record[key]) for key in ("source", "file", "row")}


def _decoded(job: Job[Any], pack: Pack, ids: Array) -> str | None:
    wanted, sha256 = pack.metadata.tokenizer_info, tokenizer_sha256(pack)
    for name in job.recipe.assets:
        if (asset := job.store.published(name)) and asset.manifest.kind == "tokenizer":
            info = read_info(asset.folder)
            if info.sha256 == sha256 or (not sha256 and info.name == wanted.name_or_path):
                return decode(info, ids)
    return None
