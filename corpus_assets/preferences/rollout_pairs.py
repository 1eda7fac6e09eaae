"""Pairs from rollout tables: of each group's usable samples, the best and the worst."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array, groups, offsets_of
from corpus_assets.core.stage import Job
from corpus_assets.preferences.encoding import record_of
from corpus_assets.preferences.settings import PreferencePack
from corpus_assets.rollouts.format import read_numbers
from corpus_assets.rollouts.selection import read_rollouts, rewards_of
from corpus_assets.sft.inputs import tokenizer_of
from corpus_assets.sft.tokens import ITEM, ids_and_mask, to_items
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.tokenizer.records import RECORD, Records

PAIRS_AT_ONCE = 256
# Rewards that were kept in float32 differ by a little less than they seem to: 0.7 - 0.2 is under 0.5.
ROUNDING = 1e-6


def choose_pairs(job: Job[PreferencePack], ledger: DropLedger, inputs: Array) -> Array:
    """Drops every sample but the best of each pair. Returns, for each row, the position of its worst, or -1."""
    table, worst_of = ledger.rows.table, np.full(len(ledger.rows), -1)
    for number, name in enumerate(job.settings.sources):
        if (asset := job.input(name)).manifest.kind != "rollout_tables":
            continue
        positions = np.flatnonzero(inputs == number)
        rewards, group = rewards_of(asset), read_numbers(asset.folder, "samples", "group_index")["group_index"]
        ledger.drop(positions[np.isnan(group)], "no_group")
        usable = np.flatnonzero(ledger.kept[positions])
        steps_and_groups = np.column_stack([table["file"][positions[usable]], group[usable]])
        best, worst = [], []
        for _, members in groups(np.unique(steps_and_groups, axis=0, return_inverse=True)[1].ravel()):
            own = rewards[usable[members]]
            if own.max() > own.min() and own.max() - own.min() >= (job.settings.min_reward_gap or 0) - ROUNDING:
                best.append(usable[members[own.argmax()]])
                worst.append(usable[members[own.argmin()]])
        worst_of[positions[best]] = positions[worst]
        ledger.drop(positions[worst], "rejected_side", table[positions[best]])
        ledger.drop(positions[worst_of[positions] < 0], "not_paired")
    return worst_of


def pair_records(job: Job[PreferencePack], ledger: DropLedger, best: Array, worst: Array, path: Path) -> Records:
    """A record for each of `best`, written to a scratch file. The ids are the run's own."""
    samples = read_rollouts(job, ledger.rows, np.column_stack([best, worst]).ravel(), tokenizer_of(job), to_items, ITEM)
    records = Records([str(path)], np.zeros(len(best), RECORD))
    with open(path, "wb") as file:
        for first in range(0, len(best), PAIRS_AT_ONCE):
            some = samples.take(slice(2 * first, 2 * (first + PAIRS_AT_ONCE)))
            items, offsets = some.read(ITEM)
            sequences = np.split(items, offsets[1:-1])
            for slot, (chosen, rejected) in enumerate(zip(sequences[::2], sequences[1::2], strict=True), first):
                records.table["length"][slot] = file.write(_record(chosen, rejected).data) // ITEM.itemsize
    records.table["start"] = offsets_of(records.table["length"])[:-1]
    return records


def _record(chosen: Array, rejected: Array) -> Array:
    """A pair has no loss mask, so each sample must be the same prompt and then nothing but trained tokens."""
    (chosen_ids, chosen_mask), (rejected_ids, rejected_mask) = ids_and_mask(chosen), ids_and_mask(rejected)
    if not (chosen_mask.any() and rejected_mask.any()):
        return record_of("no_target")
    start = int(chosen_mask.argmax())
    prompt, answers_are_whole = chosen_ids[:start], chosen_mask[start:].all() and rejected_mask[start:].all()
    if not answers_are_whole or not np.array_equal(prompt, rejected_ids[: rejected_mask.argmax()]):
        return record_of("several_turns")
    return record_of("pair", prompt, chosen_ids, rejected_ids)
