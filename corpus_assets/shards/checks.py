from __future__ import annotations

from collections import Counter

import numpy as np
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, offsets_of, owners, positions_in, strings, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.shards.encoding import RecordEncoder
from corpus_assets.shards.format import Stream, origin_batches, read_spans
from corpus_assets.shards.index_checks import (
    held_out_splits_have_rows,
    indexed_rows,
    membership,
    no_bytes_lost,
    rows_balance,
    splits_are_disjoint,
)
from corpus_assets.shards.settings import TokenShards
from corpus_assets.shards.survey import Survey, surveys
from corpus_assets.sources.format import SPLITS, Rows
from corpus_assets.sources.parts import read_texts
from corpus_assets.sources.selection import spot_sample
from corpus_assets.tokenizer.format import read_info


@check()
def index_matches_stream(_job: Job[TokenShards], asset: Asset) -> str:
    """The documents tile each stream with no gap, and only padding follows them, up to a whole window."""
    total = 0
    for split in SPLITS:
        stream = Stream(asset.folder, split)
        manifest, (starts, lengths) = stream.manifest, read_spans(stream.documents)
        offsets = offsets_of(lengths)
        if len(wrong := np.flatnonzero((starts != offsets[:-1]) | (lengths < 1))):
            raise CheckFailed(f"{split} document {wrong[0]} does not start where the one before it ends.")
        if offsets[-1] != stream.real_tokens:
            raise CheckFailed(f"{split}: the index covers {offsets[-1]:,} tokens, the manifest {stream.real_tokens:,}.")
        blocks = -(-stream.real_tokens // manifest["context"])
        if strays := sorted(set(asset.folder.glob(f"{split}-*.bin")) - set(stream.paths)):
            raise CheckFailed(f"{strays[0]} was not built here, but a trainer would take it for a shard. Move it away.")
        on_disk = sum(path.stat().st_size for path in stream.paths) / stream.dtype.itemsize
        if not on_disk == len(stream) == blocks * manifest["context"] or blocks != manifest["splits"][split]["blocks"]:
            raise CheckFailed(f"{split}: the files hold {on_disk:,.0f} tokens, not {blocks:,} whole windows.")
        if np.any(stream.read(stream.real_tokens, len(stream)) != manifest["pad_token_id"]):
            raise CheckFailed(f"{split}: something other than padding follows the last document.")
        total += len(starts)
    return f"{total:,} documents."


@check()
def ids_in_range(job: Job[TokenShards], asset: Asset) -> str:
    """Every id is in the vocabulary, and the dtype can hold the whole vocabulary."""
    largest = 0
    for split in SPLITS:
        stream = Stream(asset.folder, split)
        size = stream.manifest["vocab_size"]
        if size - 1 > np.iinfo(stream.dtype).max:
            raise CheckFailed(f"{stream.dtype.name} cannot hold a vocabulary of {size:,}.")
        for survey, start in zip(surveys(job, stream), stream.offsets.tolist(), strict=False):
            if survey.largest >= size:
                position = start + int(next(stream.views(start, len(stream))).argmax())
                raise CheckFailed(f"{split} has the id {survey.largest} at token {position:,}, of only {size:,} ids.")
            largest = max(largest, survey.largest)
    return f"The largest id is {largest:,}, of a vocabulary of {size:,}."


@check()
def records_end_in_eos(job: Job[TokenShards], asset: Asset) -> str:
    """Every record ends in EOS, and no plain document has one inside."""
    total = 0
    for split in SPLITS:
        stream = Stream(asset.folder, split)
        starts, lengths = read_spans(stream.documents)
        if not len(starts):
            continue
        found = Survey.joined(surveys(job, stream)).eos_positions
        found = found[found < stream.real_tokens]
        ends = starts + lengths - 1
        total += len(ends)
        if np.array_equal(found, ends):
            continue
        at = np.searchsorted(found, ends)
        if len(open_ended := np.flatnonzero(np.append(found, -1)[at] != ends)):
            raise CheckFailed(f"{split} document {open_ended[0]} does not end in EOS.")
        exempt = strings(stream.manifest["sources_with_special_tokens"]).cast("string")
        batches = origin_batches(stream.documents)
        may_hold = np.concatenate([to_numpy(pc.is_in(batch["source"], exempt)) for batch in batches])
        holders = owners(starts, np.delete(found, at))
        if len(plain := holders[~may_hold[holders]]):
            raise CheckFailed(f"{split} document {plain[0]} is plain text, yet has an EOS inside.")
    return f"{total:,} records."


def _distinct_rows(rows: Rows, by_split: list[Array]) -> Array:
    return np.arange(len(rows), dtype=by_split[0].dtype)[membership(rows, by_split) > 0]


@check()
def samples_match_reference(job: Job[TokenShards], asset: Asset) -> str:
    """Sampled records, reread from their files and encoded by `tokenizers` alone, are byte-equal."""
    encoder = RecordEncoder(read_info(job.input(job.settings.tokenizer).folder), fast=False)
    rows, by_split = indexed_rows(job, asset)
    positions = spot_sample(rows, _distinct_rows(rows, by_split), job.seed)
    texts = dict(zip(positions.tolist(), read_texts(job, rows, positions), strict=True))
    compared = 0
    for split, indexed in zip(SPLITS, by_split, strict=True):
        stream = Stream(asset.folder, split)
        starts, lengths = read_spans(stream.documents)
        for index in np.flatnonzero(positions_in(positions, indexed) >= 0)[: 2 * len(positions)].tolist():
            file = rows.files[rows.table["file"][indexed[index]]]
            expected = encoder.encode(
                strings([texts[indexed[index]]]),
                Counter(),
                conversation=file.content.columns.conversation,
                allow_special_tokens=file.allow_special_tokens,
            )
            ids = np.append(expected.items[: expected.lengths[0]], encoder.tokenizer.eos_id)
            if not np.array_equal(stream.read(starts[index], starts[index] + lengths[index]), ids):
                raise CheckFailed(f"{split} document {index} is not what {rows.place(indexed[index])} encodes to.")
            compared += 1
    return f"{compared:,} records are byte-equal."


@check(blocking=False)
def budget_is_met(job: Job[TokenShards], asset: Asset) -> str:
    """The sources could fill `train_tokens`, and without repeating rows."""
    wanted, stats = job.settings.train_tokens, asset.manifest.stats
    found = Stream(asset.folder, "train").real_tokens
    if wanted and found < wanted:
        raise CheckFailed(f"The sources hold {found:,} training tokens, short of the {wanted:,} asked for.")
    if stats["rows_repeated"]:
        raise CheckFailed(
            f"`weights` asked for more than a source holds: {stats['rows_repeated']:,} records are repeats."
        )
    return f"{found:,} training tokens, no row twice."


CHECKS = [
    index_matches_stream,
    ids_in_range,
    records_end_in_eos,
    splits_are_disjoint,
    rows_balance,
    samples_match_reference,
    held_out_splits_have_rows,
    budget_is_met,
    no_bytes_lost,
]
