"""The SFT pack stage: select rows, mask and tokenize what the cache lacks, pack and write."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array, scrambled
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.sft.encoding import MASKING_VERSION, NO_TARGET, TOO_LONG, UNTERMINATED, template_losses
from corpus_assets.sft.format import SftManifest, SplitCounts, ids_path, mask_path, write_manifest
from corpus_assets.sft.inputs import from_rollouts, masked_records, offered_rows, tokenizer_of
from corpus_assets.sft.packing import place
from corpus_assets.sft.settings import SftPack
from corpus_assets.sft.tokens import ITEM, have_targets, ids_and_mask
from corpus_assets.sft.turns import split_into_examples
from corpus_assets.sft.views import preview, show, write_picture
from corpus_assets.shards.budget import fill_budget
from corpus_assets.shards.format import IndexPart, documents_path, dtype_name, dtype_named, write_index
from corpus_assets.shards.mixture import Mix
from corpus_assets.sources.format import ROW_GROUP, SPLITS, TRAIN, Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.selection import drop_duplicates_and_leaks
from corpus_assets.tokenizer.format import TokenizerInfo
from corpus_assets.tokenizer.records import LOST_BYTES, Records, drop_unusable

SELECTION_VERSION = 2  # raise it when other rows would be kept, which leaves the cached tokens good
BLOCK_TOKENS = 2_000_000


def build(job: Job[SftPack], folder: Path) -> Stats:
    settings, tokenizer = job.settings, tokenizer_of(job)
    job.workers.sidecar.warm()  # for a check
    ledger, inputs = offered_rows(job, settings.min_reward)
    rows = ledger.rows
    ledger.drop_undesirable()
    drop_duplicates_and_leaks(job, ledger)
    positions = np.flatnonzero(ledger.kept)
    records = masked_records(job, rows, positions)
    drop_unusable(ledger, positions, records)
    examples, owners = records, np.arange(len(positions))
    if settings.turns != "all":
        examples, owners = split_into_examples(records, ~from_rollouts(rows, positions))
    longest = int(examples.table["length"].max(initial=0))
    truncated = _fit(settings, ledger, positions[owners], examples)
    lengths = np.bincount(owners, examples.table["length"], len(positions)).astype(np.int64)
    kept, flags = ledger.kept[positions], records.table["flags"]
    lost = template_losses(rows, positions, flags)
    training = kept & (rows.table["split"][positions] == TRAIN)
    if not training.any():
        raise CorpusError(_nothing_left(settings, ledger, lost, longest))
    offered = ledger.kept & (rows.table["split"] == TRAIN)
    copies = _copies(job, ledger, inputs, positions, lengths)
    kept = copies > 0

    splits = {}
    for split, name in enumerate(SPLITS):
        slots = np.repeat(np.arange(len(owners)), (copies * (rows.table["split"][positions] == split))[owners])
        splits[name] = _write_split(job, tokenizer, folder / name, rows, positions[owners[slots]], examples.take(slots))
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
            "rows_truncated": int(np.count_nonzero(truncated & kept[owners])),
            "rows_without_terminator": int(np.count_nonzero(flags[kept] & UNTERMINATED)),
            "rows_with_lost_bytes": int(np.count_nonzero(flags[kept] & LOST_BYTES)),
            "left_out_by_template": lost,
            "further_examples": int(copies[owners].sum() - copies.sum()),
            "rows_repeated": int(np.maximum(copies - 1, 0).sum()),
        }
        | Mix(rows, inputs, settings, positions, copies * training, lengths).stats(offered)
    )


def _copies(job: Job[SftPack], ledger: DropLedger, inputs: Array, positions: Array, lengths: Array) -> Array:
    """How many times each of the positions is written. Rows that the budget has no room for are dropped."""
    rows, copies = ledger.rows, ledger.kept[positions].astype(np.int64)
    if not job.settings.train_tokens:
        return copies

    def count_tokens(some: Array) -> Array:
        return lengths[np.searchsorted(positions, some)].astype(np.int64)

    candidates = np.flatnonzero(ledger.kept & (rows.table["split"] == TRAIN))
    taken, times = fill_budget(
        rows, inputs, candidates, job.settings, job.seed, count_tokens, np.zeros(len(rows), bool)
    )
    ledger.drop(np.setdiff1d(candidates, taken), "over_budget")
    copies[np.searchsorted(positions, taken)] = times
    return copies * ledger.kept[positions]


def _fit(settings: SftPack, ledger: DropLedger, positions: Array, records: Records) -> Array:
    """Drop or cut what is longer than a record, and drop what has no target. Returns a mask of the rows cut."""
    table = records.table
    ledger.drop(positions[table["flags"] & TOO_LONG != 0], "overlong")
    ledger.drop(positions[table["flags"] & NO_TARGET != 0], "no_target")
    overlong = table["length"] > settings.sequence_length
    if settings.overlong == "drop":
        ledger.drop(positions[overlong], "overlong")
    table["length"][overlong] = settings.sequence_length
    unsure = np.flatnonzero((overlong | from_rollouts(ledger.rows, positions)) & ledger.kept[positions])
    step = max(1, BLOCK_TOKENS // settings.sequence_length)
    for slots in (unsure[first : first + step] for first in range(0, len(unsure), step)):
        items, offsets = records.take(slots).read(ITEM)
        ledger.drop(positions[slots[~have_targets(items, offsets)]], "no_target")
    return overlong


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
    job: Job[SftPack], tokenizer: TokenizerInfo, prefix: Path, rows: Rows, positions: Array, records: Records
) -> SplitCounts:
    size = job.settings.sequence_length
    # Conversations of one length are placed in this order, which mixes the sources within records.
    copy_numbers = (np.arange(len(positions)) - np.searchsorted(positions, positions)).astype(np.uint64)
    order = np.argsort(scrambled(rows.table["text_hash"][positions] + copy_numbers, job.seed), kind="stable")
    starts, count = place(records.table["length"][order], size, job.seed, best_fit=job.settings.packing == "best_fit")
    order, starts = order[np.argsort(starts)], np.sort(starts)
    records = records.take(order)
    lengths = records.table["length"]
    index = _index_parts(rows, positions[order], starts, lengths)
    write_index(documents_path(prefix.parent, prefix.name), rows.files, index)
    trained = _write_pair(job, tokenizer, prefix, records, starts, count * size) if count else 0
    return SplitCounts(count, len(starts), int(lengths.sum(dtype=np.int64)), trained)


def _index_parts(rows: Rows, positions: Array, starts: Array, lengths: Array) -> Iterator[IndexPart]:
    for first in range(0, len(positions), ROW_GROUP):
        part = slice(first, first + ROW_GROUP)
        origins = rows.table[positions[part]]
        yield starts[part], lengths[part], origins["file"], origins["row"]


def _write_pair(
    job: Job[SftPack], tokenizer: TokenizerInfo, prefix: Path, records: Records, starts: Array, tokens: int
) -> int:
    """Returns the number of trained tokens."""
    size, trained = job.settings.sequence_length, 0
    step = max(1, BLOCK_TOKENS // size) * size
    with open(ids_path(prefix), "wb") as ids_file, open(mask_path(prefix), "wb") as mask_file:
        for start in range(0, tokens, step):
            items = np.full(min(step, tokens - start), tokenizer.pad_id, ITEM)
            inside = slice(*np.searchsorted(starts, [start, start + step]))
            records.take(inside).copy_into(items, starts[inside] - start)
            ids, mask = ids_and_mask(items)
            ids_file.write(ids.astype(tokenizer.dtype, copy=False).data)
            mask_file.write(mask.data)
            trained += int(np.count_nonzero(mask))
            job.observer.progress(f"writing {prefix.name}", start + len(items), tokens)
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
