"""From a training step to its documents. The loaders say which records a step has, so the two cannot disagree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, ranges, to_arrow, to_numpy
from corpus_assets.core.errors import CorpusError, RecipeError
from corpus_assets.core.manifest import Asset, read_json
from corpus_assets.core.stage import Job
from corpus_assets.loaders import (
    DocumentPackDataset,
    PreferenceDataset,
    SFTPackedDataset,
    TokenDataset,
    TokenShardDataset,
)
from corpus_assets.loaders.order import ordinals
from corpus_assets.packs.agreement import tokenizer_sha256
from corpus_assets.packs.format import METADATA, TOKENS, read_import_record
from corpus_assets.packs.opening import is_imported, pack_of
from corpus_assets.packs.pieces import SHORTEST
from corpus_assets.preferences.format import map_examples
from corpus_assets.sft.format import Pair
from corpus_assets.shards.format import Stream, documents_path
from corpus_assets.shards.views import decode
from corpus_assets.sources.lookup import Place, files_by_origin, find_rows, input_version
from corpus_assets.sources.text.redaction import redacted
from corpus_assets.tokenizer.format import TokenizerInfo, read_info

Span = tuple[int, int]  # the start and the stop of some tokens
IndexRow = dict[str, Any]  # a document's `start`, `length`, `source`, `file` and `row`
Decode = Callable[[Array], str]


class Step(NamedTuple):
    number: int
    batch_size: int
    world_size: int
    seed: int


class Document(msgspec.Struct, kw_only=True):
    """One document in one record. This is what `--json` prints."""

    source: str | None = None
    file: str | None = None
    row: int | None = None
    id: str | None = None
    rank: int = 0
    record: int = 0
    text: str  # all of it, decoded from the asset's own ids
    text_in_step: str  # the part that this record holds
    tokens_in_step: int


@dataclass(frozen=True)
class Trace:
    sha256: str
    documents: list[Document]


class _Traced(NamedTuple):
    slot: int  # the place of its record among all of the step's
    document: Document
    indexed_in: Asset | None  # the asset whose index names its origin


def trace_step(job: Job[Any], step: Step, version: str | None) -> Trace:
    """In the order of the ranks, and of the records in each one's batch."""
    kind, folder = job.settings.kind, job.store.output / job.name
    if kind not in _KINDS:
        traceable = [name for name, settings in job.recipe.assets.items() if settings.kind in _KINDS]
        raise RecipeError(
            f"No loader makes batches of {job.name}, so it has no steps. "
            f"Choose from: {', '.join(traceable) or 'none in this recipe'}."
        )
    if not (published := job.store.published(job.name)):
        raise CorpusError(f"{job.name} has not been built. Run `corpus-assets build` first.")
    open_dataset, documents_of = _KINDS[kind]
    dataset = open_dataset(folder / "train" if kind == "sft_pack" else folder, version=version)
    is_current = dataset.sha256 == published.manifest.sha256
    asset = published if is_current else job.store.versions.get(job.name, dataset.sha256)
    assert asset  # The loader has just opened it.
    if not version and (others := job.store.versions.trained(job.name) - {dataset.sha256[:12]}):
        job.observer.note(f"Runs have also trained on {', '.join(sorted(others))}. For those, give --version.")
    batches = [_records(dataset, step, rank) for rank in range(step.world_size)]
    records = [record for batch in batches for record in batch]
    ranks = [rank for rank, batch in enumerate(batches) for _ in batch]
    found = list(documents_of(job, asset, records, _decoder(job, asset, dataset.tokenizer_path)))
    for slot, document, _ in found:
        document.rank, document.record = ranks[slot], records[slot]
    _add_ids(job, found)
    return Trace(dataset.sha256, [each.document for each in sorted(found, key=lambda each: each.slot)])


