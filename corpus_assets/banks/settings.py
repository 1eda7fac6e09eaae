from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import OneOrMore, Refers, Settings
from corpus_assets.sources.settings import ROW_KINDS


class FeatureBank(Settings):
    """A frozen encoder's vector for every distinct text."""

    stage = "corpus_assets.banks.build:STAGE"
    checks = "corpus_assets.banks.checks:BUILT"
    group = "features"

    kind: Literal["feature_bank"]
    episodes: str | None = Field(None, description="A folder with train.jsonl and eval.jsonl.")
    sources: Annotated[OneOrMore | None, Refers(*ROW_KINDS)] = Field(
        None, description="Sources, in place of `episodes`."
    )
    model: str = Field(description="A hub id or a folder.")


class ImportedBank(Settings):
    """A feature bank made elsewhere: validated, hashed and left untouched."""

    stage = "corpus_assets.banks.imported:STAGE"
    checks = "corpus_assets.banks.checks:IMPORTED"
    group = "features"
    reads_files = True

    kind: Literal["imported_bank"]
    path: str = Field(description="The bank's folder.")
    episodes: str = Field(description="The folder of its episode files.")


class MergedBank(Settings):
    """Several feature banks as one, every row proved equal to its source."""

    stage = "corpus_assets.banks.merge:STAGE"
    checks = "corpus_assets.banks.checks:MERGED"
    group = "features"

    kind: Literal["merged_bank"]
    banks: Annotated[OneOrMore, Refers("feature_bank", "imported_bank", "merged_bank")] = Field(
        description="The banks, in order."
    )
