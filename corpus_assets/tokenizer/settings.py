from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import OneOrMore, Positive, Refers, Settings, Share

TokenizerName = Annotated[str, Refers("tokenizer")]
MaxUnknown = Annotated[Share, Field(description="The share of unknown ids past which the build fails.")]
PAD, BOS, EOS = "<|pad|>", "<|bos|>", "<|eos|>"
CHATML_TOKENS = ("<|im_start|>", "<|im_end|>")
OWN_SPECIAL_TOKENS = (PAD, BOS, EOS, *CHATML_TOKENS)
MAX_VOCAB_SIZE = 4_000_000


class Tokenizer(Settings):
    """A Hugging Face tokenizer folder, trained on training rows only or reused. It is frozen once published."""

    stage = "corpus_assets.tokenizer.build:STAGE"
    checks = "corpus_assets.tokenizer.checks:CHECKS"
    group = "tokenizers"

    kind: Literal["tokenizer"]
    train_on: Annotated[OneOrMore | None, Refers("rows")] = Field(None, description="The sources to train on.")
    vocab_size: Positive = Field(32768, description="Entries in a trained vocabulary, special tokens included.")
    sample_bytes: Positive = Field(128_000_000, description="How much text to train on.")
    special_tokens: list[Annotated[str, Field(min_length=2)]] = Field(
        [], description="Further special tokens. With `pretrained`, the model's embeddings need resizing for them."
    )
    context: Positive = Field(1024, description="A trained tokenizer's `model_max_length`.")
    pretrained: str | None = Field(None, description="A hub id, a folder or a vocabulary file to reuse.")
    revision: str | None = Field(None, description="The hub branch, tag or commit of `pretrained`.")
    eos_token: str | None = Field(None, description="The token that ends a record, if not the one `pretrained` names.")
    chat_template: str | None = Field(None, description="A Jinja file that replaces the chat template.")

    @property
    def all_special_tokens(self) -> list[str]:
        return list(dict.fromkeys([*OWN_SPECIAL_TOKENS, *self.special_tokens]))

    @property
    def starts_early(self) -> bool:
        return bool(self.pretrained)

    @property
    def locked_fields(self) -> tuple[str, ...]:
        if self.pretrained:
            return "pretrained", "revision"
        return "train_on", "vocab_size", "sample_bytes", "special_tokens"

    @property
    def obeys_holdouts(self) -> bool:
        return bool(self.train_on)

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if bool(self.train_on) == bool(self.pretrained):
            yield "kind", "a tokenizer needs either `train_on` (sources) or `pretrained` (a hub id or path)"
            return
        mode = "train_on" if self.train_on else "pretrained"
        foreign = ("revision", "eos_token") if self.train_on else ("vocab_size", "sample_bytes", "context")
        for field in self.model_fields_set.intersection(foreign):
            yield field, f"has no effect beside `{mode}`; remove it"
        least = 256 + len(self.all_special_tokens)
        if not least <= self.vocab_size <= MAX_VOCAB_SIZE:
            yield "vocab_size", f"should be from {least} (every byte and special token) to {MAX_VOCAB_SIZE:,}"
