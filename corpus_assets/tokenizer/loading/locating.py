"""Finds the files of a pretrained tokenizer, on this machine or on the hub."""

from __future__ import annotations

import re
from pathlib import Path

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.hub import hub_timeouts
from corpus_assets.core.stage import Job
from corpus_assets.tokenizer.format import CONFIG, TEMPLATE, TOKENIZER_JSON
from corpus_assets.tokenizer.loading.auto import Origin
from corpus_assets.tokenizer.settings import Tokenizer

COMPANIONS = (CONFIG, "special_tokens_map.json", "config.json", TEMPLATE, "chat_template.json", "added_tokens.json")
TIKTOKEN = "tiktoken.model"
# Vocabularies that can stand alone, each with the name under which transformers reads that format.
_SINGLE_FILES = {
    "*.model": "tokenizer.model",
    "*.model.v*": "tokenizer.model",
    "tekken*.json": "tekken.json",
    "*.tiktoken": TIKTOKEN,
}
_VOCABULARIES = ("vocab.json", "merges.txt", "vocab.txt", *_SINGLE_FILES)
_STANDARD_NAMES = (
    TOKENIZER_JSON,
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
    *_SINGLE_FILES.values(),
)


def local_files(job: Job[Tokenizer]) -> list[Path]:
    """What is read from this machine: nothing for a hub id."""
    path = job.recipe.resolve(job.settings.pretrained or "")
    if not job.settings.pretrained or not path.exists():
        return []
    folder = companion_folder(path)
    return _matching(folder, TOKENIZER_JSON, *COMPANIONS, *_VOCABULARIES) if folder else [path]


def locate(job: Job[Tokenizer]) -> tuple[Path, str | None]:
    """The file or folder, and its commit if it came from the hub."""
    name = job.settings.pretrained or ""
    if job.recipe.resolve(name).exists():
        return job.recipe.resolve(name), None
    folder = _download(name, _first_commit(job) or job.settings.revision)
    return folder, folder.name


def companion_folder(path: Path) -> Path | None:
    """Files beside a vocabulary of a standard name describe it; beside any other, they may describe another."""
    if path.is_dir():
        return path
    return path.parent if path.name in _STANDARD_NAMES else None


def json_file(path: Path) -> Path | None:
    """The tokenizer.json, under whatever name, unless the vocabulary has to be converted."""
    folder = companion_folder(path)
    if folder:
        return folder / TOKENIZER_JSON if (folder / TOKENIZER_JSON).exists() else None
    return None if any(map(path.match, _SINGLE_FILES)) else path


def origin_for_transformers(job: Job[Tokenizer], path: Path, commit: str | None) -> Origin | None:
    """None for a tokenizer.json that nothing describes: there is no class to read it another way."""
    name, folder, hashes = job.settings.pretrained or "", companion_folder(path), tuple(job.external_inputs.items())
    if json_file(path):
        described = folder and _matching(folder, *COMPANIONS)
        return Origin(folder, hub=(name, commit) if commit else None, hashes=hashes) if folder and described else None
    files = _matching(folder, *_VOCABULARIES) if folder else [path]
    if not files:
        raise CorpusError(
            f"{name} has no tokenizer.json, and no vocabulary to convert: tokenizer.model, tekken.json, a .tiktoken "
            "file, or vocab.json with merges.txt. Give the folder that holds the model's tokenizer."
        )
    if folder and (len(files) > 1 or (files[0].name in _STANDARD_NAMES and _matching(folder, *COMPANIONS))):
        return Origin(folder, hashes=hashes)
    file_name = next((known for pattern, known in _SINGLE_FILES.items() if files[0].match(pattern)), files[0].name)
    return Origin(files[0], TIKTOKEN if files[0].name == TIKTOKEN else file_name, hashes=hashes)


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern)})


def _first_commit(job: Job[Tokenizer]) -> str | None:
    """A new template or a damaged folder must not take up what has been pushed to the hub since."""
    if not job.retrain and (locked := job.lock.value(job.name)):
        return locked["commit"]
    wanted = job.settings.as_json()
    for asset in [] if job.retrain else job.store.kept_versions(job.name):
        if all(asset.manifest.fingerprint.settings.get(key) == wanted.get(key) for key in ("pretrained", "revision")):
            return asset.manifest.stats.get("commit")
    return None


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    fix = "Check the spelling, `revision` and your connection; a gated model needs `hf auth login`."
    if name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise CorpusError(f"`pretrained: {name}` does not exist. Paths are relative to the recipe file.")
    try:
        with disable_progress_bars(), hub_timeouts():
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=[TOKENIZER_JSON, *COMPANIONS]))
            if not (folder / TOKENIZER_JSON).exists():
                snapshot_download(name, revision=revision, allow_patterns=list(_VOCABULARIES))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise CorpusError(f"`pretrained: {name}` is no path here, and the hub said: {reason} {fix}") from error
    return folder
