"""What `AutoTokenizer` makes of a tokenizer's files. It runs in the sidecar process.

A model's tokenizer class often takes only the vocabulary from tokenizer.json and builds the rest from its own code.
The model will be used through that class, so its ids are the right ones.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from corpus_assets.core.process import release_freed_memory
from corpus_assets.tokenizer.round_trips import CASES

FRAMED_TEXT = "a"


@dataclass(frozen=True)
class Origin:
    path: Path  # a folder, or one vocabulary file
    file_name: str | None = None  # for one file, the name under which transformers knows its format
    hub: tuple[str, str] | None = None  # the id and commit of a download; transformers treats some ids specially
    hashes: tuple[tuple[str, str], ...] = ()  # of the files, so that a result is not reused once they change


@dataclass(frozen=True)
class AutoLoaded:
    class_name: str
    tokenizer_json: bytes | None  # none for a class that is written in Python
    named_tokens: dict[str, str]
    extra_tokens: list[str]
    probes: dict[str, list[int]]  # some texts and their ids, with no special tokens added
    framed: list[int]  # the ids of FRAMED_TEXT with them


def load_with_transformers(origin: Origin) -> AutoLoaded | str:
    """The reason, where transformers cannot load it."""
    os.environ.setdefault("TIKTOKEN_CACHE_DIR", "")  # Tiktoken would keep a file's contents for ever, by its path.
    try:
        with TemporaryDirectory() as scratch:
            if origin.file_name:
                (Path(scratch) / origin.file_name).symlink_to(origin.path.resolve())
            return _described(_load(origin, scratch if origin.file_name else str(origin.path)))
    except Exception as error:  # transformers raises every type there is.
        return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
    finally:
        release_freed_memory()


def apply_chat_template(folder: Path, calls: list[dict[str, Any]]) -> list[Any]:
    """Of a tokenizer that we published, with each of these sets of arguments."""
    from transformers import PreTrainedTokenizerFast  # The class that the folder names.

    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    options: dict[str, Any] = {"return_dict": False, "tokenizer_kwargs": {"verbose": False}}
    return [tokenizer.apply_chat_template(**arguments, **options) for arguments in calls]


def _load(origin: Origin, folder: str) -> Any:
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    name, revision = origin.hub or (folder, None)
    load = partial(
        transformers.AutoTokenizer.from_pretrained,
        name,
        revision=revision,
        local_files_only=True,
        trust_remote_code=False,
    )
    try:
        tokenizer: Any = load(mistral_format=False)
        # Left to itself, transformers reads a Mistral model's Tekken file with a class that has no tokenizer.json.
        if (Path(folder) / "tekken.json").exists() and (Path(folder) / "config.json").exists():
            usual = load()
            if usual.encode(FRAMED_TEXT)[0] == usual.bos_token_id != tokenizer.encode(FRAMED_TEXT)[0]:
                tokenizer.bos_token, tokenizer.add_bos_token = usual.bos_token, True
        return tokenizer
    finally:
        transformers.logging.set_verbosity(verbosity)


def _described(tokenizer: Any) -> AutoLoaded:
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        backend.no_truncation()
        backend.no_padding()
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None
    named = {key: token for key, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    # Pipelines differ most in what they do at the start of a text and after a special token.
    texts = [
        *CASES,
        " 1  23   456\n\n7",
        *(f"{token}Hi {token} there{token}\n" for token in tokenizer.all_special_tokens[:6]),
    ]
    return AutoLoaded(
        class_name=type(tokenizer).__name__,
        tokenizer_json=backend.to_str().encode() if backend else None,
        named_tokens=named,
        extra_tokens=[token for token in tokenizer.all_special_tokens if token not in named.values()],
        probes={text: tokenizer.encode(text, add_special_tokens=False, verbose=False) for text in texts},
        framed=tokenizer.encode(FRAMED_TEXT),
    )
