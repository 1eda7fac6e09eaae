"""The merge stage: rows are copied in order and never encoded again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from corpus_assets.banks.episodes import part_chunks
from corpus_assets.banks.format import (
    BANK_MANIFEST,
    EPISODE_FILES,
    FEATURES,
    INDEX,
    LENGTHS,
    TEXTS,
    complete_manifest,
    features_header,
    index_blocks,
)
from corpus_assets.banks.lines import kept_lines, without_blank_lines
from corpus_assets.banks.merge.checks import SourceRows, compare_duplicates, read_back, source_rows_of
from corpus_assets.banks.settings import MergedBank
from corpus_assets.banks.stored import (
    Bank,
    feature_file,
    repeats_in,
    scans_of,
    texts_without_rows,
    write_hashed,
)
from corpus_assets.banks.views import preview, show
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import write_json
from corpus_assets.core.stage import Job, Stage, Stats

Write = Callable[[str, Iterable[bytes | Array]], str]  # It writes the file of this name, and returns its sha256.
EpisodeFiles = tuple[list[str], list[tuple[int, int]]]  # The two files' hashes, and the sizes of their parts.


def build(job: Job[MergedBank], folder: Path) -> Stats:
    sources = source_rows_of(job)
    banks = sources.banks
    encoder = _common_encoder(banks, job.settings.model_path)
    duplicates = {
        "duplicate_rows_skipped": len(sources.repeats),
        "duplicate_rows_inexact": compare_duplicates(job, sources),
    }
    rows = int(np.count_nonzero(sources.keep))
    hashes, parts = _write_files(job, folder, sources)
    # There is one progress bar, and the scan of the texts uses it first.
    reader, scanned = ThreadPoolExecutor(1), Event()
    reading = reader.submit(read_back, job, sources, feature_file(folder / FEATURES), scanned)
    reader.shutdown(wait=False)  # An interrupt does not wait for the reader, which stops when the folder is removed.
    without_row = sum(len(keys) for _, keys in texts_without_rows(job, folder / TEXTS, folder, parts))
    episodes = [sum(pair[split].episodes for pair in scans_of(job, folder, parts)) for split in range(2)]
    scanned.set()
    found = reading.result()
    faults = {
        "spot_check_mismatches": found.spot_mismatches,
        "zero_rows": len(found.unusable),
        "dataset_texts_without_bank_row": without_row,
    }
    manifest = complete_manifest(rows, train_sha256=hashes[0], eval_sha256=hashes[1], episode_parts=parts, **encoder)
    manifest |= duplicates | {
        "merged_by": "corpus-assets",
        "sources": [_as_source(bank) for bank in banks],
        "verification": {"spot_checked_rows": found.spots, **faults, "passed": not any(faults.values())},
        "datasets": {
            Path(name).stem: {"path": name, "episodes": count, "sha256": digest}
            for name, count, digest in zip(EPISODE_FILES, episodes, hashes, strict=True)
        },
    }
    write_json(folder / BANK_MANIFEST, manifest)
    return {"rows": rows, "hidden_size": encoder["hidden_size"], "model": encoder["model_path"]} | duplicates


def _common_encoder(banks: Sequence[Bank], model_path: str | None) -> dict[str, Any]:
    """The manifest's fields that the banks must share."""

    def shared(field: str, fix: str, *aliases: str) -> Any:
        found = ((bank.name, getattr(bank.manifest, key)) for bank in banks for key in (field, *aliases))
        values = {name: value for name, value in found if value is not None}
        if len(set(values.values())) > 1:
            listed = ", ".join(f"{name} has {value!r}" for name, value in values.items())
            raise CorpusError(f"The banks differ in `{field}`: {listed}. {fix}")
        return next(iter(values.values()), None)

    again = "Their rows are not comparable; encode them with one model and the same settings."
    fields = {field: shared(field, again) for field in ("hidden_size", "max_key_tokens", "pooling", "precision")}
    different = f"They come from different models or weights. {again}"
    fingerprint = shared("encoder_fingerprint", different, "partial_fingerprint")
    fields["prompts"] = _common_prompts(banks)
    proved = all(bank.manifest.encoder_fingerprint for bank in banks)
    fields["encoder_fingerprint" if proved else "partial_fingerprint"] = fingerprint
    spelling = "If these are one model, set `model_path` to the name that your trainer uses; two cannot be merged."
    return fields | {"model_path": model_path or shared("model_path", spelling)}


