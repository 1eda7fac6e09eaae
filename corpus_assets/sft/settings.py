from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import OneOrMore, Positive, Refers, Settings
from corpus_assets.sources.settings import ROW_KINDS
from corpus_assets.tokenizer.settings import TokenizerName


class SftPack(Settings):
    """Conversations in the model's own chat template, with checked loss masks, packed into records."""

    stage = "corpus_assets.sft.build:STAGE"
    checks = "corpus_assets.sft.checks:CHECKS"
    group = "finetuning"

    kind: Literal["sft_pack"]
    sources: Annotated[OneOrMore, Refers(*ROW_KINDS, "rollout_tables")] = Field(
        description="Conversation sources or rollout tables."
    )
    tokenizer: TokenizerName = Field(description="A `tokenizer` entry.")
    sequence_length: Positive = Field(2048, description="Tokens in a record.")
    packing: Literal["best_fit", "none"] = Field("best_fit", description="Several conversations to a record, or one.")
    overlong: Literal["drop", "truncate"] = Field(
        "drop", description="What to do with a conversation longer than a record."
    )
    min_reward: float | None = Field(None, description="The least reward of a rollout that is kept.")
