from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from corpus_assets.core.settings import OneOrMore, Positive, Refers, Settings

# How sentence-transformers and others spell our poolings.
POOLING_NAMES = {"lasttoken": "last", "last_token": "last", "weightedmean": "weighted_mean"}
Pooling = Annotated[
    Literal["mean", "cls", "last", "max", "weighted_mean"] | None,
    BeforeValidator(lambda name: POOLING_NAMES.get(name, name) if isinstance(name, str) else name),
]


class FeatureBank(Settings):
    """A frozen encoder's vector for every distinct text."""

    stage = "corpus_assets.banks.build:STAGE"
    checks = "corpus_assets.banks.build_checks:CHECKS"
    group = "features"
    reads_files = True

    kind: Literal["feature_bank"]
    episodes: str | None = Field(None, description="A folder with train.jsonl and eval.jsonl.")
    sources: Annotated[OneOrMore | None, Refers("rows")] = Field(None, description="Sources, in place of `episodes`.")
    model: str = Field(min_length=1, description="A transformers or sentence-transformers model: hub id or folder.")
    revision: str | None = Field(None, description="A hub branch, tag or commit. The commit first used is kept.")
    max_key_tokens: Positive = Field(256, description="Texts are cut to this many tokens, or to the model's limit.")
    pooling: Pooling = Field(None, description="How tokens become one vector. By default the model's own, else `mean`.")
    prompt: str | None = Field(
        None, description="What goes before each text. By default the model's `document` prompt."
    )
    query_prompt: str | None = Field(
        None, description="What goes before an episode's query. By default the model's `query` prompt, else `prompt`."
    )
    precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="What the model computes in. Rows are stored as float16 either way."
    )
    device: str = Field("auto", description="`auto` (every GPU, else the CPU), `cpu`, `cuda` or `cuda:N`.")

    @property
    def locked_fields(self) -> tuple[str, ...]:
        return "model", "revision"

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if self.episodes is None and not self.sources:
            yield "episodes", "is missing; give a folder with train.jsonl and eval.jsonl, or give `sources`"
        if self.episodes is not None and self.sources:
            yield "sources", "cannot go with `episodes`; make two banks and merge them"
        if self.sources and self.query_prompt is not None:
            yield "query_prompt", "has no effect beside `sources`, which hold no queries; use `prompt`"
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", self.device):
            yield "device", "should be `auto`, `cpu`, `cuda`, or one GPU such as `cuda:0`"


class ImportedBank(Settings):
    """A feature bank made elsewhere: validated, hashed and left untouched."""

    stage = "corpus_assets.banks.imported:STAGE"
    checks = "corpus_assets.banks.imported:CHECKS"
    group = "features"
    reads_files = True

    kind: Literal["imported_bank"]
    path: str = Field(description="The bank's folder.")
    episodes: str = Field(description="The folder of its episode files.")


class MergedBank(Settings):
    """Several feature banks as one, every row proved equal to its source."""

    stage = "corpus_assets.banks.merge.build:STAGE"
    checks = "corpus_assets.banks.merge.checks:CHECKS"
    group = "features"

    kind: Literal["merged_bank"]
    banks: Annotated[OneOrMore, Refers("feature_bank", "imported_bank", "merged_bank")] = Field(
        description="The banks, in order."
    )
    model_path: str | None = Field(
        None,
        min_length=1,
        description="The model's name in the manifest; required where the banks spell it differently.",
    )

    def conflicts(self, kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        if len(set(self.banks)) < len(self.banks):
            yield "banks", "names a bank twice, which would double its episodes; name each once"
