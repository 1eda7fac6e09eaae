"""The tokenizer stage."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
from tokenizers import Tokenizer as Backend

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, read_json, write_json
from corpus_assets.core.output.lock import Choice
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.tokenizer.engines.plan import Unsupported
from corpus_assets.tokenizer.engines.reference import load_reference
from corpus_assets.tokenizer.engines.support import plan_for
from corpus_assets.tokenizer.format import AUDIT, TOKENIZER_JSON, write_tokenizer
from corpus_assets.tokenizer.loading.auto import FRAMED_TEXT
from corpus_assets.tokenizer.loading.locating import local_files
from corpus_assets.tokenizer.loading.pretrained import Loaded, begin_loading, load_pretrained
from corpus_assets.tokenizer.round_trips import CASES, failed_round_trips
from corpus_assets.tokenizer.settings import BOS, CHATML_TOKENS, EOS, PAD, Tokenizer
from corpus_assets.tokenizer.training.vocabulary import excludes_held_out_rows, sample_in, vocabulary_for


def external_inputs(job: Job[Tokenizer]) -> dict[str, str]:
    paths = {path.name: path for path in local_files(job)}
    if name := job.settings.chat_template:
        if not job.recipe.resolve(name).is_file():
            raise CorpusError(f"`chat_template: {name}` is no file. Paths are relative to the recipe file.")
        paths[name] = job.recipe.resolve(name)
    return dict(zip(paths, job.digests.of_all(list(paths.values())), strict=True))


def build(job: Job[Tokenizer], folder: Path) -> Stats:
    from corpus_assets.tokenizer.template import ChatTemplate, default_template

    settings = job.settings
    sample: dict[str, Any]
    if settings.pretrained:
        found, sample = load_pretrained(job), {"sample_rows_by_file": {}, "sample_utf8_bytes_by_file": {}}
    else:
        tokenizer_json, sample = vocabulary_for(job)
        named = {"pad_token": PAD, "bos_token": BOS, "eos_token": EOS}
        extra = [token for token in settings.all_special_tokens if token not in named.values()]
        found = Loaded(tokenizer_json, named, extra, None, settings.context, None, {})
    tokenizer_json, named, template = found.tokenizer_json, found.named_tokens, found.template
    if settings.chat_template:
        try:
            template = job.recipe.resolve(settings.chat_template).read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise CorpusError(f"{settings.chat_template} is not UTF-8 ({error}). Save it as UTF-8.") from error
        ChatTemplate(template, named, origin=settings.chat_template)  # A syntax error is reported now.
    # A model that has only just been given ChatML's marks stops at its own EOS alone, so it has to be taught that too.
    new_to_chatml = settings.pretrained and CHATML_TOKENS[-1] in settings.special_tokens
    template = template or default_template(ends_in_eos=bool(new_to_chatml) and named["eos_token"] != CHATML_TOKENS[-1])
    write_tokenizer(folder, tokenizer_json, named, found.extra_tokens, template, found.context)
    audit = _audit(job, tokenizer_json, named, sample) | {"context": found.context}
    audit |= {"transformers_ids": found.transformers_ids} if found.transformers_ids else {}
    write_json(folder / AUDIT, audit)
    try:
        plan_for(tokenizer_json, match_special=False)
        engine = "gigatoken"
    except Unsupported as reason:
        engine = "tokenizers"
        job.observer.note(f"Text will be encoded by `tokenizers`, exact but slower than gigatoken, as {reason}.")
    return {
        "vocab_size": audit["vocab_size"],
        "sample_rows": sum(sample["sample_rows_by_file"].values()),
        "sample_bytes": sum(sample["sample_utf8_bytes_by_file"].values()),
        "engine": engine,
        **({"commit": found.commit} if found.commit else {}),
    }


def _audit(job: Job[Tokenizer], tokenizer_json: bytes, named: dict[str, str], sample: dict[str, Any]) -> dict[str, Any]:
    backend, config = load_reference(tokenizer_json, False), msgspec.json.decode(tokenizer_json)
    specials = {
        token.content: [number] for number, token in sorted(backend.get_added_tokens_decoder().items()) if token.special
    }
    ids = {key: backend.token_to_id(token) for key, token in named.items()}
    vocab = config["model"]["vocab"]
    largest = max(
        [max(vocab.values()) if isinstance(vocab, dict) else len(vocab) - 1, *backend.get_added_tokens_decoder()]
    )
    has_unknown = config["model"].get("unk_token") is not None or config["model"].get("unk_id") is not None
    trained = not job.settings.pretrained
    return {
        "name_or_path": job.settings.pretrained or job.name,
        "algorithm": "byte-level BPE" if trained else type(backend.model).__name__,
        "normalizer": (config.get("normalizer") or {}).get("type"),
        "vocab_size": largest + 1,
        "special_token_ids": specials,
        # GPT-2 calls its EOS the unknown token too, though it can encode everything.
        "named_token_ids": {key: number for key, number in ids.items() if has_unknown or key != "unk_token"},
        "added_bos_id": _added_bos_id(backend, ids.get("bos_token")),
        "no_unknown_token": not has_unknown,
        "training_split_only": trained and excludes_held_out_rows(job, sample),
        "round_trip_cases_passed": len(CASES) - len(failed_round_trips(backend, CASES)),
        "tokenizer_sha256": hashlib.sha256(tokenizer_json).hexdigest(),
        **sample,
    }


def _added_bos_id(backend: Backend, named_bos: int | None) -> int | None:
    """BERT's `[CLS]` is one too, though it goes by another name. Whisper's and NLLB's prefixes are not."""
    encoding = backend.encode(FRAMED_TEXT)
    leading = [
        number
        for number, _ in takewhile(lambda pair: pair[1] is None, zip(encoding.ids, encoding.sequence_ids, strict=True))
    ]
    return leading[0] if leading[:1] == [named_bos] or (named_bos is None and len(leading) == 1) else None


def choice(job: Job[Tokenizer], asset: Asset) -> Choice | None:
    if job.settings.pretrained:
        return Choice({"commit": commit}) if (commit := asset.manifest.stats.get("commit")) else None
    value = {"sha256": asset.manifest.files[TOKENIZER_JSON].sha256} | sample_in(read_json(asset.folder / AUDIT))
    return Choice(value, asset.folder / TOKENIZER_JSON)


def outdated(job: Job[Tokenizer], asset: Asset) -> list[str]:
    """The vocabulary stays, but its audit must not claim what is no longer known."""
    audit = read_json(asset.folder / AUDIT)
    if job.settings.pretrained or audit["training_split_only"] == excludes_held_out_rows(job, sample_in(audit)):
        return []
    return ["other rows are held out, which its audit must say"]


def caution(job: Job[Tokenizer], asset: Asset) -> Iterator[str]:
    before, after = asset.manifest.fingerprint.settings, job.settings.as_json()
    locked = job.lock.value(job.name)
    if locked:
        sha256 = asset.manifest.files[TOKENIZER_JSON].sha256
        changes = locked.get("sha256", sha256) != sha256 or locked.get("commit") != asset.manifest.stats.get("commit")
    else:
        changes = any(before.get(key) != after.get(key) for key in job.settings.locked_fields)
    if changes:
        yield f"ids will change; the present tokenizer stays in {job.store.kept / job.name}"


STAGE = Stage(
    version=2,
    build=build,
    external_inputs=external_inputs,
    head_start=begin_loading,
    frozen=True,
    choice=choice,
    outdated=outdated,
    caution=caution,
)
