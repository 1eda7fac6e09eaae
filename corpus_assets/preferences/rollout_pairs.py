"""Pairs from rollout tables: of each group's usable samples, the best and the worst."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from corpus_assets.core.arrays import Array, groups, offsets_of
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Frame, Table
from corpus_assets.preferences.encoding import record_of
from corpus_assets.preferences.settings import PreferencePack
from corpus_assets.rollouts.format import read_numbers
from corpus_assets.rollouts.selection import read_rollouts, rewards_of
from corpus_assets.rows.holdout import matched_with
from corpus_assets.rows.results import ItemFile, ItemFiles
from corpus_assets.sft.inputs import conversations_and_rollouts, tokenizer_of
from corpus_assets.sft.tokens import ITEM, ids_and_mask, to_items
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet
from corpus_assets.tokenizer.records import Records

PAIRS_AT_ONCE = 256
# Rewards that were kept in float32 differ by a little less than they seem to: 0.7 - 0.2 is under 0.5.
ROUNDING = 1e-6


def choose_pairs(job: Job[PreferencePack], ledger: DropLedger) -> dict[int, int]:
    """Drops every sample but the best of each pair. Returns the position of each best one with that of its worst."""
    worst_of: dict[int, int] = {}
    rollouts = conversations_and_rollouts(ledger.rows, ledger.rows.table)[1].select(*ORIGIN, "input").read()
    for number, members in groups(rollouts["input"]):
        samples, asset = rollouts[members], job.input(job.settings.sources[number])
        rewards, group = rewards_of(asset), read_numbers(asset.folder, "samples", "group_index")["group_index"]
        ledger.drop(Table.of(job.workers, samples[np.isnan(group)]), "no_group")
        usable = np.flatnonzero(ledger.is_kept()(samples))
        steps_and_groups = np.column_stack([samples["file"][usable], group[usable]])
        pairs = []
        for _, own in groups(np.unique(steps_and_groups, axis=0, return_inverse=True)[1].ravel()):
            gap = np.ptp(rewards[usable[own]])
            if gap > 0 and gap >= (job.settings.min_reward_gap or 0) - ROUNDING:
                pairs.append(usable[own[[rewards[usable[own]].argmax(), rewards[usable[own]].argmin()]]])
        best, worst = (samples[side] for side in np.array(pairs, np.int64).reshape(-1, 2).T)
        worst_of.update(zip(best["position"].tolist(), worst["position"].tolist(), strict=True))
        ledger.drop(Table.of(job.workers, matched_with(worst, best)), "rejected_side")
        ledger.drop(Table.of(job.workers, samples[~np.isin(samples["position"], best["position"])]), "not_paired")
    return worst_of


def pair_records(job: Job[PreferencePack], rows: RowSet, best: Frame, worst: Frame, path: Path) -> Records:
    """A record for each of `best`, written to a scratch file. The ids are the run's own."""
    in_turn = Frame.concat([best, worst])[np.arange(2 * len(best)).reshape(2, -1).T.ravel()]
    samples, files = read_rollouts(job, rows, in_turn, tokenizer_of(job), to_items, ITEM)
    lengths = []
    with open(path, "wb") as file:
        for first in range(0, len(samples), 2 * PAIRS_AT_ONCE):
            items, offsets = files.read(samples[first : first + 2 * PAIRS_AT_ONCE])
            sequences = np.split(items, offsets[1:-1])
            for chosen, rejected in zip(sequences[::2], sequences[1::2], strict=True):
                lengths.append(file.write(_record(chosen, rejected).data) // ITEM.itemsize)
    spans = {
        "chunk": np.zeros(len(best), np.int32),
        "start": offsets_of(lengths)[:-1],
        "length": np.array(lengths, np.uint32),
    }
    table = Table.of(job.workers, samples[::2] | spans)
    return Records(table, table.share(ItemFiles([ItemFile(str(path))], ITEM)))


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
