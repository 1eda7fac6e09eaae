from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import Count, OneOrMore, Positive, Refers, Settings


class DocumentPack(Settings):
    """Documents cut into pieces, with a seeded order for each epoch and a holdout."""

    stage = "corpus_assets.packs.build:STAGE"
    checks = "corpus_assets.packs.checks:BUILT"
    group = "pretraining"

    kind: Literal["document_pack"]
    shards: Annotated[str, Refers("token_shards")] = Field(description="A `token_shards` entry.")
    max_seq_len: Positive = Field(1024, description="The longest piece.")
    epochs: Positive = Field(9, description="How many orders of the training pieces to write.")


class ImportedPack(Settings):
    """A document pack made elsewhere: validated, hashed and left untouched."""

    stage = "corpus_assets.packs.imported:STAGE"
    checks = "corpus_assets.packs.checks:IMPORTED"
    group = "pretraining"
    reads_files = True

    kind: Literal["imported_pack"]
    path: str = Field(description="The pack's folder.")
    holdout_epoch: Count | None = Field(None, description="The `epoch_*` folder that is the holdout.")


class MergedPack(Settings):
    """Several document packs as one, with no token encoded again."""

    stage = "corpus_assets.packs.merge:STAGE"
    checks = "corpus_assets.packs.checks:MERGED"
    group = "pretraining"

    kind: Literal["merged_pack"]
    packs: Annotated[OneOrMore, Refers("document_pack", "imported_pack", "merged_pack")] = Field(
        description="The packs, in order."
    )
    epochs: Positive = Field(9, description="How many orders of the training pieces to write.")
