from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from corpus_assets.core.settings import OneOrMore, Positive, Refers, Settings

Epochs = Annotated[Positive, Field(le=1000, description="How many orders of the training pieces to write.")]


class DocumentPack(Settings):
    """Documents cut into pieces, with a seeded order for each epoch and a holdout."""

    stage = "corpus_assets.packs.build:STAGE"
    checks = "corpus_assets.packs.checks:BUILT"
    group = "pretraining"

    kind: Literal["document_pack"]
    shards: Annotated[str, Refers("token_shards")] = Field(description="A `token_shards` entry.")
    # Pieces have two tokens or more, so a length of 2 could not hold a document of 3.
    max_seq_len: Positive = Field(1024, ge=3, le=16_000_000, description="The most tokens in a piece.")
    epochs: Epochs = 9


class ImportedPack(Settings):
    """A document pack made elsewhere: validated, hashed and left untouched."""

    stage = "corpus_assets.packs.imported:STAGE"
    checks = "corpus_assets.packs.checks:IMPORTED"
    group = "pretraining"
    reads_files = True

    kind: Literal["imported_pack"]
    path: str = Field(min_length=1, description="The folder that holds tokens.npy and metadata.json.")
    holdout_epoch: Positive | None = Field(
        None,
        description="The number of the `epoch_*` folder that is the holdout. By default the metadata's; "
        "else the last, if it shares no token with `epoch_0`.",
    )


class MergedPack(Settings):
    """Several document packs as one, with no token encoded again."""

    stage = "corpus_assets.packs.merge:STAGE"
    checks = "corpus_assets.packs.checks:MERGED"
    group = "pretraining"

    kind: Literal["merged_pack"]
    packs: Annotated[OneOrMore, Refers("document_pack", "imported_pack", "merged_pack")] = Field(
        description="The packs, in order."
    )
    epochs: Epochs = 9
