from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import Field

from corpus_assets.core.settings import Settings, Share


class RolloutTables(Settings):
    """An RL run's samples joined with its training ranks' data, as three tables."""

    stage = "corpus_assets.rollouts.build:STAGE"
    checks = "corpus_assets.rollouts.checks:CHECKS"
    group = "rollouts"
    reads_files = True

    kind: Literal["rollout_tables"]
    path: str = Field(description="The dump folder of miles or slime: the one that holds `rollout_data`.")
    validation: Share = Field(0.005, description="The share of prompts that an `sft_pack` holds out for validation.")
    test: Share = Field(0.005, description="The share of prompts that an `sft_pack` holds out for test.")

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if self.validation + self.test > 1:
            yield "validation", "and `test` add up to more than 1; they are shares, so 0.01 is 1%"
