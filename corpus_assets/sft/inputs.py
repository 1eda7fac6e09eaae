"""The rows and records of an SFT pack's sources, which are conversation sources or rollout tables."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from corpus_assets.core.arrays import strings
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job
from corpus_assets.core.tables import Table
from corpus_assets.rollouts.selection import is_rollout, read_rollouts, require_run_tokenizer, rollout_rows
from corpus_assets.sft.encoding import MaskEncoder
from corpus_assets.sft.masks import Masker
from corpus_assets.sft.settings import SftPack
from corpus_assets.sft.tokens import ITEM, to_items
from corpus_assets.sft.turns import TurnEncoder
from corpus_assets.shards.index_checks import Indexed, indexed_in
from corpus_assets.sources.format import SourceFile
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import ORIGIN, RowSet, joined_rows, open_rows
from corpus_assets.tokenizer.engines.encoder import encoder_of
from corpus_assets.tokenizer.format import TokenizerInfo, read_info, read_named_tokens, read_template
from corpus_assets.tokenizer.records import Records, encode_rows, no_records, slowness_of
from corpus_assets.tokenizer.settings import CHATML_TOKENS
from corpus_assets.tokenizer.template import ChatTemplate, default_template


def tokenizer_of(job: Job[Any]) -> TokenizerInfo:
    return read_info(job.input(job.settings.tokenizer).folder)


def offered_rows(job: Job[Any], min_reward: float | None) -> DropLedger:
    """The rows of all sources, and after them the samples of all rollout tables, the unwanted ones already dropped."""
    assets = [job.input(name) for name in job.settings.sources]
    inputs = sorted(range(len(assets)), key=lambda number: assets[number].manifest.kind == "rollout_tables")
    parts, drops = [], []
    for asset in (assets[number] for number in inputs):
        if asset.manifest.kind != "rollout_tables":
            parts.append(open_rows(job.workers, asset.folder))
            continue
        assert min_reward is not None  # A recipe with rollouts and no `min_reward` is refused.
        require_run_tokenizer(job, asset, tokenizer_of(job))
        samples, dropped = rollout_rows(job, asset, min_reward)
        drops += [(sum(map(len, parts)) + positions, reason) for reason, positions in dropped.items()]
        parts.append(samples)
    ledger = DropLedger(joined_rows(job.workers, parts, inputs))
    for positions, reason in drops:
        unwanted = ledger.rows.table.take(positions, *ORIGIN)
        if reason == "bad_row":
            unwanted |= {"message": strings(["its tokens, response and loss mask differ in length"] * len(positions))}
        ledger.drop(Table.of(job.workers, unwanted), reason)
    return ledger


def packed_rows(job: Job[Any], asset: Asset) -> Indexed:
    """The conversations of an SFT pack or a preference pack, with their rows. Several checks share them."""
    if packed_rows not in job.memo:
        job.memo[packed_rows] = indexed_in(offered_rows(job, -np.inf).rows, asset)
    return job.memo[packed_rows]


def conversations_and_rollouts(rows: RowSet, table: Table) -> tuple[Table, Table]:
    if not any(map(is_rollout, rows.files)):
        return table, Table(table.workers, [])
    from_rollouts = rows.by_file(is_rollout)
    return table.filter(lambda frame: ~from_rollouts(frame)), table.filter(from_rollouts)


def masked_records(job: Job[SftPack], rows: RowSet, table: Table) -> Records:
    tokenizer, records = tokenizer_of(job), no_records(job, ITEM)
    conversations, rollouts = conversations_and_rollouts(rows, table)
    if require_chat(job, rows, conversations):
        slowness, turns = slowness_of(job, job.settings.tokenizer, rows), job.settings.turns
        encoder = MaskEncoder(tokenizer, slowness) if turns == "all" else TurnEncoder(tokenizer, 3 * slowness, turns)
        records += encode_rows(job, rows, conversations, encoder)
    if samples := rollouts.read():
        samples, files = read_rollouts(job, rows, samples, tokenizer, to_items, ITEM)
        records += Records(Table.of(job.workers, samples), table.share(files))
    return records


def require_chat(job: Job[Any], rows: RowSet, table: Table) -> bool:
    """The rows are conversations, and the template can be trained with. Returns whether there are any rows."""
    if not (files := table.totals(lambda frame: frame["file"])):
        return False
    _require_conversations([rows.files[number] for number in sorted(files)])
    tokenizer = tokenizer_of(job)
    template = ChatTemplate(read_template(tokenizer.folder), read_named_tokens(tokenizer.folder))
    Masker(template).require_maskable(job.settings.tokenizer)
    _require_stop_token(job, tokenizer)
    return True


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


def _require_conversations(files: list[SourceFile]) -> None:
    for file in files:
        if not file.content.columns.conversation:
            raise CorpusError(
                f"{file.name} is read as plain text, which has no replies to train on. Name its columns in the source "
                f"{file.source} with `messages:`, or `prompt:` and `answer:`, or use `token_shards`."
            )