def _common_prompts(banks: Sequence[Bank]) -> tuple[str, str] | None:
    """A bank made here that records none has the model's default. One of sources has no queries to disagree on."""
    known = [bank for bank in banks if bank.manifest.encoder_fingerprint or bank.manifest.partial_fingerprint]
    with_queries = [bank for bank in known if bank.manifest.train_sha256]
    for role, among in enumerate((known, with_queries)):
        found = {bank.name: bank.manifest.prompts[role] if bank.manifest.prompts else None for bank in among}
        if len({prompt or None for prompt in found.values()}) > 1:
            listed = ", ".join(f"{name} has {prompt or 'none'!r}" for name, prompt in found.items())
            raise CorpusError(
                f"The banks differ in `{('prompt', 'query_prompt')[role]}`: {listed}. "
                "Their rows are not comparable; encode them with the same prompts."
            )
    return next((bank.manifest.prompts for bank in [*with_queries, *known] if bank.manifest.prompts), None)


def _write_files(job: Job[MergedBank], folder: Path, sources: SourceRows) -> EpisodeFiles:
    abandoned = Event()

    def write_small(name: str, blocks: Iterable[bytes | Array]) -> str:
        return write_hashed(job, folder / name, _until(abandoned, blocks))

    with ThreadPoolExecutor(1) as background:  # Writing the rows leaves a core free for the other files.
        try:
            small_files = background.submit(_write_small_files, job, folder, sources, write_small)
            write_hashed(job, folder / FEATURES, _feature_blocks(job, sources), direct=True)
            return small_files.result()
        finally:
            abandoned.set()


def _until(abandoned: Event, blocks: Iterable[bytes | Array]) -> Iterator[bytes | Array]:
    for block in blocks:
        if abandoned.is_set():
            raise CancelledError
        yield block


def _feature_blocks(job: Job[MergedBank], sources: SourceRows) -> Iterator[bytes | Array]:
    numbers, first = np.flatnonzero(sources.keep), sources.banks[0]
    yield features_header(len(numbers), first.manifest.hidden_size)
    for block in first.features.blocks(len(numbers)):
        job.observer.progress("copying rows", block.start, len(numbers))
        yield sources.rows.take(numbers[block])


def _write_small_files(job: Job[MergedBank], folder: Path, sources: SourceRows, write: Write) -> EpisodeFiles:
    kept = sources.kept_by_bank()
    write(TEXTS, (block for bank, keep in kept for block in kept_lines(bank.texts, keep)))
    write(LENGTHS, (bank.lengths[keep] for bank, keep in kept))
    write(INDEX, index_blocks(sources.kept_keys))
    repeats_in(job, folder / INDEX)  # The checks need this, and a core is free now.
    train, evaluation = (_write_episodes(name, sources.banks, write) for name in EPISODE_FILES)
    return [train[0], evaluation[0]], list(zip(train[1], evaluation[1], strict=True))


def _write_episodes(name: str, banks: Sequence[Bank], write: Write) -> tuple[str, list[int]]:
    """The file's sha256, and the size of each part. Trainers count episodes by newlines, so blank lines go."""
    split, sizes = EPISODE_FILES.index(name), []

    def blocks() -> Iterator[bytes]:
        for bank in banks:
            folder = bank.episodes
            for chunks in part_chunks(folder, split, bank.manifest.episode_parts) if folder else []:
                sizes.append(0)
                for chunk in chunks:
                    block = without_blank_lines(chunk)
                    sizes[-1] += len(block)
                    yield block

    return write(name, blocks()), sizes


def _as_source(bank: Bank) -> dict[str, Any]:
    return {
        "name": bank.name,
        "path": bank.path,
        "rows": bank.features.count,
        "hidden_size": bank.manifest.hidden_size,
        "dtype": bank.manifest.dtype,
        "manifest_model_path": bank.manifest.model_path,
    }


STAGE = Stage(version=1, build=build, preview=preview, show=show)
