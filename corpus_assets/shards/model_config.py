"""Fills a transformers config with what the shards fix: vocabulary size, special ids and context."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_json, write_json
from corpus_assets.core.stage import Job
from corpus_assets.shards.settings import TokenShards
from corpus_assets.tokenizer.format import TokenizerInfo

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")


def config_hash(job: Job[TokenShards]) -> dict[str, str]:
    name = job.settings.transformers_config
    return {name: job.digests.of(_path(job, name))} if isinstance(name, str) else {}


def write_model_config(job: Job[TokenShards], folder: Path, tokenizer: TokenizerInfo) -> None:
    given = job.settings.transformers_config
    if given is None:
        return
    config: Any = read_json(_path(job, given)) if isinstance(given, str) else dict(given)
    if not isinstance(config, dict) or "model_type" not in config:
        raise CorpusError("`model_config` has no `model_type`. Give a transformers config.json, or its keys.")
    text: dict[str, Any] = dict(config.get("text_config") or config)
    text |= {"vocab_size": tokenizer.vocab_size, "bos_token_id": tokenizer.bos_id, "eos_token_id": tokenizer.eos_id}
    # A model never trains the embedding of its pad id, so EOS must not be named as one.
    text["pad_token_id"] = None if tokenizer.pad_id == tokenizer.eos_id else tokenizer.pad_id
    text |= dict.fromkeys([key for key in _CONTEXT_KEYS if key in text] or _CONTEXT_KEYS[:1], job.settings.context)
    (folder / "model_config").mkdir()
    write_json(
        folder / "model_config/config.json", config | {"text_config": text} if config.get("text_config") else text
    )


def _path(job: Job[TokenShards], name: str) -> Path:
    path = job.recipe.resolve(name)
    path = path / "config.json" if path.is_dir() else path
    if not path.is_file():
        raise CorpusError(f"`model_config: {name}`: {path} does not exist. Paths are relative to the recipe file.")
    return path
