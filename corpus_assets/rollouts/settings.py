from __future__ import annotations

from typing import Literal

from pydantic import Field

from corpus_assets.core.settings import Settings


class RolloutTables(Settings):
    """An RL run's samples joined with its training ranks' data, as three tables."""

    stage = "corpus_assets.rollouts.build:STAGE"
    checks = "corpus_assets.rollouts.checks:CHECKS"
    group = "rollouts"
    reads_files = True

    kind: Literal["rollout_tables"]
    path: str = Field(description="The dump folder.")
