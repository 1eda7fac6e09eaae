from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import Refers, Settings


class Export(Settings):
    """A token asset in the layout of one trainer."""

    stage = "corpus_assets.exports.build:STAGE"
    checks = "corpus_assets.exports.checks:CHECKS"
    group = "exports"

    kind: Literal["export"]
    input: Annotated[str, Refers("token_shards", "sft_pack")] = Field(description="The entry to export.")
    format: Literal["megatron", "nanotron", "llmc", "olmo", "parquet"] = Field(description="The layout.")
