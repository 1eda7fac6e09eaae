"""What a row kind subclasses. It imports Pydantic alone, so that a bad recipe is answered at once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, JsonValue

from corpus_assets.core.settings import Settings
from corpus_assets.sources.settings import Sources

if TYPE_CHECKING:
    from corpus_assets.rows.batch import RowBatch

FUNCTION_NAME = r".+\.py:[^\W\d]\w*"


class RowKind(Settings):
    group = "curation"
    produces = "rows"
    checks = "corpus_assets.rows.checks:CHECKS"

    sources: Sources = Field(description="The sources, or other entries that give rows.")


class RowFilter(RowKind):
    stage = "corpus_assets.rows.stages:FILTER"

    def keep(self, batch: RowBatch) -> Sequence[bool | str]:
        """For each row: true, false, or the reason for dropping it."""
        raise NotImplementedError


class Rewriter(RowKind):
    stage = "corpus_assets.rows.stages:REWRITER"
    checks = "corpus_assets.rows.checks:REWRITER_CHECKS"

    def rewrite(self, batch: RowBatch) -> Sequence[Any]:
        """For each row: its new text or messages, or None to drop it."""
        raise NotImplementedError


def _function(value: str) -> str:
    if not re.fullmatch(FUNCTION_NAME, value):
        raise ValueError("name a function as `file.py:name`")
    return value


FunctionName = Annotated[str, AfterValidator(_function)]
Params = Annotated[dict[str, JsonValue], Field(description="Keywords for your functions.")]
Batched = Annotated[bool, Field(description="Whether your functions take an Arrow table and return an array.")]
