"""The preference pack stage: tokenize what the cache lacks, drop what teaches no preference, shuffle and write."""

from __future__ import annotations

from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpus_assets.core.arrays import Array, offsets_of, ranges, scrambled, strings, to_arrow
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.stage import Job, Stage, Stats
from corpus_assets.core.tables import Frame, Shared, Table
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
from corpus_assets.rollouts.selection import rollout_rows
from corpus_assets.rows.holdout import drop_all_leaks, drop_leaks, later_copies
from corpus_assets.rows.results import ItemFiles
from corpus_assets.sft.encoding import MASKING_VERSION, template_losses
from corpus_assets.sft.inputs import conversations_and_rollouts, offered_rows, require_chat, tokenizer_of
from corpus_assets.sft.tokens import ITEM
from corpus_assets.shards.format import documents_path, write_index
from corpus_assets.shards.mixture import of_split
from corpus_assets.sources.format import SPLITS, SourceFile
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet, is_training
from corpus_assets.tokenizer.records import LOST_BYTES, Records, drop_unusable, encode_rows, no_records, slowness_of

BLOCK_TOKENS = 2_000_000


def build(job: Job[PreferencePack], folder: Path) -> Stats:
    job.workers.sidecar.warm()  # A check needs transformers, which can be imported meanwhile.
    ledger = offered_rows(job, min_reward=-np.inf)
    rows, seed = ledger.rows, job.seed
    _require_unrewritten(job, rows)
    worst_of = choose_pairs(job, ledger)
    drop_all_leaks(job, ledger)
    for holdout in map(job.input, job.recipe.holdouts_of(job.name)):
        if holdout.manifest.kind == "rollout_tables":
            drop_leaks(ledger, rollout_rows(job, holdout)[0])
    with job.store.staging() as scratch:
        records = _records(job, ledger, worst_of, scratch)
        drop_unusable(ledger, records.table)
        examples = records.table.map(partial(_with_headers, records.files)).stored()
        _drop_unfit(job, ledger, examples)
        kept = ledger.kept_of(examples).assign(key=lambda frame: scrambled(frame["hash"], seed))
        schema, tasks, splits = _schema(job, ledger, kept), [], {}
        for split, name in enumerate(SPLITS):
            own = of_split(kept, split).sorted("key", ties="position").with_total_before("offset", itemgetter("tokens"))
            splits[name] = {"documents": own.max_rows, "tokens": own.total(itemgetter("tokens"))}
            step = max(1, BLOCK_TOKENS // job.settings.sequence_length)
            tasks.append(partial(_write_split, folder, name, rows.files, schema, records.files, own, step))
        job.workers.run(tasks, label="writing", costs=[split["tokens"] for split in splits.values()])
    return ledger.write(folder) | {
        "shape": "pairs" if schema is PAIRS else "labelled",
        "tokens": sum(split["tokens"] for split in splits.values()),
        "splits": splits,
        "longest_conversation": max(examples.results(lambda frame: int(frame["longest"].max()))),
        "rows_with_lost_bytes": kept.total(lambda frame: frame["flags"] & LOST_BYTES != 0),
        "left_out_by_template": template_losses(rows, kept),
    }


def _require_unrewritten(job: Job[PreferencePack], rows: RowSet) -> None:
    """A rewriter is given the chosen conversation alone, so the other answer would keep what it was meant to remove."""
    rewriters = [
        name for name in job.recipe.upstream_of(job.settings.sources) if job.recipe.assets[name].kind == "rewrite"
    ]
    if rewritten := rewriters or [file.source for file in rows.files if file.edits or file.redacted]:
        raise CorpusError(
            f"The rows of {rewritten[0]} are rewritten, but their rejected answers are not. "
            "Give `sources` the entry that comes before the rewriting."
        )


def _records(job: Job[PreferencePack], ledger: DropLedger, worst_of: dict[int, int], scratch: Path) -> Records:
    rows, records = ledger.rows, no_records(job, ITEM)
    conversations, rollouts = conversations_and_rollouts(rows, ledger.kept.select(*ORIGIN, "split", "bytes"))
    if require_chat(job, rows, conversations):
        encoder = PreferenceEncoder(tokenizer_of(job), 3 * slowness_of(job, job.settings.tokenizer, rows))
        records += encode_rows(job, rows, conversations, encoder, with_preference=True)
    if best := rollouts.read():
        worst = rows.table.take(np.array([worst_of[position] for position in best["position"].tolist()]), *best.names)
        records += pair_records(job, rows, best, worst, scratch / "pairs")
    return records


def _with_headers(files: Shared[ItemFiles], records: Frame) -> Frame:
    """Adds each record's header, the `tokens` after it, and the length of the prompt with its `longest` answer."""
    headers = files.value.read(records | {"length": np.full(len(records), HEADER_ITEMS)})[0].view(HEADER)
    hashes, tokens = (
        np.frombuffer(headers["hash"].tobytes(), np.uint64),
        records["length"].astype(np.int64) - HEADER_ITEMS,
    )
    with_first = headers["prompt"].astype(np.int64) + headers["first_answer"]
    return (
        records
        | {name: headers[name] for name in ("verdict", "prompt", "first_answer")}
        | {
            "hash": hashes[::2],
            "hash_low": hashes[1::2],
            "tokens": tokens,
            "longest": np.maximum(with_first, tokens - headers["first_answer"]),
        }
    )


def _drop_unfit(job: Job[PreferencePack], ledger: DropLedger, examples: Table) -> None:
    limit, listed = (
        job.settings.sequence_length,
        examples.select(*ORIGIN, "verdict", "longest", "split", "hash", "hash_low"),
    )
    unusable = listed.filter(lambda frame: frame["verdict"] >= len(USABLE))
    ledger.drop(unusable.assign(reason=lambda frame: strings(VERDICTS).take(to_arrow(frame["verdict"]))))
    ledger.drop(listed.filter(lambda frame: frame["longest"] > limit), "overlong")
    ledger.drop(ledger.kept_of(listed).ranged("hash").map(partial(later_copies, ["hash", "hash_low"])), "duplicate")


def _schema(job: Job[PreferencePack], ledger: DropLedger, kept: Table) -> pa.Schema:
    if not kept.total(is_training):
        raise CorpusError(
            f"No training rows are left in {', '.join(job.settings.sources)} ({ledger.summary()}). A row needs "
            "`chosen` and `rejected` answers that differ, or a `label` that is true or false, within `sequence_length`."
        )
    pair = kept.filter(lambda frame: frame["verdict"] == VERDICTS.index("pair")).first()
    labelled = kept.filter(lambda frame: frame["verdict"] != VERDICTS.index("pair")).first()
    if pair and labelled:
        raise CorpusError(
            f"{ledger.rows.place(pair)} is a pair and {ledger.rows.place(labelled)} a labelled "
            "answer, and no trainer takes both. Give each a `preference_pack` of its own."
        )
    return PAIRS if pair else LABELLED


def _write_split(
    folder: Path,
    split: str,
    files: list[SourceFile],
    schema: pa.Schema,
    items: Shared[ItemFiles],
    examples: Table,
    step: int,
) -> None:
    write_examples(folder, split, schema, (_batch(schema, items.value, some) for some in examples.frames(step)))
    write_index(documents_path(folder, split), files, examples)


def _batch(schema: pa.Schema, files: ItemFiles, examples: Frame) -> pa.RecordBatch:
    items, offsets = files.read(examples)
    prompts = offsets[:-1] + HEADER_ITEMS
    answers = prompts + examples["prompt"]
    rest = answers + examples["first_answer"]
    labels = to_arrow(examples["verdict"] == VERDICTS.index("desirable"))
    last = _lists(items, rest, offsets[1:]) if schema == PAIRS else labels
    return pa.record_batch([_lists(items, prompts, answers), _lists(items, answers, rest), last], schema)


def _lists(items: Array, starts: Array, stops: Array) -> pa.Array:
    ids = items[ranges(starts, stops - starts)].view(np.int32)
    return pa.LargeListArray.from_arrays(to_arrow(offsets_of(stops - starts)), to_arrow(ids))


STAGE = Stage(version=ENCODING_VERSION + MASKING_VERSION, build=build, seeded=True, preview=preview, show=show)
