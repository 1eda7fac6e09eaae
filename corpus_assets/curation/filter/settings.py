from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from corpus_assets.core.settings import Share
from corpus_assets.curation.filter.thresholds import RULE_SETS
from corpus_assets.rows.kinds import Batched, FunctionName, Params, RowKind

_TESTS = ("where", "language", "quality", "blocked_domains", "function")


def _codes(value: object) -> object:
    """YAML reads `no`, which is Norwegian, as false."""
    return ["no" if code is False else code for code in (value if isinstance(value, list) else [value])]


Languages = Annotated[list[str], Field(min_length=1), BeforeValidator(_codes)]


class Filter(RowKind):
    """Its sources' rows that pass some rules. Each row is scored once, so another threshold reads no text."""

    stage = "corpus_assets.curation.filter.build:STAGE"
    checks = "corpus_assets.curation.filter.checks:CHECKS"

    kind: Literal["filter"]
    where: str | None = Field(None, min_length=1, description="One SQL expression over a row's columns and signals.")
    language: Languages | None = Field(None, description="The languages to keep, as ISO 639 codes.")
    language_model: str | None = Field(None, description="A fastText model to tell them by: a file or a hub id.")
    min_language_score: Share = Field(0, description="The least confidence in a row's language.")
    quality: Literal["gopher", "c4", "fineweb"] | None = Field(None, description="A set of rules for English prose.")
    thresholds: dict[str, float | Literal[False] | None] = Field(
        {}, description="Another limit for a rule of `quality`, or null to switch it off."
    )
    blocked_domains: str | None = Field(None, description="A file of domains, whose rows and subdomains are dropped.")
    url: str = Field("url", description="The column that `blocked_domains` looks at; `a.b` is a nested one.")
    classifier: str | None = Field(
        None, description="A transformers sequence classifier or a fastText model, whose scores `where` can use."
    )
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="Where `classifier` runs.")
    function: FunctionName | None = Field(None, description="`file.py:name` of a function that judges a row.")
    params: Params = {}  # noqa: RUF012
    batched: Batched = False

    @property
    def locked_fields(self) -> tuple[str, ...]:
        return "classifier", "language_model"

    @property
    def rules(self) -> dict[str, float]:
        """The quality rules in force, in the order in which they are tried."""
        limits = {**RULE_SETS.get(self.quality or "", {}), **self.thresholds}
        return {rule: limit for rule, limit in limits.items() if limit is not None and limit is not False}

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if not self.classifier and not any(getattr(self, field) for field in _TESTS):
            yield "kind", f"a filter needs one of {', '.join(f'`{field}`' for field in _TESTS)}"
        needs = {"thresholds": "quality", "params": "function", "batched": "function", "url": "blocked_domains"}
        for field, needed in (needs | {"min_language_score": "language", "device": "classifier"}).items():
            if field in self.model_fields_set and not getattr(self, needed):
                yield field, f"has no effect without `{needed}`; remove it"
        known = list(RULE_SETS.get(self.quality or "", ()))
        for rule in self.thresholds.keys() - set(known) if known else ():
            close = difflib.get_close_matches(rule, known, n=1)
            fix = f"the likely fix is `{close[0]}`" if close else f"choose from: {', '.join(known)}"
            yield "thresholds", f"{self.quality} has no rule {rule!r}; {fix}"
        if self.language and not self.language_model:
            from corpus_assets.curation.filter.language_codes import unknown_codes

            for problem in unknown_codes(self.language):
                yield "language", problem
