"""Records of token shards as people read them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from corpus_assets.core import markdown
from corpus_assets.core.arrays import Array
from corpus_assets.core.manifest import Asset, read_json, write_json
from corpus_assets.core.stage import Job, Shown
from corpus_assets.shards.format import RECORD_AUDIT, Stream, read_document
from corpus_assets.shards.settings import TokenShards
from corpus_assets.sources.format import SPLITS
from corpus_assets.sources.lookup import id_fact
from corpus_assets.tokenizer.engines.encoder import encoder_of
from corpus_assets.tokenizer.format import TokenizerInfo, read_info

AUDIT_RECORDS = 3
AUDIT_TOKENS = 256


def decode(tokenizer: TokenizerInfo, ids: Array) -> str:
    return str(encoder_of(tokenizer, fast=False).reference.decode(ids.tolist(), skip_special_tokens=False))


def write_record_audit(folder: Path, tokenizer: TokenizerInfo) -> None:
    audit: dict[str, list[dict[str, Any]]] = {split: [] for split in SPLITS}
    for split, records in audit.items():
        stream = Stream(folder, split)
        for index in range(min(AUDIT_RECORDS, stream.manifest["splits"][split]["documents"])):
            record = read_document(stream.documents, index)
            ids = stream.read(record["start"], record["start"] + min(record["length"], AUDIT_TOKENS))
            records.append(record | {"text": decode(tokenizer, ids), "cut_short": len(ids) < record["length"]})
    write_json(folder / RECORD_AUDIT, audit)


def preview(_job: Job[TokenShards], asset: Asset) -> dict[str, str]:
    records = [
        (split, record["file"], record["row"], record["length"], record["text"][:120])
        for split, listed in read_json(asset.folder / RECORD_AUDIT).items()
        for record in listed
    ]
    return {"first_records": markdown.table(("split", "file", "row", "tokens", "starts with"), records)}


def show(job: Job[TokenShards], asset: Asset, split: str, index: int) -> Shown:
    stream = Stream(asset.folder, split)
    record = read_document(stream.documents, index)
    ids = stream.read(record["start"], record["start"] + record["length"])
    text = decode(read_info(job.input(job.settings.tokenizer).folder), ids)
    facts = {key: str(value) for key, value in record.items()} | id_fact(job, job.settings.sources, record)
    return Shown(facts, [(text, True)])
