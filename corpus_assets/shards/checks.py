from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus_assets.core.arrays import Array, groups, offsets_of, owners, strings, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import Frame, Shared
from corpus_assets.rows.sampling import read_texts, spot_sample
from corpus_assets.shards.expected import expected_record
from corpus_assets.shards.format import Stream
from corpus_assets.shards.index_checks import (
    document_name,
    held_out_splits_have_rows,
    holdouts_are_barred,
    index_of,
    indexed_rows,
    no_bytes_lost,
    require_few_unknown,
    require_unflagged,
    rows_balance,
    spans_of,
    splits_are_disjoint,
)
from corpus_assets.shards.mixture_checks import budget_is_met, earlier_stages_are_respected, tokens_follow_weights
from corpus_assets.shards.settings import TokenShards
from corpus_assets.shards.survey import Survey, count_id, eos_between, surveys
from corpus_assets.sources.format import FLAGGED_REPLY, SPLITS, UNDESIRABLE
from corpus_assets.tokenizer.checks import tokenizer_is_published
from corpus_assets.tokenizer.format import read_info


@check()
def index_matches_stream(job: Job[TokenShards], asset: Asset) -> str:
    """The documents tile each stream with no gap, and only padding follows them, up to a whole window."""
    total = 0
    for split in SPLITS:
        stream = Stream(asset.folder, split)
        manifest, index, end = stream.manifest, index_of(job.workers, asset, split), 0
        for first, start, stop, gaps in index.results(_tiling):
            if wrong := [first] if start != end else gaps:
                raise CheckFailed(f"{split} document {wrong[0]} does not start where the one before it ends.")
            end = stop
        if end != stream.real_tokens:
            raise CheckFailed(f"{split}: the index covers {end:,} tokens, the manifest {stream.real_tokens:,}.")
        blocks = -(-stream.real_tokens // manifest["context"])
        if strays := sorted(set(asset.folder.glob(f"{split}-*.bin")) - set(stream.paths)):
            raise CheckFailed(f"{strays[0]} was not built here, but a trainer would take it for a shard. Move it away.")
        on_disk = sum(path.stat().st_size for path in stream.paths) / stream.dtype.itemsize
        if not on_disk == len(stream) == blocks * manifest["context"] or blocks != manifest["splits"][split]["blocks"]:
            raise CheckFailed(f"{split}: the files hold {on_disk:,.0f} tokens, not {blocks:,} whole windows.")
        if np.any(stream.read(stream.real_tokens, len(stream)) != manifest["pad_token_id"]):
            raise CheckFailed(f"{split}: something other than padding follows the last document.")
        total += index.max_rows
    return f"{total:,} documents."


def _tiling(index: Frame) -> tuple[int, int, int, list[int]]:
    """The first document's number, where it starts and where the last ends, and the first that leaves a gap."""
    bounds = index["start"][0] + offsets_of(index["length"])
    wrong = index["number"][(index["start"] != bounds[:-1]) | (index["length"] < 1)]
    return int(index["number"][0]), int(bounds[0]), int(bounds[-1]), wrong[:1].tolist()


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
        lacks_bos = partial(_lacks_bos, Stream(asset.folder, split), recorded)
        if wrong := index_of(job.workers, asset, split).filter(lacks_bos).select("number").first("number"):
            raise CheckFailed(f"{split} document {wrong['number'][0]} does not start with BOS.")
    return f"Every record starts with the id {recorded}."


def _lacks_bos(stream: Stream, bos_id: int, index: Frame) -> Array:
    wrong = np.ones(len(index), bool)
    for number, members in groups(owners(stream.offsets, index["start"])):
        for ids in stream.views(*stream.offsets[number : number + 2].tolist()):
            wrong[members] = ids[index["start"][members] - stream.offsets[number]] != bos_id
    return wrong


@check()
def records_end_in_eos(job: Job[TokenShards], asset: Asset) -> str:
    """Every record ends in EOS, and no plain document has one inside."""
    total = 0
    for split in SPLITS:
        stream, index = Stream(asset.folder, split), index_of(job.workers, asset, split)
        for problem in index.results(partial(_eos_problem, stream.manifest, index.share(surveys(job, stream)))):
            if problem:
                raise CheckFailed(f"{split} {problem}.")
        total += index.max_rows
    return f"{total:,} records."


def _eos_problem(manifest: dict[str, Any], surveyed: Shared[list[Survey]], index: Frame) -> str | None:
    starts, ends = index["start"], index["start"] + index["length"] - 1
    found = eos_between(surveyed.value, starts[0], ends[-1] + 1)
    if manifest.get("bos_token_id") == manifest["eos_token_id"]:  # OPT uses one token for both.
        found = np.setdiff1d(found, starts, assume_unique=True)
    if np.array_equal(found, ends):
        return None
    at = np.searchsorted(found, ends)
    if len(open_ended := index["number"][np.append(found, -1)[at] != ends]):
        return f"document {open_ended[0]} does not end in EOS"
    exempt = strings(manifest["sources_with_special_tokens"])
    may_hold = to_numpy(pc.is_in(index.column("source").cast(pa.large_string()), exempt))
    holders = owners(starts, np.delete(found, at))
    plain = index["number"][holders[~may_hold[holders]]]
    return f"document {plain[0]} is plain text, yet has an EOS inside" if len(plain) else None


@check()
def flagged_rows_are_left_out(job: Job[TokenShards], asset: Asset) -> str:
    """No record is a conversation whose label is false, or one with a reply that a loss flag bars."""
    return require_unflagged(indexed_rows(job, asset), UNDESIRABLE | FLAGGED_REPLY)


@check()
def samples_match_reference(job: Job[TokenShards], asset: Asset) -> str:
    """Sampled records, reread from their files and encoded by `tokenizers` alone, are byte-equal."""
    tokenizer = read_info(job.input(job.settings.tokenizer).folder)
    rows, documents = indexed_rows(job, asset)
    sample = spot_sample(rows, documents, job.seed)
    streams = {split: Stream(asset.folder, split) for split in SPLITS}
    found = zip(read_texts(job, rows, sample), spans_of(job, asset, sample), strict=True)
    for number, (text, (split, span)) in enumerate(found):
        stream, file = streams[split], rows.files[sample["file"][number]]
        expected = expected_record(tokenizer, text, file, stream.manifest.get("bos_token_id"))
        if not np.array_equal(stream.read(span.start, span.stop), expected):
            raise CheckFailed(f"{document_name(sample, number)} is not what {rows.place(sample, number)} encodes to.")
    return f"{len(sample):,} records are byte-equal."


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
