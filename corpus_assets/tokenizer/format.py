"""The tokenizer folder: what `AutoTokenizer` loads, and the audit from which other kinds learn its ids."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.manifest import read_json, write_json

TOKENIZER_JSON = "tokenizer.json"
CONFIG = "tokenizer_config.json"
TEMPLATE = "chat_template.jinja"
AUDIT = "tokenizer_audit.json"


@dataclass(frozen=True)
class TokenizerInfo:
    """A published tokenizer, small enough to send to workers."""

    folder: Path
    sha256: str  # of tokenizer.json
    name: str
    vocab_size: int  # the largest id, plus one
    eos_id: int
    pad_id: int  # EOS, where the tokenizer has no pad token
    bos_id: int | None
    added_bos_id: int | None  # what the tokenizer itself puts before a text
    unknown_id: int | None
    template_sha256: str  # of the template and of the special tokens that it may print

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.vocab_size <= 1 << 16 else "<u4")

    @property
    def path(self) -> Path:
        return self.folder / TOKENIZER_JSON


def write_tokenizer(
    folder: Path,
    tokenizer_json: bytes,
    named_tokens: dict[str, str],
    extra_tokens: list[str],
    template: str,
    context: int | None,
) -> None:
    (folder / TOKENIZER_JSON).write_bytes(tokenizer_json)
    (folder / TEMPLATE).write_bytes(template.encode())
    # A model's own class would rebuild the pipeline from its code; this one takes tokenizer.json as it is.
    config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    config |= {"model_input_names": ["input_ids", "attention_mask"]}
    if extra_tokens:  # transformers 4 and 5 both read this key.
        config["additional_special_tokens"] = extra_tokens
    write_json(folder / CONFIG, config | named_tokens | ({"model_max_length": context} if context else {}))


def read_named_tokens(folder: Path) -> dict[str, str]:
    """`eos_token`, `bos_token` and so on, as a chat template sees them."""
    return {key: value for key, value in read_json(folder / CONFIG).items() if key.endswith("_token")}


def read_template(folder: Path) -> str:
    return (folder / TEMPLATE).read_bytes().decode()


def read_info(folder: Path) -> TokenizerInfo:
    audit = read_json(folder / AUDIT)
    ids = audit["named_token_ids"]
    return TokenizerInfo(
        folder=folder,
        sha256=audit["tokenizer_sha256"],
        name=audit["name_or_path"],
        vocab_size=audit["vocab_size"],
        eos_id=ids["eos_token"],
        pad_id=ids.get("pad_token", ids["eos_token"]),
        bos_id=ids.get("bos_token"),
        added_bos_id=audit.get("added_bos_id"),
        unknown_id=ids.get("unk_token"),
        template_sha256=hashlib.sha256(repr((read_template(folder), read_named_tokens(folder))).encode()).hexdigest(),
    )
