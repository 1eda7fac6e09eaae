from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import Refers, Settings


class Export(Settings):
    """A token asset in the layout of one trainer, with the lines to paste into its config."""

    stage = "corpus_assets.exports.build:STAGE"
    checks = "corpus_assets.exports.checks:CHECKS"
    group = "exports"

    kind: Literal["export"]
    input: Annotated[str, Refers("token_shards", "sft_pack")] = Field(description="The entry to export.")
    format: Literal["megatron", "nanotron", "llmc", "olmo", "parquet"] = Field(
        description="The layout. Only `olmo` and `parquet` can hold an SFT pack's loss mask."
    )
    unpacked: bool = Field(
        False, description="For `parquet`: one document to a row, with `attention_mask` in place of `seq_lengths`."
    )
    tokenizer_name: str | None = Field(
        None,
        min_length=1,
        description="For `nanotron`: the hub id or folder from which it loads the tokenizer. "
        "By default the tokenizer's hub id, else its folder under `output`.",
    )

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if kinds.get(self.input) == "sft_pack" and self.format not in ("olmo", "parquet"):
            reason = f"{self.format} reads no loss mask, so the prompts of {self.input} would be trained on"
            yield "format", f"{reason}; use `parquet` or `olmo`"
        if self.unpacked and self.format != "parquet":
            yield "unpacked", "applies to `format: parquet` only; remove it"
        if self.tokenizer_name and self.format != "nanotron":
            yield "tokenizer_name", "applies to `format: nanotron` only; remove it"
