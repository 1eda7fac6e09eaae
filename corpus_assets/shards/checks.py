from __future__ import annotations

import numpy as np
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, offsets_of, owners, positions_in, strings, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.shards.expected import expected_record
from corpus_assets.shards.format import Stream, origin_batches, read_spans
from corpus_assets.shards.index_checks import (
    held_out_splits_have_rows,
    holdouts_are_barred,
    indexed_rows,
    membership,
    no_bytes_lost,
    require_few_unknown,
    require_unflagged,
    rows_balance,
    splits_are_disjoint,
)
from corpus_assets.shards.mixture_checks import budget_is_met, earlier_stages_are_respected, tokens_follow_weights
from corpus_assets.shards.settings import TokenShards
from corpus_assets.shards.survey import Survey, count_id, surveys
from corpus_assets.sources.format import FLAGGED_REPLY, SPLITS, UNDESIRABLE, Rows
from corpus_assets.sources.parts import read_texts
from corpus_assets.sources.selection import spot_sample
from corpus_assets.tokenizer.format import read_info
from corpus_assets.tokenizer.lineage import tokenizer_is_published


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
def few_ids_are_unknown(job: Job[TokenShards], asset: Asset) -> str:
    """At most `max_unknown` of the ids that were made from text are the unknown token, which has lost its text."""
    unknown_id, unknown, total = read_info(job.input(job.settings.tokenizer).folder).unknown_id, 0, 0
    for split in SPLITS:
        stream = Stream(asset.folder, split)
        records = stream.manifest["splits"][split]["documents"]
        framing = [stream.manifest[key] for key in ("bos_token_id", "eos_token_id") if key in stream.manifest]
        total += stream.real_tokens - records * len(framing)
        if unknown_id is not None:
            unknown += count_id(job, stream, unknown_id) - records * framing.count(unknown_id)
    return require_few_unknown(job, unknown, total)


@check()
def records_open_with_bos(job: Job[TokenShards], asset: Asset) -> str:
    """Where the tokenizer adds a BOS, or `bos` asks for one, it is the first id of every record."""
    tokenizer = read_info(job.input(job.settings.tokenizer).folder)
    recorded = Stream(asset.folder, "train").manifest.get("bos_token_id")
    wanted = tokenizer.added_bos_id is not None if job.settings.bos == "auto" else job.settings.bos
    if wanted != (recorded is not None) or recorded not in (None, tokenizer.added_bos_id, tokenizer.bos_id):
        raise CheckFailed(f"The manifest's `bos_token_id` is {recorded}, which `bos` and the tokenizer do not give.")
    if recorded is None:
        return "Records have no BOS, and none is called for."
    for split in SPLITS:
        stream = Stream(asset.folder, split)
        starts, _ = read_spans(stream.documents)
        for first, ids in zip(stream.offsets.tolist(), stream.views(0, len(stream)), strict=False):
            low, high = np.searchsorted(starts, [first, first + len(ids)])
            if len(wrong := np.flatnonzero(ids[starts[low:high] - first] != recorded)):
                raise CheckFailed(f"{split} document {low + wrong[0]} does not start with BOS.")
    return f"Every record starts with the id {recorded}."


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
        if stream.manifest.get("bos_token_id") == stream.manifest["eos_token_id"]:  # as in OPT
            found = np.setdiff1d(found, starts, assume_unique=True)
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


@check()
def flagged_rows_are_left_out(job: Job[TokenShards], asset: Asset) -> str:
    """No record is a conversation whose label is false, or one with a reply that a loss flag bars."""
    return require_unflagged(*indexed_rows(job, asset), UNDESIRABLE | FLAGGED_REPLY)


def _distinct_rows(rows: Rows, by_split: list[Array]) -> Array:
    return np.arange(len(rows), dtype=by_split[0].dtype)[membership(rows, by_split) > 0]


@check()
def samples_match_reference(job: Job[TokenShards], asset: Asset) -> str:
    """Sampled records, reread from their files and encoded by `tokenizers` alone, are byte-equal."""
    tokenizer = read_info(job.input(job.settings.tokenizer).folder)
    rows, by_split = indexed_rows(job, asset)
    positions = spot_sample(rows, _distinct_rows(rows, by_split), job.seed)
    texts = dict(zip(positions.tolist(), read_texts(job, rows, positions), strict=True))
    compared = 0
    for split, indexed in zip(SPLITS, by_split, strict=True):
        stream = Stream(asset.folder, split)
        starts, lengths = read_spans(stream.documents)
        for index in np.flatnonzero(positions_in(positions, indexed) >= 0)[: 2 * len(positions)].tolist():
            file = rows.files[rows.table["file"][indexed[index]]]
            ids = expected_record(tokenizer, texts[indexed[index]], file, stream.manifest.get("bos_token_id"))
            if not np.array_equal(stream.read(starts[index], starts[index] + lengths[index]), ids):
                raise CheckFailed(f"{split} document {index} is not what {rows.place(indexed[index])} encodes to.")
            compared += 1
    return f"{compared:,} records are byte-equal."


CHECKS = [
    index_matches_stream,
    ids_in_range,
    few_ids_are_unknown,
    records_open_with_bos,
    records_end_in_eos,
    splits_are_disjoint,
    holdouts_are_barred,
    tokenizer_is_published,
    flagged_rows_are_left_out,
    rows_balance,
    samples_match_reference,
    tokens_follow_weights,
    earlier_stages_are_respected,
    held_out_splits_have_rows,
    budget_is_met,
    no_bytes_lost,
]
