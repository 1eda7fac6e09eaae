from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import Field

from corpus_assets.core.settings import OneOrMore
from corpus_assets.rows.kinds import FUNCTION_NAME, Batched, Params, RowKind

OWN_STEPS = ("fix_unicode", "c4_lines", "redact_pii")


class Rewrite(RowKind):
    """Its sources' rows with changed texts. Each keeps its split, and is still named by its original file and row."""

    stage = "corpus_assets.curation.rewrite.build:STAGE"
    checks = "corpus_assets.curation.rewrite.checks:CHECKS"

    kind: Literal["rewrite"]
    steps: OneOrMore = Field(description="In order: `fix_unicode`, `c4_lines`, `redact_pii` or `file.py:name`.")
    params: Params = {}  # noqa: RUF012
    batched: Batched = False

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for step in self.steps:
            if step not in OWN_STEPS and not re.fullmatch(FUNCTION_NAME, step):
                yield "steps", f"there is no step {step!r}; choose from {', '.join(OWN_STEPS)}, or write `file.py:name`"
        for field in self.model_fields_set & {"params", "batched"} if set(self.steps) <= set(OWN_STEPS) else ():
            yield field, "has no effect without a step of your own; remove it"
