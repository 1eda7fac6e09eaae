from __future__ import annotations

from typing import Literal

from pydantic import Field

from corpus_assets.core.settings import Positive, Share
from corpus_assets.rows import RowKind
from corpus_assets.sources.settings import Sources


class NearDedup(RowKind):
    """Its sources' rows, without near-duplicates."""

    stage = "corpus_assets.curation.near_dedup.build:STAGE"
    checks = "corpus_assets.curation.checks:NEAR_DEDUP"

    kind: Literal["near_dedup"]
    sources: Sources = Field(
        description="The sources. Of similar rows a test row stays, else a validation row, else the first."
    )
    threshold: Share = Field(
        0.8, gt=0, description="The Jaccard similarity of two rows' runs of five words from which they are duplicates."
    )


class Decontaminate(RowKind):
    """Its sources' rows, without those that overlap a benchmark."""

    stage = "corpus_assets.curation.decontaminate.build:STAGE"
    checks = "corpus_assets.curation.checks:DECONTAMINATE"

    kind: Literal["decontaminate"]
    sources: Sources = Field(description="The sources to clean.")
    against: Sources = Field(description="The benchmarks, as sources. All their rows count, whatever the split.")
    ngram: Positive = Field(13, le=200, description="How many words in a row make a match.")


class ParagraphDedup(RowKind):
    """Its sources' documents, in which a long paragraph stays only where it first appears."""

    stage = "corpus_assets.curation.paragraph_dedup:STAGE"
    checks = "corpus_assets.curation.paragraph_dedup:CHECKS"

    kind: Literal["paragraph_dedup"]
    min_words: Positive = Field(20, description="Shorter paragraphs, such as headings, may repeat.")
