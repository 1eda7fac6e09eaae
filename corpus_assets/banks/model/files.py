"""Finds a model's files and pins them by their hashes, without torch and, once pinned, without the network."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from corpus_assets.banks.model.pipeline import MODULES, module_folders, read_pipeline, require_stock_code
from corpus_assets.banks.settings import FeatureBank
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError, InputChanged
from corpus_assets.core.hub import hub_timeouts
from corpus_assets.core.manifest import Asset
from corpus_assets.core.output.lock import Choice
from corpus_assets.core.stage import Job

PIN = "model.json"
ENCODER_VERSION = 1  # Raise it only when rows were wrong, as every bank is then encoded again.
_DESCRIPTIONS = (
    *(MODULES, "config.json", "config_sentence_transformers.json", "sentence_*_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "bpe.codes", "*.model", "*.spm"),
)
_SAFETENSORS, _PICKLED = ("model*.safetensors", "model.safetensors.index.json"), ("pytorch_model*.bin*",)
Hasher = Callable[[Sequence[Path]], list[str]]


class Prompts(NamedTuple):
    """What goes before a text."""

    document: str
    query: str


class Pin(msgspec.Struct, frozen=True, omit_defaults=True):
    """One exact model."""

    model: str  # This and `revision` are as the recipe gives them.
    revision: str | None
    commit: str | None  # The hub's commit, or None for a local folder.
    pooling: str  # The pooling that the model declares.
    files: dict[str, str]  # The sha256 of each file, by its path within the model.
    # The document and query prompts that it declares. An entry that release 0.1.0 encoded without them has none.
    prompts: tuple[str | None, str | None] | None = None
    framed: bool = False  # Whether a plain model gets its tokenizer's special tokens, which `cls` pooling needs.

    def pooling_for(self, settings: FeatureBank) -> str:
        return settings.pooling or self.pooling

    def fingerprint(self, settings: FeatureBank) -> str:
        """Of all that decides a text's vector, beyond rounding. The model's name and the device do not."""
        pooling = self.pooling_for(settings)
        framed = ["framed"] if self.framed else []
        return cache_key(ENCODER_VERSION, self.files, pooling, settings.precision, settings.max_key_tokens, *framed)

    def prompts_for(self, settings: FeatureBank, default: str) -> Prompts:
        """`default` is the one that the model uses where none is asked for."""
        document, query = self.prompts or (None, None)
        choices = (settings.prompt, document, default), (settings.query_prompt, query, settings.prompt, default)
        return Prompts(*(next(prompt for prompt in each if prompt is not None) for each in choices))


def read_pin(folder: Path) -> Pin | None:
    try:
        return msgspec.json.decode((folder / PIN).read_bytes(), type=Pin)
    except (OSError, ValueError):
        return None


def known_pin(job: Job[FeatureBank]) -> Pin | None:
    """The pin of a folder as it is now, or of a hub model as this entry first used it."""
    settings, folder = job.settings, job.recipe.resolve(job.settings.model)
    if folder.exists():
        if settings.revision:
            raise CorpusError(f"`model: {settings.model}` is a folder, so `revision` has no meaning. Remove it.")
        return _pin(job, folder, None)
    wanted, locked = (settings.model, settings.revision), _locked_commit(job)
    fitting = (pin for pin in _earlier_pins(job) if pin.commit and (pin.model, pin.revision) == wanted)
    pin = next((pin for pin in fitting if locked in (None, pin.commit)), None)
    return pin and msgspec.structs.replace(pin, framed=_is_framed(settings, pin.files))


def _locked_commit(job: Job[FeatureBank]) -> str | None:
    return (job.lock.value(job.name) or {}).get("commit")


def choice(_job: Job[FeatureBank], asset: Asset) -> Choice | None:
    pin = read_pin(asset.folder)
    return Choice({"commit": pin.commit, "declared_prompts": bool(pin.prompts)}) if pin and pin.commit else None


def _is_framed(settings: FeatureBank, files: dict[str, str]) -> bool:
    return settings.pooling == "cls" and MODULES not in files


def pinned_model(job: Job[FeatureBank]) -> tuple[Pin, Path]:
    """The model and its folder, downloaded if need be."""
    settings = job.settings
    if pin := known_pin(job):
        folder = folder_of(pin, job.recipe.resolve(settings.model), job.digests.of_all)
        return _pin(job, folder, pin.commit), folder
    folder = download_model(settings.model, _locked_commit(job) or settings.revision)
    return _pin(job, folder, folder.name), folder


def _earlier_pins(job: Job[FeatureBank]) -> list[Pin]:
    folders = [*sorted((job.store.kept / job.name).glob("*/")), job.store.output / job.name]
    return [pin for folder in folders if (pin := read_pin(folder))]


def folder_of(pin: Pin, local: Path, hash_all: Hasher) -> Path:
    """Where this machine has exactly the pinned files."""
    if pin.commit is None:
        if not local.is_dir() or model_hashes(local, hash_all) != pin.files:
            raise InputChanged(f"The model in {local} has changed or gone. Build again.")
        return local
    from huggingface_hub import snapshot_download

    with suppress(OSError):  # The model is not in this machine's cache.
        cached = snapshot_download(pin.model, revision=pin.commit, allow_patterns=[*pin.files], local_files_only=True)
        if model_hashes(Path(cached), hash_all) == pin.files:
            return Path(cached)
    folder = download_model(pin.model, pin.commit)
    if model_hashes(folder, hash_all) != pin.files:
        raise CorpusError(
            f"The files in {folder} are not those that the bank was encoded with. "
            f"Delete {folder.parent.parent}, so that they are downloaded again."
        )
    return folder


def _pin(job: Job[FeatureBank], folder: Path, commit: str | None) -> Pin:
    pipeline = read_pipeline(folder)
    if not (pipeline.transformer / "config.json").is_file() or not _weights(pipeline.transformer):
        raise CorpusError(
            f"`model: {job.settings.model}` has no config.json with model.safetensors or pytorch_model.bin beside it. "
            "Give a folder that `save_pretrained` wrote, or a hub id."
        )
    settings, files = job.settings, model_hashes(folder, job.digests.of_all)
    require_stock_code(pipeline, settings.model)
    declared = (pipeline.document_prompt, pipeline.query_prompt)
    # Whatever was trained on a bank depends on its vectors, so an entry keeps to the prompts that it first had.
    prompts = next(
        (pin.prompts for pin in _earlier_pins(job) if pin.files == files), declared if any(declared) else None
    )
    if commit and (locked := job.lock.value(job.name)):
        prompts = declared if locked["declared_prompts"] else None
    return Pin(
        settings.model,
        settings.revision,
        commit,
        "+".join(pipeline.poolings),
        files,
        prompts,
        _is_framed(settings, files),
    )


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]


def _weights(folder: Path) -> list[Path]:
    return _matching(folder, _SAFETENSORS) or _matching(folder, _PICKLED)


def model_hashes(folder: Path, hash_all: Hasher) -> dict[str, str]:
    folders = {folder, *(path for _, path in module_folders(folder))}
    paths = sorted({path for each in folders for path in [*_matching(each, _DESCRIPTIONS), *_weights(each)]})
    return {path.relative_to(folder).as_posix(): digest for path, digest in zip(paths, hash_all(paths), strict=True)}


def download_model(name: str, revision: str | None, *, field: str = "model", else_fetch: Sequence[str] = ()) -> Path:
    """Only what is run: repositories often hold the same weights in five formats. `else_fetch` is for other models."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    def fetch(patterns: Sequence[str]) -> Path:
        in_modules = [f"[0-9]*_*/{pattern}" for pattern in patterns]
        return Path(snapshot_download(name, revision=revision, allow_patterns=[*patterns, *in_modules]))

    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise CorpusError(f"`model: {name}` does not exist. Paths are relative to the recipe file.")
    try:
        with disable_progress_bars(), hub_timeouts():
            folder = fetch([*_DESCRIPTIONS, *_SAFETENSORS])
            modules = module_folders(folder) or [("Transformer", folder)]
            if not all(_weights(path) for kind, path in modules if kind in ("Transformer", "Dense", "LayerNorm")):
                fetch(_PICKLED)
            if else_fetch and not _weights(folder):
                fetch(else_fetch)
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise CorpusError(
            f"`{field}: {name}` is no folder here, and the hub said: {reason} Check the spelling (owner/name), "
            "`revision` and your connection; a gated model needs `hf auth login`."
        ) from error
    return folder
