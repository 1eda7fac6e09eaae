"""The preference pack stage: tokenize what the cache lacks, drop what teaches no preference, shuffle and write."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, offsets_of, ranges, scrambled, to_arrow
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.preferences.encoding import (
    ENCODING_VERSION,
    HEADER,
    HEADER_ITEMS,
    USABLE,
    VERDICTS,
    PreferenceEncoder,
)
from corpus_assets.preferences.format import LABELLED, PAIRS, write_examples
from corpus_assets.preferences.rollout_pairs import choose_pairs, pair_records
from corpus_assets.preferences.settings import PreferencePack
from corpus_assets.preferences.views import preview, show
from corpus_assets.sft.encoding import MASKING_VERSION, template_losses
from corpus_assets.sft.inputs import add_records, from_rollouts, offered_rows, require_chat, tokenizer_of
from corpus_assets.sft.tokens import ITEM
from corpus_assets.shards.format import documents_path, write_index
from corpus_assets.sources.format import SPLITS, TRAIN, Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.selection import drop_all_leaks
from corpus_assets.tokenizer.records import LOST_BYTES, RECORD, Records, drop_unusable, encode_rows, slowness_of

BLOCK_TOKENS = 2_000_000


def build(job: Job[PreferencePack], folder: Path) -> Stats:
    job.workers.sidecar.warm()  # for a check
    ledger, inputs = offered_rows(job, min_reward=-np.inf)
    rows = ledger.rows
    _require_unrewritten(job, rows)
    worst_of = choose_pairs(job, ledger, inputs)
    drop_all_leaks(job, ledger)
    positions = np.flatnonzero(ledger.kept)
    with job.store.staging() as scratch:
        records = _records(job, ledger, positions, worst_of, scratch)
        drop_unusable(ledger, positions, records)
        headers = _headers(records)
        longest = _drop_unfit(job, ledger, positions, records, headers)
        kept = ledger.kept[positions]
        schema, splits = _schema(job, ledger, positions[kept], headers[kept]), {}
        for split, name in enumerate(SPLITS):
            slots = np.flatnonzero(kept & (rows.table["split"][positions] == split))
            keys = np.frombuffer(headers["hash"][slots].tobytes(), np.uint64)[::2]
            slots = slots[np.argsort(scrambled(keys, job.seed), kind="stable")]
            own, origins = records.take(slots), rows.table[positions[slots]]
            write_examples(folder, name, schema, _batches(schema, own, headers[slots], job.settings.sequence_length))
            lengths = own.table["length"].astype(np.int64) - HEADER_ITEMS
            index = [(offsets_of(lengths)[:-1], lengths, origins["file"], origins["row"])]
            write_index(documents_path(folder, name), rows.files, index if len(slots) else [])
            splits[name] = {"documents": len(slots), "tokens": int(lengths.sum())}
    flags = records.table["flags"] * kept
    return ledger.write(folder) | {
        "shape": "pairs" if schema is PAIRS else "labelled",
        "tokens": sum(split["tokens"] for split in splits.values()),
        "splits": splits,
        "longest_conversation": longest,
        "rows_with_lost_bytes": int(np.count_nonzero(flags & LOST_BYTES)),
        "left_out_by_template": template_losses(rows, positions, flags),
    }


def _require_unrewritten(job: Job[PreferencePack], rows: Rows) -> None:
    """A rewriter is given the chosen conversation alone, so the other answer would keep what it was meant to remove."""
    rewriters = [
        name for name in job.recipe.upstream_of(job.settings.sources) if job.recipe.assets[name].kind == "rewrite"
    ]
    if rewritten := rewriters or [file.source for file in rows.files if file.edits or file.redacted]:
        raise CorpusError(
            f"The rows of {rewritten[0]} are rewritten, but their rejected answers are not. "
            "Give `sources` the entry that comes before the rewriting."
        )


def _records(job: Job[PreferencePack], ledger: DropLedger, positions: Array, worst_of: Array, scratch: Path) -> Records:
    rows, records = ledger.rows, Records([], np.zeros(len(positions), RECORD))
    rollouts = from_rollouts(rows, positions)
    if len(slots := np.flatnonzero(~rollouts)):
        require_chat(job, rows, positions[slots])
        encoder = PreferenceEncoder(tokenizer_of(job), 3 * slowness_of(job, job.settings.tokenizer, rows))
        add_records(records, slots, encode_rows(job, rows, positions[slots], encoder, with_preference=True))
    if len(slots := np.flatnonzero(rollouts)):
        best = positions[slots]
        add_records(records, slots, pair_records(job, ledger, best, worst_of[best], scratch / "pairs"))
    return records


def _headers(records: Records) -> Array:
    starts = records.take(np.arange(len(records.table)))
    starts.table["length"] = HEADER_ITEMS
    return starts.read(ITEM)[0].view(HEADER)


def _drop_unfit(
    job: Job[PreferencePack], ledger: DropLedger, positions: Array, records: Records, headers: Array
) -> int:
    """Returns the length of the longest prompt with an answer."""
    for number in range(len(USABLE), len(VERDICTS)):
        ledger.drop(positions[headers["verdict"] == number], VERDICTS[number])
    with_first = headers["prompt"].astype(np.int64) + headers["first_answer"]
    lengths = np.maximum(with_first, records.table["length"].astype(np.int64) - HEADER_ITEMS - headers["first_answer"])
    ledger.drop(positions[lengths > job.settings.sequence_length], "overlong")
    # Of equal examples a held-out copy stays, else the first.
    slots = np.flatnonzero(ledger.kept[positions])
    slots = slots[np.argsort(-ledger.rows.table["split"][positions[slots]].astype(int), kind="stable")]
    _, firsts, inverse = np.unique(headers["hash"][slots], return_index=True, return_inverse=True)
    originals = slots[firsts[inverse]]
    copies = originals != slots
    ledger.drop(positions[slots[copies]], "duplicate", ledger.rows.table[positions[originals[copies]]])
    return int(lengths.max(initial=0))


def _schema(job: Job[PreferencePack], ledger: DropLedger, positions: Array, headers: Array) -> pa.Schema:
    rows, is_pair = ledger.rows, headers["verdict"] == VERDICTS.index("pair")
    if not np.any(rows.table["split"][positions] == TRAIN):
        raise CorpusError(
            f"No training rows are left in {', '.join(job.settings.sources)} ({ledger.summary()}). A row needs "
            "`chosen` and `rejected` answers that differ, or a `label` that is true or false, within `sequence_length`."
        )
    if is_pair.any() and not is_pair.all():
        raise CorpusError(
            f"{rows.place(positions[is_pair][0])} is a pair and {rows.place(positions[~is_pair][0])} a labelled "
            "answer, and no trainer takes both. Give each a `preference_pack` of its own."
        )
    return PAIRS if is_pair.any() else LABELLED


def _batches(schema: pa.Schema, records: Records, headers: Array, sequence_length: int) -> Iterator[pa.RecordBatch]:
    step = max(1, BLOCK_TOKENS // sequence_length)
    for first in range(0, len(headers), step):
        some, own = records.take(slice(first, first + step)), headers[first : first + step]
        items, offsets = some.read(ITEM)
        prompts = offsets[:-1] + HEADER_ITEMS
        answers = prompts + own["prompt"]
        rest = answers + own["first_answer"]
        labels = to_arrow(own["verdict"] == VERDICTS.index("desirable"))
        last = _lists(items, rest, offsets[1:]) if schema is PAIRS else labels
        yield pa.record_batch([_lists(items, prompts, answers), _lists(items, answers, rest), last], schema)


def _lists(items: Array, starts: Array, stops: Array) -> pa.Array:
    ids = items[ranges(starts, stops - starts)].view(np.int32)
    return pa.LargeListArray.from_arrays(to_arrow(offsets_of(stops - starts)), to_arrow(ids))


STAGE = Stage(version=ENCODING_VERSION + MASKING_VERSION, build=build, seeded=True, preview=preview, show=show)
