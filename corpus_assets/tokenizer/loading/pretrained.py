"""Reads a tokenizer that was made elsewhere, so that its ids are those of `AutoTokenizer` on the original."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from tokenizers import AddedToken
from tokenizers import Tokenizer as Backend
from tokenizers.models import Unigram

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_json
from corpus_assets.core.markdown import format_list
from corpus_assets.core.stage import Job
from corpus_assets.tokenizer.engines.reference import load_reference
from corpus_assets.tokenizer.format import CONFIG, TEMPLATE
from corpus_assets.tokenizer.loading.auto import FRAMED_TEXT, AutoLoaded, Origin, load_with_transformers
from corpus_assets.tokenizer.loading.locating import (
    COMPANIONS,
    companion_folder,
    json_file,
    locate,
    origin_for_transformers,
)
from corpus_assets.tokenizer.loading.pipelines import completed, differences
from corpus_assets.tokenizer.loading.ranks import design_of, with_pattern
from corpus_assets.tokenizer.settings import EOS, Tokenizer

_USUAL_EOS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", EOS, "[SEP]")


@dataclass(frozen=True)
class Loaded:
    tokenizer_json: bytes
    named_tokens: dict[str, str]
    extra_tokens: list[str]
    template: str | None
    context: int | None
    commit: str | None  # on the hub
    transformers_ids: dict[str, list[int]]  # some texts, and what `AutoTokenizer` gave for them on the original


def begin_loading(job: Job[Tokenizer]) -> None:
    path = job.recipe.resolve(job.settings.pretrained or "")
    if not path.exists():
        job.workers.sidecar.warm()
    elif origin := origin_for_transformers(job, path, None):
        job.workers.sidecar.begin(load_with_transformers, origin)


def load_pretrained(job: Job[Tokenizer]) -> Loaded:
    path, commit = locate(job)
    folder, file = companion_folder(path), json_file(path)
    found = {
        name: _read_config(folder / name)
        for name in COMPANIONS
        if folder and name.endswith(".json") and (folder / name).exists()
    }
    config = found.get("special_tokens_map.json", {})
    config |= {key: value for key, value in found.get(CONFIG, {}).items() if value is not None}
    raw = _read_tokenizer_json(job, file) if file else None
    auto = _ask_transformers(job, origin_for_transformers(job, path, commit), has_json=raw is not None)
    config |= auto.named_tokens if auto else {}
    tokenizer_json = _agreed(job, raw, auto, config, found.get("config.json", {}))
    tokenizer_json = _with_special_tokens(job, tokenizer_json)
    named = _named_tokens(load_reference(tokenizer_json, False), config, found.get("config.json", {}))
    named["eos_token"] = _eos_token(job, load_reference(tokenizer_json, False), named)
    tokenizer_json = completed(tokenizer_json, [], list(named.values()))
    if raw is None and auto and len(auto.framed) == 1 and not found:
        job.observer.note(
            f"With no config beside it, {job.settings.pretrained} puts no BOS before a text. For a Llama, Mistral or "
            "Gemma model, add its tokenizer_config.json, or set `bos: true` on token shards."
        )
    extra = dict.fromkeys([*(auto.extra_tokens if auto else ()), *job.settings.special_tokens])
    context = config.get("model_max_length")
    return Loaded(
        tokenizer_json,
        named,
        [token for token in extra if token not in named.values()],
        _template(folder, config, found.get("chat_template.json", {})),
        context if isinstance(context, int) and context < 2**31 else None,
        commit,
        _comparable_probes(job, auto),
    )


def _read_config(path: Path) -> dict[str, Any]:
    if not isinstance(config := read_json(path), dict):
        raise CorpusError(f"{path} does not hold a JSON object. Mend or restore the file.")
    return config


def _read_tokenizer_json(job: Job[Tokenizer], file: Path) -> bytes:
    raw = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        load_reference(raw, False)
    except Exception as error:  # `tokenizers` raises no narrower type
        raise CorpusError(
            f"{job.settings.pretrained} is not a tokenizer.json ({error}). Save the tokenizer again."
        ) from error
    return raw


def _ask_transformers(job: Job[Tokenizer], origin: Origin | None, *, has_json: bool) -> AutoLoaded | None:
    name = job.settings.pretrained
    auto = origin and job.workers.sidecar.run(load_with_transformers, origin)
    if has_json:
        if isinstance(auto, str):
            job.observer.note(f"transformers cannot load {name} ({auto}), so its tokenizer.json is used as it is.")
        return auto if isinstance(auto, AutoLoaded) else None
    if isinstance(auto, AutoLoaded) and auto.tokenizer_json:
        return _with_design(job, auto, origin)
    reason = f"its class, {auto.class_name}, is written in Python" if isinstance(auto, AutoLoaded) else str(auto)
    if "mistral-common" in reason:
        raise CorpusError(f"To convert the Tekken file of {name}, install corpus-assets with its `mistral` extra.")
    raise CorpusError(
        f"{name} has no tokenizer.json, and transformers could not convert it ({reason}). "
        "Check that the vocabulary file is whole, and that the model's tokenizer_config.json lies beside it."
    )


def _with_design(job: Job[Tokenizer], auto: AutoLoaded, origin: Origin | None) -> AutoLoaded:
    """Fill in what a bare tiktoken file does not say. One that `AutoTokenizer` reads by itself keeps its pattern."""
    tokenizer_json = auto.tokenizer_json or b""
    if not (design := design_of(tokenizer_json)):
        return auto
    if origin and origin.path.suffix == ".tiktoken":
        tokenizer_json, auto = with_pattern(tokenizer_json, design.pattern), replace(auto, probes={})
    else:
        design = design._replace(name="cl100k")
    added = [] if job.settings.special_tokens else list(design.special_tokens)
    if job.settings.eos_token and job.settings.eos_token not in [*added, *job.settings.special_tokens]:
        added[-1:] = [job.settings.eos_token]
    job.observer.note(
        f"A tiktoken file has no split pattern and no special tokens. {job.settings.pretrained} gets the pattern of "
        f"{design.name}, and {format_list(added + job.settings.special_tokens)} as its next ids; "
        "`special_tokens` sets others."
    )
    return replace(auto, tokenizer_json=completed(tokenizer_json, [], added))


def _agreed(
    job: Job[Tokenizer], raw: bytes | None, auto: AutoLoaded | None, config: dict[str, Any], model: dict[str, Any]
) -> bytes:
    """The file wherever it gives transformers' ids, so that its sha256 stays; else what transformers made of it."""
    theirs = auto and auto.tokenizer_json
    if raw is None:
        return theirs or b""
    declared = sorted(config.get("added_tokens_decoder", {}).items(), key=lambda item: int(item[0]))
    named = _named_tokens(load_reference(raw, False), config, model)
    ours = completed(raw, [AddedToken(**fields) for _, fields in declared], list(named.values()))
    if not auto or not theirs:
        return ours
    backend = load_reference(ours, False)
    parts = differences(backend, theirs) or ["post_processor"] * (backend.encode(FRAMED_TEXT).ids != auto.framed)
    if not parts:
        return ours
    job.observer.note(
        f"transformers' {auto.class_name} differs from the tokenizer.json of {job.settings.pretrained} in its "
        f"{' and '.join(parts)}. Its ids are used, as they are the ones that the model will be given."
    )
    return theirs


