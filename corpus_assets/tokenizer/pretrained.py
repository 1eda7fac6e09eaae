"""Reads a tokenizer that was made elsewhere, without importing transformers unless it has to be converted."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from tokenizers import AddedToken
from tokenizers import Tokenizer as Backend
from tokenizers.models import Unigram

from corpus_assets.core.checks import some
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_json
from corpus_assets.core.stage import Job
from corpus_assets.tokenizer.format import CONFIG, TEMPLATE, TOKENIZER_JSON
from corpus_assets.tokenizer.reference import load_reference
from corpus_assets.tokenizer.settings import EOS, Tokenizer

_COMPANIONS = (CONFIG, "special_tokens_map.json", "config.json", TEMPLATE, "chat_template.json")
_CONVERTIBLE = ("vocab.json", "merges.txt", "vocab.txt", "added_tokens.json", "*.model")
_USUAL_EOS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", EOS, "[SEP]")


@dataclass(frozen=True)
class Pretrained:
    tokenizer_json: bytes
    named_tokens: dict[str, str]
    template: str | None
    context: int | None
    commit: str | None  # on the hub


def local_files(job: Job[Tokenizer]) -> list[Path]:
    """What is read from this machine: nothing for a hub id."""
    path = job.recipe.resolve(job.settings.pretrained or "")
    if not job.settings.pretrained or not path.exists():
        return []
    folder = _companion_folder(path)
    patterns = (TOKENIZER_JSON, *_COMPANIONS, *_CONVERTIBLE)
    return sorted(file for pattern in patterns for file in folder.glob(pattern)) if folder else [path]


def load_pretrained(job: Job[Tokenizer]) -> Pretrained:
    name = job.settings.pretrained or ""
    path = job.recipe.resolve(name)
    commit = None
    if not path.exists():
        path = _download(name, _first_commit(job) or job.settings.revision)
        commit = path.name
    folder = _companion_folder(path)
    found = {
        file: _read_config(folder / file)
        for file in _COMPANIONS
        if folder and file.endswith(".json") and (folder / file).exists()
    }
    config = found.get("special_tokens_map.json", {}) | {
        k: v for k, v in found.get(CONFIG, {}).items() if v is not None
    }
    file = path / TOKENIZER_JSON if path.is_dir() else path
    raw = file.read_bytes().removeprefix(b"\xef\xbb\xbf") if file.exists() else _convert(path, name, config)
    try:
        backend = load_reference(raw, False)
    except Exception as error:  # `tokenizers` raises no narrower type
        raise CorpusError(f"{name} is not a tokenizer.json ({error}). Save the tokenizer again.") from error
    named = _named_tokens(job, backend, config, found.get("config.json", {}))
    template = (folder / TEMPLATE).read_text("utf-8-sig") if folder and (folder / TEMPLATE).exists() else None
    template = template or config.get("chat_template") or found.get("chat_template.json", {}).get("chat_template")
    if isinstance(template, list):
        template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
    context = config.get("model_max_length")
    context = context if isinstance(context, int) and context < 2**31 else None
    return Pretrained(_completed(raw, backend, config, named), named, template, context, commit)


def _first_commit(job: Job[Tokenizer]) -> str | None:
    """A new template or a damaged folder must not take up what has been pushed to the hub since."""
    wanted = job.settings.as_json()
    for asset in [] if job.retrain else job.store.kept_versions(job.name):
        if all(asset.manifest.fingerprint.settings.get(key) == wanted.get(key) for key in ("pretrained", "revision")):
            return asset.manifest.stats.get("commit")
    return None


def _read_config(path: Path) -> dict[str, Any]:
    if not isinstance(config := read_json(path), dict):
        raise CorpusError(f"{path} does not hold a JSON object. Mend or restore the file.")
    return config


def _companion_folder(path: Path) -> Path | None:
    """Files beside a tokenizer.json describe it; beside one of another name, they may describe another."""
    if path.is_dir():
        return path
    return path.parent if path.name == TOKENIZER_JSON else None


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    fix = "Check the spelling, `revision` and your connection; a gated model needs `hf auth login`."
    if name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise CorpusError(f"`pretrained: {name}` does not exist. Paths are relative to the recipe file.")
    try:
        with disable_progress_bars():
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=[TOKENIZER_JSON, *_COMPANIONS]))
            if not (folder / TOKENIZER_JSON).exists():
                snapshot_download(name, revision=revision, allow_patterns=list(_CONVERTIBLE))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise CorpusError(f"`pretrained: {name}` is no path here, and the hub said: {reason} {fix}") from error
    return folder


def _convert(folder: Path, name: str, config: dict[str, Any]) -> bytes:
    from transformers import AutoTokenizer

    try:
        if not any(file for pattern in _CONVERTIBLE for file in folder.glob(pattern)):
            raise FileNotFoundError("it has no vocabulary file")
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        config.update(tokenizer.special_tokens_map)
        return str(tokenizer.backend_tokenizer.to_str()).encode()
    except Exception as error:
        raise CorpusError(f"{name} has no tokenizer.json, and none could be made: {error}. Save one there.") from error


def _named_tokens(
    job: Job[Tokenizer], backend: Backend, config: dict[str, Any], model: dict[str, Any]
) -> dict[str, str]:
    named: dict[str, str] = {}
    for key in ("bos_token", "eos_token", "pad_token"):
        number = model.get(f"{key}_id")
        number = number[0] if isinstance(number, list) and number else number
        if isinstance(number, int) and number in backend.get_added_tokens_decoder():
            named[key] = str(backend.id_to_token(number))
    if unknown := _unknown_token(backend):
        named["unk_token"] = unknown
    for key, value in config.items():
        token = value.get("content") if isinstance(value, dict) else value
        if key.endswith("_token") and isinstance(token, str) and backend.token_to_id(token) is not None:
            named[key] = token
    if job.settings.eos_token:
        named["eos_token"] = job.settings.eos_token
    usual = [token for token in _USUAL_EOS if backend.token_to_id(token) is not None]
    if "eos_token" not in named and len(usual) == 1:
        named["eos_token"] = usual[0]
        job.observer.note(
            f"{job.settings.pretrained} names no EOS token, so {usual[0]} is used. `eos_token` sets another."
        )
    if backend.token_to_id(named.get("eos_token", "")) is None:
        specials = [token.content for token in backend.get_added_tokens_decoder().values() if token.special]
        problem = f"has no token {named['eos_token']!r}" if "eos_token" in named else "names no EOS token"
        raise CorpusError(f"{job.settings.pretrained} {problem}. Set `eos_token` to one of: {some(specials, 12)}.")
    return named


def _unknown_token(backend: Backend) -> str | None:
    if not isinstance(backend.model, Unigram):
        return getattr(backend.model, "unk_token", None)
    number = msgspec.json.decode(backend.to_str())["model"]["unk_id"]  # the model has no attribute for it
    return None if number is None else backend.id_to_token(number)


def _completed(raw: bytes, backend: Backend, config: dict[str, Any], named: dict[str, str]) -> bytes:
    """The file as it is, unless it cuts, pads or varies ids, or transformers would load it as something else."""
    present = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    declared = sorted(config.get("added_tokens_decoder", {}).items(), key=lambda item: int(item[0]))
    tokens = [AddedToken(**fields) for _, fields in declared if fields["content"] not in present]
    for content in dict.fromkeys(named.values()):
        if content not in present or not present[content].special:
            tokens.append(AddedToken(content, special=True, normalized=False))
    saved = msgspec.json.decode(raw)
    ids = [token["id"] for token in saved.get("added_tokens", [])]
    dropout = getattr(backend.model, "dropout", None)
    changed = tokens or dropout or saved.get("truncation") or saved.get("padding")
    if not changed and sorted(ids) == sorted(backend.get_added_tokens_decoder()):
        return raw
    backend = Backend.from_buffer(raw)  # the one that was given is shared
    if dropout:  # it skips merges at random, so no two builds would agree
        backend.model.dropout = None
    backend.no_truncation()
    backend.no_padding()
    backend.add_tokens(tokens)
    return str(backend.to_str()).encode()
