"""The merged pack stage: concatenate token arrays, move the starts, and draw new epochs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import offsets_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, write_json
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.packs.agreement import require_agreement, require_distinct, tokenizer_sha256
from corpus_assets.packs.format import METADATA, TOKENS, Pack, read_import_record, write_array, write_epochs
from corpus_assets.packs.opening import input_pack, is_imported, stats_of, tokens_sha256
from corpus_assets.packs.pieces import MOST_TOKENS, joined
from corpus_assets.packs.repeats import repeated_in_training
from corpus_assets.packs.settings import MergedPack
from corpus_assets.packs.streams import FileWriter
from corpus_assets.packs.views import preview, show
from corpus_assets.packs.withheld import is_withheld, read_withheld, write_withheld


def build(job: Job[MergedPack], folder: Path) -> Stats:
    named = {name: input_pack(job, name) for name in job.settings.packs}
    require_agreement(named)
    require_distinct(named, {name: tokens_sha256(job.input(name)) for name in named})
    packs = list(named.values())
    *offsets, total = offsets_of([len(pack.tokens) for pack in packs]).tolist()
    if total >= MOST_TOKENS:
        raise CorpusError(f"The packs hold {total:,} tokens; one pack holds under {MOST_TOKENS:,}. Merge fewer.")
    # No id is negative, so the type with the largest maximum holds them all.
    dtype = max((pack.tokens.dtype for pack in packs), key=lambda each: np.iinfo(each).max).newbyteorder("<")
    writer = FileWriter(job, total * dtype.itemsize)
    write_array(writer.write, folder / TOKENS, (pack.tokens for pack in packs), dtype, total)
    training = joined([pack.training for pack in packs], offsets)
    holdout = joined([pack.holdout for pack in packs], offsets)
    tokens, withheld = np.asarray(np.load(folder / TOKENS, mmap_mode="r")), read_withheld(packs)
    write_withheld(folder, withheld)
    excluded = is_withheld(tokens, training, withheld, packs[0].metadata.tokenizer_info.eos_token_id)
    training = training[~excluded] if excluded.any() else training
    repeated = repeated_in_training(tokens, training, holdout)
    write_epochs(writer.write, folder, training, holdout[~repeated], job.settings.epochs, job.seed)
    removed = {"holdout_pieces_removed": int(repeated.sum())}
    if excluded.any():
        removed["test_pieces_removed"] = int(excluded.sum())
    metadata = packs[0].raw_metadata | {
        "total_length": total,
        "layout": "document",
        "holdout_epoch": job.settings.epochs,
        "sources": [_origin(job.input(name), named[name], offset) for name, offset in zip(named, offsets, strict=True)],
    }
    metadata.pop("test_pieces_removed", None)  # The first pack has this key if it is a merge itself.
    metadata.pop("vocab_size", None)  # Trainers refuse this key at the top level.
    write_json(folder / METADATA, metadata | removed)
    return stats_of(Pack(folder)) | removed | {"source_tokens": {name: len(named[name].tokens) for name in named}}


def _origin(asset: Asset, pack: Pack, offset: int) -> dict[str, Any]:
    return {
        "name": asset.name,
        "path": read_import_record(asset.folder).path if is_imported(asset) else asset.name,
        "tokens": len(pack.tokens),
        "train_docs": len(pack.training),
        "holdout_docs": len(pack.holdout),
        "offset": offset,
        "tokens_sha256": tokens_sha256(asset),
        "tokenizer_sha256": tokenizer_sha256(pack),
    } | ({"sources": pack.metadata.sources} if pack.metadata.origins else {})


STAGE = Stage(version=2, build=build, seeded=True, preview=preview, show=show)
