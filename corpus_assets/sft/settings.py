from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import OneOrMore, Positive, Refers, Settings
from corpus_assets.shards.settings import Weights, weight_conflicts
from corpus_assets.tokenizer.settings import MaxUnknown, TokenizerName

MAX_SEQUENCE_LENGTH = 1 << 24


class SftPack(Settings):
    """Conversations in the model's own chat template, with checked loss masks, packed into records."""

    stage = "corpus_assets.sft.build:STAGE"
    checks = "corpus_assets.sft.checks:CHECKS"
    group = "finetuning"

    kind: Literal["sft_pack"]
    sources: Annotated[OneOrMore, Refers("rows", "rollout_tables")] = Field(
        description="Conversation sources or rollout tables. Of equal rows, the earlier source's stays."
    )
    tokenizer: TokenizerName = Field(description="A `tokenizer` entry.")
    sequence_length: Positive = Field(2048, description="Tokens in a record.")
    packing: Literal["best_fit", "none"] = Field("best_fit", description="Several conversations to a record, or one.")
    overlong: Literal["drop", "truncate"] = Field(
        "drop", description="What to do with a conversation longer than a record."
    )
    turns: Literal["all", "last", "each"] = Field(
        "all",
        description="Train on all replies in one example, on the last alone, or on each in an example of its own.",
    )
    train_tokens: Positive | None = Field(None, description="A budget for the training split, prompts included.")
    weights: Weights = None
    max_unknown: MaxUnknown = 0.01
    min_reward: float | None = Field(
        None, allow_inf_nan=False, description="The least reward of a rollout that is kept. Required with rollouts."
    )

    @property
    def obeys_holdouts(self) -> bool:
        return True

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        yield from weight_conflicts(self, kinds)
        rollouts = [name for name in self.sources if kinds.get(name) == "rollout_tables"]
        if rollouts and self.min_reward is None:
            yield "min_reward", f"is required, as {rollouts[0]} holds rollouts; set the least reward to train on"
        if not rollouts and self.min_reward is not None and all(name in kinds for name in self.sources):
            yield "min_reward", "applies to `rollout_tables` alone, and none is in `sources`; remove it"
        if self.turns == "each" and self.overlong == "truncate":
            yield "overlong", "would cut off the one reply that an example of `turns: each` trains on; use `drop`"
        if repeated := [name for name in self.sources if self.sources.count(name) > 1]:
            yield "sources", f"names {repeated[0]} twice; remove one"
        if not 2 <= self.sequence_length <= MAX_SEQUENCE_LENGTH:
            yield "sequence_length", f"should be from 2 to {MAX_SEQUENCE_LENGTH:,}"
