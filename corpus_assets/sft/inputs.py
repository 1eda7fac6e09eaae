"""The rows and records of an SFT pack's sources, which are conversation sources or rollout tables."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job
from corpus_assets.rollouts.selection import is_rollout, read_rollouts, rollout_rows
from corpus_assets.sft.encoding import MaskEncoder
from corpus_assets.sft.masks import Masker
from corpus_assets.sft.settings import SftPack
from corpus_assets.sft.tokens import ITEM, to_items
from corpus_assets.sft.turns import TurnEncoder
from corpus_assets.shards.index_checks import indexed_positions
from corpus_assets.sources.format import ROW, Rows
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.selection import input_rows
from corpus_assets.tokenizer.engines.encoder import encoder_of
from corpus_assets.tokenizer.format import TokenizerInfo, read_info, read_named_tokens, read_template
from corpus_assets.tokenizer.records import RECORD, Records, encode_rows, slowness_of
from corpus_assets.tokenizer.settings import CHATML_TOKENS
from corpus_assets.tokenizer.template import ChatTemplate, default_template


def tokenizer_of(job: Job[Any]) -> TokenizerInfo:
    return read_info(job.input(job.settings.tokenizer).folder)


def offered_rows(job: Job[Any], min_reward: float | None) -> tuple[DropLedger, Array]:
    """The rows of all sources, unwanted rollouts already dropped, and for each the position of its source."""
    names = job.settings.sources
    tables = [name for name in names if job.input(name).manifest.kind == "rollout_tables"]
    rows, inputs = Rows([], np.empty(0, ROW), np.empty(0, ROW), {}), np.empty(0, np.uint16)
    if others := [name for name in names if name not in tables]:
        rows, inputs = input_rows(job, others)
        inputs = np.array([names.index(name) for name in others], np.uint16)[inputs]
    drops = []
    for name in tables:
        assert min_reward is not None  # the recipe is refused without it
        samples, dropped = rollout_rows(job, name, tokenizer_of(job), min_reward)
        drops += [(len(rows) + positions, reason) for reason, positions in dropped.items()]
        samples.table["file"] += len(rows.files)
        rows = replace(rows, files=rows.files + samples.files, table=np.concatenate([rows.table, samples.table]))
        inputs = np.append(inputs, np.full(len(samples), names.index(name), np.uint16))
    ledger = DropLedger(rows)
    for positions, reason in drops:
        if reason == "bad_row":
            ledger.drop_bad(dict.fromkeys(positions.tolist(), "its tokens, response and loss mask differ in length"))
        ledger.drop(positions, reason)
    return ledger, inputs


def packed_rows(job: Job[SftPack], asset: Asset) -> tuple[Rows, list[Array]]:
    """The sources' rows, and for each split the position of each conversation. Four checks share them."""
    if packed_rows not in job.memo:
        rows = offered_rows(job, job.settings.min_reward)[0].rows
        job.memo[packed_rows] = rows, indexed_positions(rows, asset)
    return job.memo[packed_rows]


def from_rollouts(rows: Rows, positions: Array) -> Array:
    """A mask over the positions."""
    return np.array([is_rollout(file) for file in rows.files], bool)[rows.table["file"][positions]]


def masked_records(job: Job[SftPack], rows: Rows, positions: Array) -> Records:
    """A record of items for each position."""
    tokenizer, rollouts = tokenizer_of(job), from_rollouts(rows, positions)
    records = Records([], np.zeros(len(positions), RECORD))
    if len(slots := np.flatnonzero(~rollouts)):
        require_chat(job, rows, positions[slots])
        slowness, turns = slowness_of(job, job.settings.tokenizer, rows), job.settings.turns
        encoder = MaskEncoder(tokenizer, slowness) if turns == "all" else TurnEncoder(tokenizer, 3 * slowness, turns)
        add_records(records, slots, encode_rows(job, rows, positions[slots], encoder))
    if len(slots := np.flatnonzero(rollouts)):
        add_records(records, slots, read_rollouts(job, rows, positions[slots], tokenizer, to_items, ITEM))
    return records


def require_chat(job: Job[Any], rows: Rows, positions: Array) -> None:
    """The rows are conversations, and the tokenizer has a template that can be trained with."""
    _require_conversations(rows, positions)
    tokenizer = tokenizer_of(job)
    template = ChatTemplate(read_template(tokenizer.folder), read_named_tokens(tokenizer.folder))
    Masker(template).require_maskable(job.settings.tokenizer)
    _require_stop_token(job, tokenizer)


def _require_stop_token(job: Job[Any], tokenizer: TokenizerInfo) -> None:
    """Our ChatML's marks fall apart into plain tokens where the vocabulary lacks them, and generation never stops."""
    name = job.settings.tokenizer
    if read_template(tokenizer.folder) == default_template() and not is_token(tokenizer, CHATML_TOKENS[-1]):
        raise CorpusError(
            f"{tokenizer.name} has no chat template, and no token {CHATML_TOKENS[-1]} with which ChatML ends a reply, "
            f"so the model would never learn to stop. Give {name} `special_tokens: {json.dumps(list(CHATML_TOKENS))}`, "
            "or a `chat_template` that ends each reply with a token that it has, such as `eos_token`."
        )


def is_token(tokenizer: TokenizerInfo, mark: str) -> bool:
    """Whether the mark holds one of the tokens that were added to the vocabulary."""
    added = (token.content for token in encoder_of(tokenizer, fast=False).added_tokens)
    return any(token in mark for token in added if token.strip())


def _require_conversations(rows: Rows, positions: Array) -> None:
    for number in np.unique(rows.table["file"][positions]).tolist():
        file = rows.files[number]
        if not file.content.columns.conversation:
            raise CorpusError(
                f"{file.name} is read as plain text, which has no replies to train on. Name its columns in the source "
                f"{file.source} with `messages:`, or `prompt:` and `answer:`, or use `token_shards`."
            )


def add_records(records: Records, slots: Array, others: Records) -> None:
    shift = len(records.paths)
    records.paths += others.paths
    records.table[slots] = others.table
    records.table["chunk"][slots] += shift
    records.problems |= {int(slots[slot]): problem for slot, problem in others.problems.items()}
    records.checksums |= {chunk + shift: checksum for chunk, checksum in others.checksums.items()}
