from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import OneOrMore, Positive, Refers, Settings
from corpus_assets.sft.settings import SftPack
from corpus_assets.tokenizer.settings import MaxUnknown, TokenizerName


class PreferencePack(Settings):
    """Prompts with a chosen and a rejected answer, or with one labelled answer, in the model's own chat template."""

    stage = "corpus_assets.preferences.build:STAGE"
    checks = "corpus_assets.preferences.checks:CHECKS"
    group = "finetuning"
    produces = "preferences"

    kind: Literal["preference_pack"]
    sources: Annotated[OneOrMore, Refers("rows", "rollout_tables")] = Field(
        description="Sources of pairs or of labelled answers, or rollout tables."
    )
    tokenizer: TokenizerName = Field(description="A `tokenizer` entry.")
    sequence_length: Positive = Field(2048, description="The most tokens in a prompt and its longer answer.")
    max_unknown: MaxUnknown = 0.01
    min_reward_gap: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="The least difference in reward between a group's best and worst rollout. Required with rollouts.",
    )

    @property
    def obeys_holdouts(self) -> bool:
        return True

    def further_holdouts(self, entries: Mapping[str, Settings]) -> list[str]:
        """Preference training follows SFT, and must not train on the prompts by which that was evaluated."""
        names = (name for entry in entries.values() if isinstance(entry, SftPack) for name in entry.sources)
        return [name for name in names if name in entries and name not in self.sources]

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        rollouts = [name for name in self.sources if kinds.get(name) == "rollout_tables"]
        if rollouts and self.min_reward_gap is None:
            yield "min_reward_gap", f"is required, as {rollouts[0]} holds rollouts; 0 takes any difference"
        if not rollouts and self.min_reward_gap is not None and all(name in kinds for name in self.sources):
            yield "min_reward_gap", "applies to `rollout_tables` alone, and none is in `sources`; remove it"
        if repeated := [name for name in self.sources if self.sources.count(name) > 1]:
            yield "sources", f"names {repeated[0]} twice; remove one"