def _with_special_tokens(job: Job[Tokenizer], tokenizer_json: bytes) -> bytes:
    if not job.settings.special_tokens:
        return tokenizer_json
    extended = completed(tokenizer_json, [], job.settings.special_tokens)
    before, after = (load_reference(each, False).get_vocab_size() for each in (tokenizer_json, extended))
    if after > before:
        job.observer.note(
            f"`special_tokens` takes the vocabulary from {before:,} to {after:,} entries. Resize the model's "
            f"embeddings before training, with `model.resize_token_embeddings({after})`."
        )
    return extended


def _comparable_probes(job: Job[Tokenizer], auto: AutoLoaded | None) -> dict[str, list[int]]:
    """Those that spell no token which the recipe adds."""
    added = [*job.settings.special_tokens, *filter(None, [job.settings.eos_token])]
    probes = auto.probes if auto else {}
    return {text: ids for text, ids in probes.items() if not any(token in text for token in added)}


def _template(folder: Path | None, config: dict[str, Any], legacy: dict[str, Any]) -> str | None:
    saved = (folder / TEMPLATE).read_text("utf-8-sig") if folder and (folder / TEMPLATE).exists() else None
    template = saved or config.get("chat_template") or legacy.get("chat_template")
    if isinstance(template, list):
        return next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template


def _named_tokens(backend: Backend, config: dict[str, Any], model: dict[str, Any]) -> dict[str, str]:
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
    return named


def _eos_token(job: Job[Tokenizer], backend: Backend, named: dict[str, str]) -> str:
    name, token = job.settings.pretrained, job.settings.eos_token or named.get("eos_token")
    usual = [spelling for spelling in _USUAL_EOS if backend.token_to_id(spelling) is not None]
    if token is None and len(usual) == 1:
        job.observer.note(f"{name} names no EOS token, so {usual[0]} is used. `eos_token` sets another.")
        return usual[0]
    if token is None or backend.token_to_id(token) is None:
        specials = [added.content for added in backend.get_added_tokens_decoder().values() if added.special]
        problem = f"has no token {token!r}" if token else "names no EOS token"
        raise CorpusError(
            f"{name} {problem}. Set `eos_token` to one of: {format_list(specials, 12)}; "
            "or to one that `special_tokens` adds."
        )
    return token


def _unknown_token(backend: Backend) -> str | None:
    if not isinstance(backend.model, Unigram):
        return getattr(backend.model, "unk_token", None)
    number = msgspec.json.decode(backend.to_str(), type=_Config).model.unk_id  # The model has no attribute for it.
    return None if number is None else backend.id_to_token(number)


class _Model(msgspec.Struct):
    unk_id: int | None = None


class _Config(msgspec.Struct):
    model: _Model