def _records(dataset: TokenDataset | PreferenceDataset, step: Step, rank: int) -> list[int]:
    if isinstance(dataset, TokenDataset):
        return dataset.records_of_step(
            micro_step=step.number, batch_size=step.batch_size, rank=rank, world_size=step.world_size, seed=step.seed
        )
    if step.seed:
        raise RecipeError("A preference pack is traced in its stored order, which no seed changes. Remove --seed.")
    steps_per_epoch = -(-len(dataset) // (step.batch_size * step.world_size))
    places = ordinals(step.number % steps_per_epoch, step.batch_size, rank, step.world_size)
    return [place for place in places if place < len(dataset)]


def _decoder(job: Job[Any], asset: Asset, tokenizer_path: Path | None) -> Decode:
    if tokenizer := read_info(tokenizer_path) if tokenizer_path else _tokenizer_of_import(job, asset):
        return partial(decode, tokenizer)
    job.observer.note(f"The texts are ids, as this output does not hold the tokenizer of {asset.name}.")
    return lambda ids: " ".join(map(str, ids.tolist()))


def _tokenizer_of_import(job: Job[Any], asset: Asset) -> TokenizerInfo | None:
    """An entry of the recipe that has the hash which the pack records or, if it records none, the name."""
    if asset.manifest.kind not in ("imported_pack", "merged_pack"):
        return None
    pack = pack_of(job, asset)
    published = filter(None, map(job.store.published, job.recipe.assets))
    wanted = tokenizer_sha256(pack) or pack.metadata.tokenizer_info.name_or_path
    tokenizers = (read_info(each.folder) for each in published if each.manifest.kind == "tokenizer")
    return next((each for each in tokenizers if wanted in (each.sha256, each.name)), None)


def _overlapping(index: Path, spans: Sequence[Span], *, in_pack: bool = False) -> Iterator[tuple[int, IndexRow]]:
    """Each document that has a token in a span, with that span's place. It holds one row group at a time.

    With `in_pack` the spans count tokens as a pack of these shards does, which leaves out the shortest documents.
    """
    lows, highs = np.array(spans, np.int64).reshape(-1, 2).T
    packed = 0
    with pq.ParquetFile(index, pre_buffer=False) as file:
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, ["start", "length"])
            starts, lengths = to_numpy(table["start"]), to_numpy(table["length"])
            if in_pack:
                lengths = np.where(lengths >= SHORTEST, lengths, 0)
                starts, packed = packed + np.cumsum(lengths) - lengths, packed + int(lengths.sum())
            firsts = np.searchsorted(starts + lengths, lows, side="right")
            counts = np.maximum(np.searchsorted(starts, highs) - firsts, 0)
            if counts.any():
                rows = file.read_row_group(group).take(to_arrow(ranges(firsts, counts))).to_pylist()
                yield from zip(np.repeat(np.arange(len(spans)), counts).tolist(), rows, strict=True)


def _document(row: IndexRow, text: str, text_in_step: str, tokens: int) -> Document:
    origin = {key: row[key] for key in ("source", "file", "row")}
    return Document(**origin, text=text, text_in_step=text_in_step, tokens_in_step=tokens)


def _whole_text(stream: Stream, row: IndexRow, decoded: Decode) -> str:
    """Without the BOS and the EOS that frame it."""
    has_bos = "bos_token_id" in stream.manifest
    return decoded(stream.read(row["start"] + has_bos, row["start"] + row["length"] - 1))


def _of_shards(_job: Job[Any], asset: Asset, records: list[int], decoded: Decode) -> Iterator[_Traced]:
    stream = Stream(asset.folder, "train")
    context = stream.manifest["context"]
    spans = [(record * context, (record + 1) * context) for record in records]
    for slot, row in _overlapping(stream.documents, spans):
        ids = stream.read(max(row["start"], spans[slot][0]), min(row["start"] + row["length"], spans[slot][1]))
        yield _Traced(slot, _document(row, _whole_text(stream, row, decoded), decoded(ids), len(ids)), asset)


def _of_sft_pack(_job: Job[Any], asset: Asset, records: list[int], decoded: Decode) -> Iterator[_Traced]:
    pair = Pair(asset.folder / "train")
    ids, length = pair.ids().reshape(-1), pair.sequence_length
    for slot, row in _overlapping(pair.documents, [(record * length, (record + 1) * length) for record in records]):
        text = decoded(ids[row["start"] : row["start"] + row["length"]])
        yield _Traced(slot, _document(row, text, text, row["length"]), asset)


def _of_preference_pack(_job: Job[Any], asset: Asset, records: list[int], decoded: Decode) -> Iterator[_Traced]:
    examples, wanted, first = map_examples(asset.folder, "train"), np.array(records, np.int64), 0
    with pq.ParquetFile(documents_path(asset.folder, "train"), pre_buffer=False) as index:
        for batch in index.iter_batches():
            for slot in np.flatnonzero((first <= wanted) & (wanted < first + len(batch))).tolist():
                [row] = batch.slice(records[slot] - first, 1).to_pylist()
                [example] = examples.slice(records[slot], 1).to_pylist()
                parts = {name.removesuffix("_ids"): ids for name, ids in example.items() if name != "label"}
                text = "\n".join(f"── {name} ──\n{decoded(np.array(ids))}" for name, ids in parts.items())
                yield _Traced(slot, _document(row, text, text, sum(map(len, parts.values()))), asset)
            first += len(batch)


