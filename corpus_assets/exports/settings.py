from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import Refers, Settings


class Export(Settings):
    """A token asset in the layout of one trainer, with the lines for its config; or rows, as Parquet or JSON Lines."""

    stage = "corpus_assets.exports.build:STAGE"
    checks = "corpus_assets.exports.checks:CHECKS"
    group = "exports"

    kind: Literal["export"]
    input: Annotated[str, Refers("token_shards", "sft_pack", "preference_pack", "rows")] = Field(
        description="The entry to export."
    )
    format: Literal["megatron", "nanotron", "llmc", "olmo", "parquet", "jsonl"] = Field(
        description="The layout. Only `olmo` and `parquet` hold a loss mask. Rows take `parquet` or `jsonl`."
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

    dropped: bool = Field(False, description="For rows: write those that `input` dropped, each with its reason.")

    @classmethod
    def for_inputs(cls, products: Collection[str]) -> type[Settings]:
        return RowExport if "rows" in products else PreferenceExport if "preferences" in products else cls

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if self.format == "jsonl":
            yield "format", f"`jsonl` is for rows, and {self.input} holds tokens; use `parquet`"
        if self.dropped:
            yield "dropped", f"is for rows, and {self.input} holds tokens; remove it"
        if kinds.get(self.input) == "sft_pack" and self.format not in ("olmo", "parquet"):
            reason = f"{self.format} reads no loss mask, so the prompts of {self.input} would be trained on"
            yield "format", f"{reason}; use `parquet` or `olmo`"
        if self.unpacked and self.format != "parquet":
            yield "unpacked", "applies to `format: parquet` only; remove it"
        if self.tokenizer_name and self.format != "nanotron":
            yield "tokenizer_name", "applies to `format: nanotron` only; remove it"


class PreferenceExport(Export):
    """A preference pack as Parquet, with the lines for TRL's DPO or KTO trainer."""

    stage = "corpus_assets.exports.preferences:STAGE"
    checks = "corpus_assets.exports.preferences:CHECKS"

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if self.format != "parquet":
            yield "format", f"{self.format} cannot hold the preferences of {self.input}; use `parquet`"
        for field in ("unpacked", "tokenizer_name", "dropped"):
            if getattr(self, field):
                yield field, f"does not apply to the preferences of {self.input}; remove it"


class RowExport(Export):
    """Rows with their final text, their other columns and their origin, in a file or more for each split."""

    stage = "corpus_assets.exports.rows:STAGE"
    checks = "corpus_assets.exports.row_checks:CHECKS"

    @property
    def obeys_holdouts(self) -> bool:
        return not self.dropped

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if self.format not in ("parquet", "jsonl"):
            yield "format", f"{self.format} is for tokens, and {self.input} holds rows; use `parquet` or `jsonl`"
        for field in ("unpacked", "tokenizer_name"):
            if getattr(self, field):
                yield field, f"is for tokens, and {self.input} holds rows; remove it"
        if self.dropped and kinds.get(self.input) == "source":
            yield (
                "dropped",
                f"the rows that a source drops have no text; they are listed in {self.input}/dropped.parquet",
            )
