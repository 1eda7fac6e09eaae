"""Where a trained vocabulary comes from: the lock, else an earlier build, else training.

Checkpoints depend on a vocabulary, so new data, a new template or a damaged folder must not retrain it.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from corpus_assets.core.arrays import positions_in
from corpus_assets.core.cache import cache_key
from corpus_assets.core.checks import damage
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, read_json
from corpus_assets.core.stage import Job
from corpus_assets.core.tables.table import BUCKET_ROWS
from corpus_assets.sources.format import ROWS
from corpus_assets.sources.row_set import input_rows, is_training
from corpus_assets.sources.settings import Source
from corpus_assets.tokenizer.format import AUDIT, TOKENIZER_JSON
from corpus_assets.tokenizer.settings import Tokenizer

_SAMPLE_KEYS = ("sample_rows_by_file", "sample_utf8_bytes_by_file", "sample_inputs", "sample_seed", "sample_splits")


class Vocabulary(NamedTuple):
    tokenizer_json: bytes
    sample: dict[str, Any]  # what it was trained on, as the audit and the lock record it


def vocabulary_for(job: Job[Tokenizer]) -> Vocabulary:
    if job.retrain or not (found := _locked(job) or _built_earlier(job)):
        return _trained(job)
    job.observer.note("The vocabulary that was trained earlier is kept. `build --retrain` trains a new one.")
    return found


def sample_in(audit: dict[str, Any]) -> dict[str, Any]:
    return {key: audit.get(key) for key in _SAMPLE_KEYS}


def _earlier_builds(job: Job[Tokenizer]) -> list[Asset]:
    return [*filter(None, [job.store.published(job.name)]), *job.store.kept_versions(job.name)]


def _locked(job: Job[Tokenizer]) -> Vocabulary | None:
    if (locked := job.lock.value(job.name)) is None:
        return None
    if tokenizer_json := job.lock.file(locked["sha256"]):
        return Vocabulary(tokenizer_json, sample_in(locked))
    for asset in _earlier_builds(job):
        if asset.manifest.files[TOKENIZER_JSON].sha256 == locked["sha256"] and not damage(job, asset):
            return Vocabulary((asset.folder / TOKENIZER_JSON).read_bytes(), sample_in(locked))
    raise CorpusError(
        f"The vocabulary of {job.name} in {job.lock.folder} is missing or damaged. Restore that folder from version "
        "control, or train a new vocabulary with `build --retrain`."
    )


def _built_earlier(job: Job[Tokenizer]) -> Vocabulary | None:
    wanted = job.settings.as_json()
    for asset in _earlier_builds(job):
        settings = asset.manifest.fingerprint.settings
        if all(settings.get(key) == wanted[key] for key in job.settings.locked_fields) and not damage(job, asset):
            sample = sample_in(read_json(asset.folder / AUDIT))
            if asset.manifest.fingerprint.version == 1 and _would_sample_alike(job, sample):
                sample |= _circumstances(job) | {"sample_seed": sample["sample_seed"]}
            return Vocabulary((asset.folder / TOKENIZER_JSON).read_bytes(), sample)
    return None


def _would_sample_alike(job: Job[Tokenizer], recorded: dict[str, Any]) -> bool:
    """Release 0.1.0 did not record which rows were held out, so the only evidence is the size of its sample."""
    from corpus_assets.tokenizer.training.sample import draw_sample, training_rows

    with suppress(CorpusError), job.store.staging() as scratch:
        sample = draw_sample(job, training_rows(job), scratch)
        return (sample.rows_by_file, sample.bytes_by_file) == (recorded[_SAMPLE_KEYS[0]], recorded[_SAMPLE_KEYS[1]])
    return False


def _trained(job: Job[Tokenizer]) -> Vocabulary:
    from corpus_assets.tokenizer.training.bpe import Training, train
    from corpus_assets.tokenizer.training.sample import draw_sample, training_rows

    ledger = training_rows(job)
    with job.store.staging() as scratch:
        sample = draw_sample(job, ledger, scratch)
        size = sum(sample.bytes_by_file.values())
        task = Training(sample.paths, job.settings.vocab_size, job.settings.all_special_tokens)
        [(tokenizer_json, trainer, share)] = job.workers.map(train, [task], label="training", costs=[size * 2])
    job.work[f"bytes_trained_by_{trainer}"] += round(size * share)
    if share < 1:
        job.observer.note(
            f"The sample has much text without spaces. To stay within memory, training read an even {share:.0%} of it."
        )
    sizes = {"sample_rows_by_file": sample.rows_by_file, "sample_utf8_bytes_by_file": sample.bytes_by_file}
    return Vocabulary(tokenizer_json, sizes | _circumstances(job))


def _circumstances(job: Job[Tokenizer]) -> dict[str, Any]:
    row_hashes = {name: job.input(name).manifest.files[ROWS].sha256 for name in job.input_hashes}
    return {"sample_inputs": row_hashes, "sample_seed": job.seed, "sample_splits": _split_rules(job)}


def _split_rules(job: Job[Tokenizer]) -> str:
    """A hash of the settings that decide which rows of its sources are held out."""
    upstream = (job.recipe.assets[name] for name in job.recipe.upstream_of(job.settings.inputs))
    rules = [
        (each.validation, each.test, each.split, each.split_by, each.split_column)
        for each in upstream
        if isinstance(each, Source)
    ]
    return cache_key(sorted(map(cache_key, rules)))[:16]


def excludes_held_out_rows(job: Job[Tokenizer], sample: dict[str, Any]) -> bool:
    """False where the recipe now holds out rows that may have been in the sample."""
    if sample["sample_splits"] != _split_rules(job):
        return False
    if not set(job.recipe.inputs_of(job.name)) <= job.input_hashes.keys():
        return True  # Only `status` gets here, before the inputs are built.
    known = sample["sample_inputs"].values()
    later = [name for name in job.recipe.holdouts if job.input(name).manifest.files[ROWS].sha256 not in known]
    if not later:
        return True
    # `status` asks this too, and may neither start workers nor write files. Holdouts are small, so a loop will do.
    rows, held_out = input_rows(job, job.settings.inputs).table, input_rows(job, later).held_out
    return not any(
        np.any(is_training(own) & (positions_in(barred[name], own[name]) >= 0))
        for barred in held_out.frames(BUCKET_ROWS)
        for own in rows.frames()
        for name in ("key_hash", "text_hash")
    )