def _of_pack(job: Job[Any], asset: Asset, records: list[int], decoded: Decode) -> Iterator[_Traced]:
    pack = pack_of(job, asset)
    pieces, found = pack.training, {}
    for slot, record in enumerate(records):
        ids = pack.piece(pieces, record)
        found[slot] = Document(text=(text := decoded(ids)), text_in_step=text, tokens_in_step=len(ids))
    starts = {slot: int(pieces.starts[record]) for slot, record in enumerate(records)}
    for slot, row, shards in _pack_origins(job, asset, starts):
        piece = found[slot]
        text = _whole_text(Stream(shards.folder, "train"), row, decoded) if shards else piece.text
        yield _Traced(slot, _document(row, text, piece.text_in_step, piece.tokens_in_step), shards)


def _pack_origins(job: Job[Any], pack: Asset, starts: dict[int, int]) -> Iterator[tuple[int, IndexRow, Asset | None]]:
    """For each slot, the document that holds this position of the pack, and its shards; through any merges."""
    slots: dict[str, dict[int, int]] = defaultdict(dict)
    if is_imported(pack):
        origin = {"source": pack.name, "file": f"{read_import_record(pack.folder).path}/{TOKENS}", "row": None}
        yield from ((slot, origin, None) for slot in starts)
    elif pack.manifest.kind == "merged_pack":
        sources = read_json(pack.folder / METADATA)["sources"]
        for slot, start in starts.items():
            source = next(source for source in reversed(sources) if source["offset"] <= start)
            slots[source["name"]][slot] = start - source["offset"]
    else:
        slots[pack.manifest.fingerprint.settings["shards"]] = starts
    for name, own in slots.items():
        if not (earlier := input_version(job.store, pack, name)):
            job.observer.note(f"Some origins are unknown: the version of {name} in {pack.name} is no longer kept.")
            yield from ((slot, dict.fromkeys(("source", "file", "row")), None) for slot in own)
        elif earlier.manifest.kind == "token_shards":
            spans, places = [(start, start + 1) for start in own.values()], list(own)
            rows = _overlapping(documents_path(earlier.folder, "train"), spans, in_pack=True)
            yield from ((places[at], row, earlier) for at, row in rows)
        else:
            yield from _pack_origins(job, earlier, own)


def _add_ids(job: Job[Any], found: list[_Traced]) -> None:
    """Ids are read from the input files. Where one has changed since, a row counts only if its text is the same."""
    unread = 0
    for asset in {each.indexed_in.folder: each.indexed_in for each in found if each.indexed_in}.values():
        waiting = [each.document for each in found if each.indexed_in and each.indexed_in.folder == asset.folder]
        names = asset.manifest.fingerprint.settings["sources"]
        as_built = [input_version(job.store, asset, name) for name in names]
        rollouts = {each.name for each in as_built if each and each.manifest.kind == "rollout_tables"}
        waiting = _with_ids(job, [each for each in waiting if each.source not in rollouts], as_built, is_as_built=True)
        unread += len(_with_ids(job, waiting, list(map(job.store.published, names)), is_as_built=False))
    if unread:
        job.observer.note(f"The ids of {unread:,} documents are unknown, as their files have changed since the build.")


def _with_ids(
    job: Job[Any], documents: list[Document], inputs: list[Asset | None], *, is_as_built: bool
) -> list[Document]:
    """Returns the documents that were not found."""
    files = files_by_origin(inputs) if documents else {}
    places = {
        number: Place(file, document.row)
        for number, document in enumerate(documents)
        if (file := files.get((document.source or "", document.file or "")))
        and document.row is not None
        and document.row < file.rows
    }
    done = set()
    for number, row in zip(places, find_rows(job, list(places.values()), on_workers=True), strict=True):
        if row and (is_as_built or row.text == documents[number].text):
            # Whether the version that is gone was redacted is not known.
            documents[number].id = row.id if is_as_built or not row.id else redacted(row.id)
            done.add(number)
    return [document for number, document in enumerate(documents) if number not in done]


_Tracer = Callable[[Job[Any], Asset, list[int], Decode], Iterator[_Traced]]
_KINDS: dict[str, tuple[Callable[..., TokenDataset | PreferenceDataset], _Tracer]] = {
    "token_shards": (TokenShardDataset, _of_shards),
    "sft_pack": (SFTPackedDataset, _of_sft_pack),
    "preference_pack": (PreferenceDataset, _of_preference_pack),
    **dict.fromkeys(("document_pack", "imported_pack", "merged_pack"), (DocumentPackDataset, _of_pack)),
}
