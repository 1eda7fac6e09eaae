from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, PlainValidator

from corpus_assets.core.settings import OneOrMore, Positive, Refers, Settings, Weight
from corpus_assets.sources.settings import Sources
from corpus_assets.tokenizer.settings import MaxUnknown, TokenizerName


def _bos(value: object) -> object:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError("use `auto`, `true` or `false`")
    return value


class Mixture(Protocol):
    """The settings of a kind that shares a budget of tokens among its sources."""

    @property
    def sources(self) -> list[str]: ...
    @property
    def train_tokens(self) -> int | None: ...
    @property
    def weights(self) -> dict[str, float] | None: ...


Weights = Annotated[
    dict[str, Weight] | None,
    Field(description="Shares of `train_tokens`, for entries of `sources` or for the sources that they came from."),
]


def weight_conflicts(settings: Mixture, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Which sources lie behind a curated entry shows only in its rows, so the build checks the rest."""
    if (weights := settings.weights) is None:
        return
    if not settings.train_tokens:
        yield "weights", "are shares of `train_tokens`; set that too"
    others = [name for name in weights if name not in settings.sources]
    unweighted = [name for name in settings.sources if name not in weights]
    curated = [name for name in unweighted if kinds.get(name) not in ("source", "rollout_tables")]
    if any(kinds.get(name) != "source" for name in others) or bool(others) != bool(unweighted) or curated != unweighted:
        listed = ", ".join(settings.sources)
        yield "weights", f"should give a share to each of `sources`, or to each `source` that it came from: {listed}"


class TokenShards(Settings):
    """One stream of token ids for each split: deduplicated, leak-free and shuffled."""

    stage = "corpus_assets.shards.build:STAGE"
    checks = "corpus_assets.shards.checks:CHECKS"
    group = "pretraining"

    kind: Literal["token_shards"]
    sources: Sources = Field(description="The sources to tokenize. Of equal rows, the earlier source's stays.")
    tokenizer: TokenizerName = Field(description="A `tokenizer` entry.")
    context: Positive = Field(1024, description="The window length; the stream is padded to a whole window.")
    shard_tokens: Positive = Field(256_000_000, description="Tokens in each file, a multiple of `context`.")
    train_tokens: Positive | None = Field(None, description="A budget for the training split, EOS included.")
    weights: Weights = None
    after: Annotated[OneOrMore | None, Refers("token_shards")] = Field(
        None, description="Earlier stages of training. Rows that they did not use are taken first."
    )
    bos: Annotated[Literal["auto"] | bool, PlainValidator(_bos, json_schema_input_type=Literal["auto"] | bool)] = Field(
        "auto",
        description="Whether BOS opens each record: `true`, `false`, or `auto` for where the tokenizer adds one.",
    )
    max_unknown: MaxUnknown = 0.01
    # Pydantic keeps the name `model_config` for itself.
    transformers_config: str | dict[str, Any] | None = Field(
        None, alias="model_config", description="A transformers config (file, folder or mapping) to fill in."
    )

    @property
    def obeys_holdouts(self) -> bool:
        return True

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if self.shard_tokens < self.context or (
            self.shard_tokens % self.context and "shard_tokens" in self.model_fields_set
        ):
            nearest = max(1, round(self.shard_tokens / self.context)) * self.context
            yield "shard_tokens", f"should be a multiple of `context` ({self.context}), such as {nearest}"
        yield from weight_conflicts(self, kinds)
