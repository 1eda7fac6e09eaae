from __future__ import annotations

from itertools import takewhile
from typing import Any

import msgspec
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus_assets.core.arrays import strings, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.core.tables import Frame
from corpus_assets.preferences.format import map_examples
from corpus_assets.preferences.settings import PreferencePack
from corpus_assets.rollouts.selection import reread_rollouts, rewards_of, rollout_rows
from corpus_assets.rows.sampling import read_texts, spot_sample
from corpus_assets.sft.checks import template_keeps_content
from corpus_assets.sft.encoding import tools_of
from corpus_assets.sft.inputs import conversations_and_rollouts, packed_rows, tokenizer_of
from corpus_assets.sft.sample_checks import sampled_rollouts, transformers_ids
from corpus_assets.shards.format import documents_path, read_spans
from corpus_assets.shards.index_checks import (
    held_out_splits_have_rows,
    no_bytes_lost,
    require_barred,
    require_disjoint,
    require_few_unknown,
    rows_balance,
)
from corpus_assets.sources.format import SPLITS
from corpus_assets.sources.ledger import DROPPED
from corpus_assets.sources.row_set import RowSet, open_rows
from corpus_assets.tokenizer.checks import tokenizer_is_published

ROLLOUT_SAMPLES = 32


def _stored(asset: Asset, documents: Frame) -> list[dict[str, Any]]:
    tables = [map_examples(asset.folder, split) for split in SPLITS]
    places = zip(documents["listed_in"].tolist(), documents["number"].tolist(), strict=True)
    return [(tables[split].slice(number, 1).to_pylist() or [{}])[0] for split, number in places]


@check()
def examples_are_whole(job: Job[PreferencePack], asset: Asset) -> str:
    """Every example has the index's length, a prompt and answers that fit, and ids that are in the vocabulary."""
    size, count = tokenizer_of(job).vocab_size, 0
    for split in SPLITS:
        table, (_, indexed) = map_examples(asset.folder, split), read_spans(documents_path(asset.folder, split))
        if len(table) != len(indexed):
            raise CheckFailed(f"{split} has {len(table):,} examples, and its index {len(indexed):,}.")
        if not len(table):
            continue
        columns = [table[name] for name in table.column_names if name != "label"]
        lengths = np.array([to_numpy(pc.list_value_length(column)) for column in columns])
        unfit = (lengths.min(axis=0) < 1) | (lengths[0] + lengths[1:].max(axis=0) > job.settings.sequence_length)
        if len(wrong := np.flatnonzero(unfit | (lengths.sum(axis=0) != indexed))):
            raise CheckFailed(f"{split} example {wrong[0]} has an empty part, is too long, or is not as indexed.")
        extremes = [pc.min_max(pc.list_flatten(column)).as_py() for column in columns]
        if any(each["min"] < 0 or each["max"] >= size for each in extremes):
            raise CheckFailed(f"{split} has an id outside the vocabulary of {size:,}.")
        count += len(table)
    return f"{count:,} examples."


@check()
def samples_match_transformers(job: Job[PreferencePack], asset: Asset) -> str:
    """In sampled rows, prompt and answer together are transformers' ids, and part where its generation prompt ends."""
    chat, indexed = tools_of(tokenizer_of(job), fast=False).chat, packed_rows(job, asset)
    rows, sample = indexed.rows, spot_sample(indexed.rows, conversations_and_rollouts(*indexed)[0], job.seed, count=48)
    found = [msgspec.json.decode(text) for text in read_texts(job, rows, sample, with_preference=True)]
    calls = []
    for file, row in zip(sample["file"], found, strict=True):
        sides = [row["messages"], row.get("rejected") or row["messages"]]
        asked = max(number for number, turn in enumerate(sides[0]) if turn["role"] != "assistant") + 1
        while "rejected" in row and asked < min(map(len, sides)) - 1 and sides[0][asked] == sides[1][asked]:
            asked += 1
        tools = {"tools": row["tools"]} if "tools" in row else {}
        texts = strings([msgspec.json.encode({"messages": turns} | tools) for turns in (sides[0][:asked], *sides)])
        allow = rows.files[file].allow_special_tokens
        calls += [(*each, not number) for number, each in enumerate(chat.conversations(texts, allow))]
    ids = transformers_ids(job, chat, calls)
    for number, (row, stored) in enumerate(zip(found, _stored(asset, sample), strict=True)):
        prompt, first, second = ids[3 * number : 3 * number + 3]
        start = len(list(takewhile(lambda three: len(set(three)) == 1, zip(prompt, first, second, strict=False))))
        if "label" in stored:
            answers = {"completion_ids": first[start:], "label": row.get("label")}
        else:
            answers = {"chosen_ids": first[start:], "rejected_ids": second[start:]}
        if stored != {"prompt_ids": prompt[:start]} | answers:
            raise CheckFailed(f"The example of {rows.place(sample, number)} is not what transformers encodes.")
    return f"{len(sample):,} examples are byte-equal."


