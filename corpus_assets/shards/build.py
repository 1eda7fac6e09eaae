"""The token shard stage: select rows, tokenize what the cache lacks, shuffle and write."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from corpus_assets.core.arrays import Array, order_of, scrambled
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, listing_sha256, read_json, write_json
from corpus_assets.core.output.lock import Choice
from corpus_assets.core.process import release_freed_memory
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.shards.assembly import plan_shards, write_shard
from corpus_assets.shards.budget import fill_budget
from corpus_assets.shards.earlier_stages import follow_earlier_stages
from corpus_assets.shards.encoding import ENCODING_VERSION, RecordEncoder
from corpus_assets.shards.format import CORPUS_MANIFEST, PERMUTED, IndexPart, documents_path, dtype_name, write_index
from corpus_assets.shards.mixture import Mix
from corpus_assets.shards.model_config import config_hash, write_model_config
from corpus_assets.shards.settings import TokenShards
from corpus_assets.shards.survey import remember_survey
from corpus_assets.shards.views import preview, show, write_record_audit
from corpus_assets.sources.format import FLAGGED_REPLY, ROW_GROUP, SPLITS, TRAIN, Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.selection import drop_duplicates_and_leaks, input_rows, require_training_rows
from corpus_assets.sources.splits import SPLIT_RULE
from corpus_assets.tokenizer.format import TokenizerInfo, read_info
from corpus_assets.tokenizer.records import (
    BAD_ROW,
    LOST_BYTES,
    SPECIAL_TOKEN,
    Records,
    drop_unusable,
    encode_rows,
    slowness_of,
)

LAYOUT_VERSION = 1  # raise it when the files would differ, which leaves the cached tokens good


def build(job: Job[TokenShards], folder: Path) -> Stats:
    settings = job.settings
    tokenizer = read_info(job.input(settings.tokenizer).folder)
    write_model_config(job, folder, tokenizer)
    rows, inputs = input_rows(job, settings.sources)
    ledger = DropLedger(rows)
    ledger.drop_undesirable()
    # Shards have no loss mask, so leaving the row out is the only way not to train on its flagged reply.
    ledger.drop(np.flatnonzero(rows.table["flags"] & FLAGGED_REPLY), "flagged_reply")
    drop_duplicates_and_leaks(job, ledger)
    used = follow_earlier_stages(job, ledger)
    require_training_rows(ledger, settings.sources)
    rows.table = repack_fields(rows.table[["file", "row", "text_hash", "bytes", "kind", "split"]])  # a third smaller
    encoder = RecordEncoder(tokenizer, slowness_of(job, settings.tokenizer, rows), _bos_id(settings, tokenizer))
    offered = ledger.kept & (rows.table["split"] == TRAIN)
    positions, copies = _select(job, ledger, inputs, encoder, used)
    records = encode_rows(job, rows, positions, encoder)
    release_freed_memory()
    copies[~drop_unusable(ledger, positions, records)] = 0
    require_training_rows(ledger, settings.sources)

    splits = _write_streams(job, folder, tokenizer, rows, positions, records, copies)
    stats = ledger.write(folder) | {
        "rows_repeated": int(np.maximum(copies - 1, 0).sum()),
        "rows_with_lost_bytes": int(np.count_nonzero((records.table["flags"] & LOST_BYTES != 0) & (copies > 0))),
        "tokens": sum(entry["real_tokens"] for entry in splits.values()),
        "dtype": tokenizer.dtype.name,
        "splits": {
            name: {"documents": entry["documents"], "tokens": entry["real_tokens"]} for name, entry in splits.items()
        },
    }
    training = copies * (rows.table["split"][positions] == TRAIN)
    mix = Mix(rows, inputs, settings, positions, training, records.table["length"] + 1)
    stats |= mix.stats(offered)
    if settings.after:
        stats["rows_used_earlier"] = int(np.count_nonzero(used[positions] & (training > 0)))
    manifest = _corpus_manifest(job, tokenizer, ledger, stats, mix.by_input()) | {"splits": splits}
    write_json(folder / CORPUS_MANIFEST, manifest if _keeps_strided_order(job, manifest) else manifest | PERMUTED)
    write_record_audit(folder, tokenizer)
    return stats


def _bos_id(settings: TokenShards, tokenizer: TokenizerInfo) -> int | None:
    """The id that opens each record, if any."""
    if settings.bos is not True or tokenizer.added_bos_id is not None:
        return tokenizer.added_bos_id if settings.bos else None
    if tokenizer.bos_id is None:
        raise CorpusError(f"`bos: true` needs a BOS token, and {tokenizer.name} names none. Remove `bos`.")
    return tokenizer.bos_id


def _select(
    job: Job[TokenShards], ledger: DropLedger, inputs: Array, encoder: RecordEncoder, used: Array
) -> tuple[Array, Array]:
    """The rows to write, and how many times each."""
    rows, kept = ledger.rows, ledger.kept
    if not job.settings.train_tokens:
        return np.arange(len(rows), dtype=np.uint32 if len(rows) < 2**32 else np.int64)[kept], np.ones(
            kept.sum(), np.int8
        )

    def count_tokens(positions: Array) -> Array:
        table = encode_rows(job, rows, positions, encoder).table
        return np.where(table["flags"] & (BAD_ROW | SPECIAL_TOKEN), 0, table["length"].astype(np.int64) + 1)

    training = rows.table["split"] == TRAIN
    candidates, held_out = np.flatnonzero(kept & training), np.flatnonzero(kept & ~training)
    taken, copies = fill_budget(rows, inputs, candidates, job.settings, job.seed, count_tokens, used)
    ledger.drop(np.setdiff1d(candidates, taken, assume_unique=True), "over_budget")
    return np.concatenate([taken, held_out]), np.concatenate([copies, np.ones(len(held_out), np.int32)])


def _shuffled(rows: Rows, positions: Array, copies: Array, split: int, seed: int) -> Array:
    """A split's records in stream order, as indices into `positions`."""
    slots = np.arange(len(positions), dtype=np.min_scalar_type(len(positions)))
    slots = np.repeat(slots, copies * (rows.table["split"][positions] == split))
    keys = np.empty(len(slots), np.uint64)
    for start in range(0, len(slots), ROW_GROUP):
        part = slots[start : start + ROW_GROUP]
        copy_number = start + np.arange(len(part)) - np.searchsorted(slots, part)
        keys[start : start + ROW_GROUP] = scrambled(
            ~rows.table["text_hash"][positions[part]] + copy_number.astype(np.uint64), seed
        )
    return slots[order_of(keys)]


