"""The document pack stage: copy the shards' training and validation ids, and index them as pieces."""

from __future__ import annotations

from itertools import chain
from pathlib import Path

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import write_json
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.packs.documents import Documents
from corpus_assets.packs.format import METADATA, SPLITS, TOKENS, Pack, write_array, write_epochs
from corpus_assets.packs.opening import stats_of
from corpus_assets.packs.settings import DocumentPack
from corpus_assets.packs.streams import FileWriter
from corpus_assets.packs.views import preview, show
from corpus_assets.packs.withheld import withheld_pieces, write_withheld


def build(job: Job[DocumentPack], folder: Path) -> Stats:
    settings = job.settings
    train, validation = (Documents(job.input(settings.shards).folder, split) for split in SPLITS)
    if not train.tokens:
        raise CorpusError(f"No training document of {settings.shards} has a token before its EOS. Check its tokenizer.")
    shards, dtype, total = train.stream.manifest, train.stream.dtype, train.tokens + validation.tokens
    writer = FileWriter(job, total * dtype.itemsize)
    write_array(writer.write, folder / TOKENS, chain(train.ids(), validation.ids()), dtype, total)
    training = train.pieces(settings.max_seq_len)
    holdout = validation.pieces(settings.max_seq_len, offset=train.tokens)
    write_epochs(writer.write, folder, training, holdout, settings.epochs, job.seed)
    write_withheld(folder, withheld_pieces(job.input(settings.shards).folder, settings.max_seq_len))
    metadata = {
        "tokenizer_info": {
            "vocab_size": shards["vocab_size"],
            "name_or_path": shards["tokenizer_name"],
            "eos_token_id": shards["eos_token_id"],
            "sha256": shards["tokenizer_sha256"],
            **{key: shards[key] for key in ["bos_token_id"] if key in shards},
        },
        "max_seq_len": settings.max_seq_len,
        "total_length": total,
        "layout": "document",
        "holdout_epoch": settings.epochs,
    }
    write_json(folder / METADATA, metadata)
    return stats_of(Pack(folder)) | {
        "documents": train.count + validation.count,
        "documents_without_tokens": len(train.left_out) + len(validation.left_out),
    }


STAGE = Stage(version=2, build=build, seeded=True, preview=preview, show=show)