@check()
def rollouts_match_dump(job: Job[PreferencePack], asset: Asset) -> str:
    """Sampled pairs of rollouts have their dump's tokens, and the chosen one has the higher reward."""
    rows, _ = indexed = packed_rows(job, asset)
    if not (best := sampled_rollouts(job, indexed, ROLLOUT_SAMPLES, files=1)):
        return "The pack has no rollouts."
    file = rows.files[best["file"][0]]
    wanted = [("reason", "=", "rejected_side"), ("source", "=", file.source), ("file", "=", file.name)]
    lines = pq.read_table(asset.folder / DROPPED, filters=wanted).to_pylist()
    rejected = {line["matched_row"]: line["row"] for line in lines}
    worst = best | {"row": np.array([rejected.get(row, row) for row in best["row"].tolist()])}
    first = sum(each.rows for each in rows.files[: best["file"][0]] if each.source == file.source)
    rewards, sequences = rewards_of(job.input(file.source)), reread_rollouts(job, rows, Frame.concat([best, worst]))
    for number, stored in enumerate(_stored(asset, best)):
        gap = rewards[first + best["row"][number]] - rewards[first + worst["row"][number]]
        if not gap > max(0, (job.settings.min_reward_gap or 0) - 1e-5):
            raise CheckFailed(f"{rows.place(best, number)} is chosen, with a reward only {gap:g} above the other's.")
        for name, (ids, _) in zip(("chosen_ids", "rejected_ids"), sequences[number :: len(best)], strict=True):
            if stored.get("prompt_ids", []) + stored.get(name, []) != ids.tolist():
                raise CheckFailed(f"The pair of {rows.place(best, number)} has other tokens than the dump.")
    return f"{len(best):,} pairs are byte-equal."


@check()
def splits_are_disjoint(job: Job[PreferencePack], asset: Asset) -> str:
    """No prompt is in two splits, and none that one of its sources holds out is trained on."""
    return require_disjoint(packed_rows(job, asset))


@check()
def holdouts_are_barred(job: Job[PreferencePack], asset: Asset) -> str:
    """No training prompt is held out by the recipe, or by a source of one of its SFT packs."""
    return require_barred(job, lambda: packed_rows(job, asset), _rows_of)


def _rows_of(job: Job[PreferencePack], holdout: Asset) -> RowSet:
    is_rollouts = holdout.manifest.kind == "rollout_tables"
    return rollout_rows(job, holdout)[0] if is_rollouts else open_rows(job.workers, holdout.folder)


@check()
def few_ids_are_unknown(job: Job[PreferencePack], asset: Asset) -> str:
    """At most `max_unknown` of the ids are the unknown token, which has lost its text."""
    tokenizer, count = tokenizer_of(job), 0
    if tokenizer.unknown_id not in (None, tokenizer.eos_id, tokenizer.bos_id):
        for batch in (batch for split in SPLITS for batch in map_examples(asset.folder, split).to_batches()):
            columns = (batch[name].flatten() for name in batch.column_names if name != "label")
            count += sum(int(np.count_nonzero(to_numpy(ids) == tokenizer.unknown_id)) for ids in columns)
    return require_few_unknown(job, count, asset.manifest.stats["tokens"])


@check(blocking=False)
def examples_fit(job: Job[PreferencePack], asset: Asset) -> str:
    """No example was dropped for being longer than `sequence_length`."""
    stats = asset.manifest.stats
    if dropped := stats["dropped"].get("overlong"):
        raise CheckFailed(f"{dropped:,} examples of over {job.settings.sequence_length:,} tokens were dropped.")
    return f"The longest has {stats['longest_conversation']:,} tokens."


CHECKS = [
    examples_are_whole,
    samples_match_transformers,
    rollouts_match_dump,
    splits_are_disjoint,
    holdouts_are_barred,
    tokenizer_is_published,
    few_ids_are_unknown,
    rows_balance,
    template_keeps_content,
    examples_fit,
    held_out_splits_have_rows,
    no_bytes_lost,
]