def _write_streams(
    job: Job[TokenShards],
    folder: Path,
    tokenizer: TokenizerInfo,
    rows: Rows,
    positions: Array,
    records: Records,
    copies: Array,
) -> dict[str, Any]:
    """Writes each split's shards and document index, and returns their part of the manifest."""
    context, width = job.settings.context, tokenizer.dtype.itemsize
    splits: dict[str, Any] = {}
    shards = []
    with job.store.staging() as scratch:
        for number, split in enumerate(SPLITS):
            order = _shuffled(rows, positions, copies, number, job.seed)
            plan, offsets = plan_shards(
                folder, split, records, order, context=context, shard_tokens=job.settings.shard_tokens, scratch=scratch
            )
            write_index(documents_path(folder, split), rows.files, _index_parts(rows, positions, order, offsets))
            blocks = sum(shard.tokens for shard in plan) // context
            splits[split] = {"documents": len(order), "real_tokens": int(offsets[-1]), "blocks": blocks, "files": []}
            shards += [(split, shard) for shard in plan]
        costs = [shard.tokens * width // 4 for _, shard in shards]
        write = partial(write_shard, tokenizer)
        written = job.workers.map(write, [shard for _, shard in shards], label="writing", costs=costs)
    for (split, shard), (digest, survey) in zip(shards, written, strict=True):
        remember_survey(job, shard.path, tokenizer.eos_id, survey)
        job.hashed(shard.path, digest)
        splits[split]["files"].append({"name": shard.path.name, "bytes": shard.tokens * width, "sha256": digest})
    return splits


def _index_parts(rows: Rows, positions: Array, order: Array, offsets: Array) -> Iterator[IndexPart]:
    for start in range(0, len(order), ROW_GROUP):
        origins, bounds = (
            rows.table[positions[order[start : start + ROW_GROUP]]],
            offsets[start : start + ROW_GROUP + 1],
        )
        yield bounds[:-1], np.diff(bounds), origins["file"], origins["row"]


def _corpus_manifest(
    job: Job[TokenShards], tokenizer: TokenizerInfo, ledger: DropLedger, stats: Stats, by_input: Stats
) -> dict[str, Any]:
    rows, settings = ledger.rows, job.settings
    codes, counts = np.unique(rows.table["kind"][ledger.kept], return_counts=True)
    bos_id = _bos_id(settings, tokenizer)
    shared = "by the recipe's weights" if settings.weights else "by size"
    return {
        "seed": job.seed,
        "dtype": dtype_name(tokenizer.dtype),
        "context": settings.context,
        "vocab_size": tokenizer.vocab_size,
        **({} if bos_id is None else {"bos_token_id": bos_id}),
        "eos_token_id": tokenizer.eos_id,
        "pad_token_id": tokenizer.pad_id,
        "tokenizer_name": tokenizer.name,
        "tokenizer_sha256": tokenizer.sha256,
        "source_manifest_sha256": listing_sha256({file.name: file.content.sha256 for file in rows.files}),
        "requested_train_tokens": settings.train_tokens,
        "sampling": f"A seeded choice of training rows from all files, shared among sources {shared}."
        if settings.train_tokens
        else "Every row that is no exact duplicate and no leak.",
        "split_rule": SPLIT_RULE,
        "packing": "Whole records, each ending in EOS, in a seeded order; only the stream's end is padded.",
        "loss": "Every token counts, except the padding after `real_tokens`.",
        "rows_scanned": stats["rows_read"],
        "selected_rows": stats["rows_kept"],
        "rows_repeated": stats["rows_repeated"],
        "exact_duplicate_rows_removed": stats["dropped"].get("duplicate", 0),
        "source_tokens": by_input,
        "kinds": {rows.kinds[code]: count for code, count in zip(codes.tolist(), counts.tolist(), strict=True) if code},
        "sources_with_special_tokens": sorted(
            {file.source for file in rows.files if file.allow_special_tokens or file.content.columns.conversation}
        ),
    }


def _strided(manifest: dict[str, Any]) -> Choice:
    return Choice({"strided_order_of": cache_key(manifest["context"], manifest["splits"]["train"]["files"])})


def choice(_job: Job[TokenShards], asset: Asset) -> Choice | None:
    manifest = read_json(asset.folder / CORPUS_MANIFEST)
    return None if manifest.items() >= PERMUTED.items() else _strided(manifest)


def _keeps_strided_order(job: Job[TokenShards], manifest: dict[str, Any]) -> bool:
    """A run may be under way on shards that release 0.1.0 wrote. While the tokens stay, so does their order."""
    if locked := job.lock.value(job.name):
        return locked == _strided(manifest).value
    published = job.store.published(job.name)
    with suppress(OSError, CorpusError):
        return published is not None and choice(job, published) == _strided(manifest)
    return False


STAGE = Stage(
    version=ENCODING_VERSION + LAYOUT_VERSION,
    build=build,
    external_inputs=config_hash,
    seeded=True,
    choice=choice,
    preview=preview,
    show=show,
)
