"""The SFT pack stage: select rows, mask and tokenize what the cache lacks, pack and write."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus_assets.core.arrays import scrambled
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.core.tables import Shared, Table
from corpus_assets.rollouts.selection import is_rollout
from corpus_assets.rows.holdout import drop_duplicates_and_leaks
from corpus_assets.rows.results import ItemFiles
from corpus_assets.rows.verdicts import drop_by_reason
from corpus_assets.sft.encoding import MASKING_VERSION, UNTERMINATED, template_losses
from corpus_assets.sft.examples import Examples
from corpus_assets.sft.format import SftManifest, SplitCounts, ids_path, mask_path, write_manifest
from corpus_assets.sft.inputs import masked_records, offered_rows, tokenizer_of
from corpus_assets.sft.packing import place
from corpus_assets.sft.settings import SftPack
from corpus_assets.sft.tokens import ITEM, ids_and_mask
from corpus_assets.sft.views import preview, show, write_picture
from corpus_assets.shards.assembly import records_by_block
from corpus_assets.shards.budget import fill_budget
from corpus_assets.shards.format import documents_path, dtype_name, dtype_named, write_index
from corpus_assets.shards.mixture import Mix, of_split, once, rows_repeated, with_copies
from corpus_assets.sources.format import SPLITS
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet, is_held_out, is_training
from corpus_assets.tokenizer.format import TokenizerInfo
from corpus_assets.tokenizer.records import LOST_BYTES, drop_unusable

SELECTION_VERSION = 2  # raise it when other rows would be kept, which leaves the cached tokens good
BLOCK_TOKENS = 2_000_000


def build(job: Job[SftPack], folder: Path) -> Stats:
    settings, tokenizer = job.settings, tokenizer_of(job)
    job.workers.sidecar.warm()  # A check needs transformers, which can be imported meanwhile.
    ledger = offered_rows(job, settings.min_reward)
    rows = ledger.rows
    ledger.drop_undesirable()
    drop_duplicates_and_leaks(job, ledger)
    records = masked_records(job, rows, ledger.kept.select(*ORIGIN, "input", "split", "text_hash", "bytes"))
    drop_unusable(ledger, records.table)
    examples = Examples(settings, records.files, rows.by_file(is_rollout))
    measured = records.table.map(examples.measured).stored()
    drop_by_reason(ledger, measured, "overlong")
    longest = max(measured.results(lambda frame: int(frame["longest"].max())), default=0)
    lost, offered = template_losses(rows, measured), ledger.kept_of(measured).filter(is_training)
    if not offered.count():
        raise CorpusError(_nothing_left(settings, ledger, lost, longest))
    taken = _taken(job, ledger, measured)
    splits = {
        name: _write_split(job, tokenizer, folder / name, rows, of_split(taken, split).map(examples.cut), records.files)
        for split, name in enumerate(SPLITS)
    }
    manifest = SftManifest(
        sequence_length=settings.sequence_length,
        dtype=dtype_name(tokenizer.dtype),
        vocab_size=tokenizer.vocab_size,
        eos_token_id=tokenizer.eos_id,
        pad_token_id=tokenizer.pad_id,
        tokenizer_name=tokenizer.name,
        tokenizer_sha256=tokenizer.sha256,
        packing=settings.packing,
        seed=job.seed,
        splits=splits,
    )
    write_manifest(folder, manifest)
    write_picture(folder, tokenizer)
    return (
        ledger.write(folder)
        | _totals(manifest)
        | {
            "longest_conversation": longest,
            "rows_truncated": taken.total(lambda frame: frame["truncated"]),
            "rows_without_terminator": taken.total(lambda frame: frame["flags"] & UNTERMINATED != 0),
            "rows_with_lost_bytes": taken.total(lambda frame: frame["flags"] & LOST_BYTES != 0),
            "left_out_by_template": lost,
            "further_examples": taken.total(lambda frame: frame["copies"] * (frame["examples"] - 1)),
            "rows_repeated": rows_repeated(taken),
        }
        | Mix(rows, settings, taken.filter(is_training)).stats(offered)
    )


def _taken(job: Job[SftPack], ledger: DropLedger, measured: Table) -> Table:
    """The rows to write, with the number of their `copies`. Those that the budget has no room for are dropped."""
    kept = ledger.kept_of(measured)
    if not job.settings.train_tokens:
        return once(kept)
    candidates = kept.filter(is_training).assign(used=lambda frame: np.zeros(len(frame), bool))
    return fill_budget(ledger, candidates, job.settings, job.seed, Table.stored) + once(kept.filter(is_held_out))


def _nothing_left(settings: SftPack, ledger: DropLedger, lost: Stats, longest: int) -> str:
    if longest > settings.sequence_length:
        fix = f"Conversations have up to {longest:,} tokens: raise `sequence_length`."
    elif parts := [name.replace("_", " ") for name in lost if name in ("replies", "tool_calls")]:
        fix = f"The chat template leaves out their {' and '.join(parts)}: use one that prints them."
    else:
        reward = "" if settings.min_reward is None else "`min_reward` is not too high, that "
        fix = f"Check that {reward}the rows have assistant turns, and that not all of them are held out."
    return f"No training rows are left in {', '.join(settings.sources)} ({ledger.summary()}). {fix}"


def _write_split(
    job: Job[SftPack], tokenizer: TokenizerInfo, prefix: Path, rows: RowSet, examples: Table, files: Shared[ItemFiles]
) -> SplitCounts:
    size, seed = job.settings.sequence_length, job.seed
    # Conversations of one length are placed in this order, which mixes the sources within records.
    keyed = examples.map(with_copies).assign(key=lambda frame: scrambled(frame["text_hash"] + frame["copy"], seed))
    shuffled = keyed.select(*ORIGIN, "chunk", "start", "length", "key").stored().sorted("key", ties="position")
    lengths = shuffled.select("length").read()["length"]  # Best fit has to see them all.
    offsets, count = place(lengths, size, seed, best_fit=job.settings.packing == "best_fit")
    own_offsets = np.split(offsets, np.cumsum([each.rows for each in shuffled.partitions]))[:-1]
    placed = shuffled.zip(own_offsets, lambda frame, own: frame | {"offset": own, "tokens": frame["length"]})
    placed = placed.sorted("offset", count * size + 1)
    tasks: list[Callable[[], Any]] = [
        partial(write_index, documents_path(prefix.parent, prefix.name), rows.files, placed)
    ]
    if count:
        tasks.append(partial(_write_pair, tokenizer, files, prefix, placed, size, count))
    _, *trained = job.workers.run(
        tasks, label=f"writing {prefix.name}", costs=[placed.cost, count * size][: len(tasks)]
    )
    return SplitCounts(count, len(lengths), int(lengths.sum(dtype=np.int64)), sum(trained))


def _write_pair(
    tokenizer: TokenizerInfo, files: Shared[ItemFiles], prefix: Path, placed: Table, size: int, count: int
) -> int:
    """Writes `count` records of this size, and returns the number of trained tokens."""
    tokens, step, trained = count * size, max(1, BLOCK_TOKENS // size) * size, 0
    with open(ids_path(prefix), "wb") as ids_file, open(mask_path(prefix), "wb") as mask_file:
        for start, records in records_by_block(placed, range(0, tokens, step), tokens):
            items = np.full(min(step, tokens - start), tokenizer.pad_id, ITEM)
            files.value.copy_into(items, records, records["offset"] - start)
            ids, mask = ids_and_mask(items)
            ids_file.write(ids.astype(tokenizer.dtype, copy=False).data)
            mask_file.write(mask.data)
            trained += int(np.count_nonzero(mask))
    return trained


def _totals(manifest: SftManifest) -> Stats:
    splits = manifest.splits
    records = sum(counts.records for counts in splits.values())
    tokens = sum(counts.real_tokens for counts in splits.values())
    trained = sum(counts.trained_tokens for counts in splits.values())
    return {
        "tokens": tokens,
        "trained_tokens": trained,
        "trained_share": round(trained / tokens, 6),
        "records": records,
        "packing_efficiency": round(tokens / (records * manifest.sequence_length), 6),
        "dtype": dtype_named(manifest.dtype).name,
        "splits": {
            name: {"documents": counts.documents, "records": counts.records, "tokens": counts.real_tokens}
            for name, counts in splits.items()
        },
    }


STAGE = Stage(version=MASKING_VERSION + SELECTION_VERSION, build=build, seeded=True, preview=preview, show=show)
