"""The token shard stage: select rows, tokenize what the cache lacks, shuffle and write."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array, scrambled
from corpus_assets.core.cache import cache_key
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, listing_sha256, read_json, write_json
from corpus_assets.core.output.lock import Choice
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.core.tables import Frame, Shared, Table
from corpus_assets.rows.holdout import drop_duplicates_and_leaks, require_training_rows
from corpus_assets.rows.results import ItemFiles
from corpus_assets.shards.assembly import in_sorted_runs, lay_out, needs_runs, write_shard
from corpus_assets.shards.budget import fill_budget
from corpus_assets.shards.earlier_stages import follow_earlier_stages
from corpus_assets.shards.encoding import ENCODING_VERSION, RecordEncoder
from corpus_assets.shards.format import CORPUS_MANIFEST, PERMUTED, documents_path, dtype_name, write_index
from corpus_assets.shards.mixture import Mix, of_split, once, rows_repeated, with_copies
from corpus_assets.shards.model_config import config_hash, write_model_config
from corpus_assets.shards.settings import TokenShards
from corpus_assets.shards.survey import remember_survey, surveyor_for
from corpus_assets.shards.views import preview, show, write_record_audit
from corpus_assets.sources.format import FLAGGED_REPLY, SPLITS
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet, input_rows, is_held_out, is_training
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
    ledger = DropLedger(rows := input_rows(job, settings.sources))
    if any(file.content.columns.conversation for file in rows.files):
        ledger.drop_undesirable()
        # Shards have no loss mask, so leaving the row out is the only way not to train on its flagged reply.
        ledger.drop_where(lambda frame: frame["flags"] & FLAGGED_REPLY != 0, "flagged_reply")
    drop_duplicates_and_leaks(job, ledger)
    is_used = follow_earlier_stages(job, ledger)
    require_training_rows(ledger, settings.sources)
    encoder = RecordEncoder(tokenizer, slowness_of(job, settings.tokenizer, rows), _bos_id(settings, tokenizer))
    offered = ledger.kept.filter(is_training)
    records = encode_rows(job, rows, _select(job, ledger, encoder, is_used), encoder)
    drop_unusable(ledger, records.table)
    require_training_rows(ledger, settings.sources)
    taken = ledger.kept_of(records.table).assign(tokens=lambda frame: frame["length"].astype(np.int64) + 1)
    splits = _write_streams(job, folder, tokenizer, rows, Records(taken, records.files))
    stats = ledger.write(folder) | {
        "rows_repeated": rows_repeated(taken) if settings.weights else 0,
        "rows_with_lost_bytes": taken.total(lambda frame: frame["flags"] & LOST_BYTES != 0),
        "tokens": sum(entry["real_tokens"] for entry in splits.values()),
        "dtype": tokenizer.dtype.name,
        "splits": {
            name: {"documents": entry["documents"], "tokens": entry["real_tokens"]} for name, entry in splits.items()
        },
    }
    mix = Mix(rows, settings, taken.filter(is_training))
    stats |= mix.stats(offered)
    if settings.after:
        stats["rows_used_earlier"] = mix.trained.total(is_used)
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
    job: Job[TokenShards], ledger: DropLedger, encoder: RecordEncoder, is_used: Callable[[Frame], Array]
) -> Table:
    """The rows to write, with the number of their `copies`."""
    columns = (*ORIGIN, "input", "split", "text_hash", "bytes")
    kept = ledger.kept.select(*columns)
    if not job.settings.train_tokens:
        return once(kept)

    def count_tokens(table: Table) -> Table:
        return encode_rows(job, ledger.rows, table, encoder).table.assign(tokens=_usable_tokens)

    taken = fill_budget(ledger, kept.filter(is_training).assign(used=is_used), job.settings, job.seed, count_tokens)
    return taken.select(*columns, "copies") + once(kept.filter(is_held_out))


def _usable_tokens(records: Frame) -> Array:
    return np.where(records["flags"] & (BAD_ROW | SPECIAL_TOKEN), 0, records["length"].astype(np.int64) + 1)


def _shuffled(job: Job[TokenShards], records: Records) -> tuple[list[Table], Shared[ItemFiles]]:
    """Each split's records in stream order, and the files that hold their ids."""
    seed, columns = job.seed, (*ORIGIN, "chunk", "start", "length", "key")
    keyed = records.table.map(with_copies).assign(
        key=lambda frame: scrambled(~frame["text_hash"] + frame["copy"], seed)
    )
    records = Records(keyed.select(*columns, "split"), records.files)
    if needs_runs(job.workers, sum(os.path.getsize(file.path) for file in records.files.value.files)):
        records = in_sorted_runs(records)
    elif job.settings.weights:  # The sort has to know how many records there are, now that some are repeated.
        records = Records(records.table.stored(), records.files)
    splits = (of_split(records.table, split).select(*columns) for split in range(len(SPLITS)))
    return [table.sorted("key", ties="position") for table in splits], records.files


def _write_streams(
    job: Job[TokenShards], folder: Path, tokenizer: TokenizerInfo, rows: RowSet, records: Records
) -> dict[str, Any]:
    """Writes each split's shards and document index, and returns their part of the manifest."""
    context, width = job.settings.context, tokenizer.dtype.itemsize
    shuffled, files = _shuffled(job, records)
    layouts = {
        split: lay_out(folder, split, table, context=context, shard_tokens=job.settings.shard_tokens)
        for split, table in zip(SPLITS, shuffled, strict=True)
    }
    surveyor = surveyor_for(job, tokenizer.eos_id, sum(layout.real_tokens for layout in layouts.values()))
    shards = [(split, shard) for split, layout in layouts.items() for shard in layout.shards]
    # An index is written by one task, so those start first.
    tasks: list[Callable[[], Any]] = [
        partial(write_index, documents_path(folder, split), rows.files, layout.records)
        for split, layout in layouts.items()
    ]
    tasks += [partial(write_shard, tokenizer, files, surveyor, shard) for _, shard in shards]
    costs = [3 * table.cost for table in shuffled] + [len(shard.span) * width // 4 for _, shard in shards]
    written = job.workers.run(tasks, label="writing", costs=costs)[len(SPLITS) :]
    splits: dict[str, Any] = {
        split: {
            "documents": layout.records.max_rows,
            "real_tokens": layout.real_tokens,
            "blocks": sum(len(shard.span) for shard in layout.shards) // context,
            "files": [],
        }
        for split, layout in layouts.items()
    }
    for (split, shard), (digest, survey) in zip(shards, written, strict=True):
        remember_survey(job, shard.path, surveyor, survey)
        job.hashed(shard.path, digest)
        splits[split]["files"].append({"name": shard.path.name, "bytes": len(shard.span) * width, "sha256": digest})
    return splits


def _corpus_manifest(
    job: Job[TokenShards], tokenizer: TokenizerInfo, ledger: DropLedger, stats: Stats, by_input: Stats
) -> dict[str, Any]:
    rows, settings = ledger.rows, job.settings
    kinds = ledger.kept.totals(lambda frame: frame["kind"]) if rows.kinds else Counter[int]()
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
        "kinds": {rows.kinds[code]: kinds[code] for code in sorted(kinds) if code},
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
