"""The feature bank stage: gather the texts, encode those that have no kept row, and lay the rows out in order."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from corpus_assets.banks.checks import overlap
from corpus_assets.banks.encoding import Model, count_cut, encode
from corpus_assets.banks.episodes import episode_hashes
from corpus_assets.banks.format import (
    BANK_MANIFEST,
    FEATURES,
    INDEX,
    LENGTH,
    LENGTHS,
    QUERY_ROWS,
    TEXTS,
    complete_manifest,
    features_header,
    index_blocks,
)
from corpus_assets.banks.kept import Journal, KeptRows
from corpus_assets.banks.model.files import ENCODER_VERSION, PIN, Prompts, choice, known_pin, pinned_model
from corpus_assets.banks.model.pipeline import read_pipeline
from corpus_assets.banks.model.prompts import DOCUMENT, QueryTexts, prompted, stored_prompted
from corpus_assets.banks.settings import FeatureBank
from corpus_assets.banks.stored import Bank, scans_of, write_hashed
from corpus_assets.banks.texts import write_texts
from corpus_assets.banks.views import preview, show
from corpus_assets.core.arrays import Array
from corpus_assets.core.atomic import replacing, sync
from corpus_assets.core.checks import damage
from corpus_assets.core.digests import sha256_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import Asset, json_bytes, write_json
from corpus_assets.core.stage import Job, Stage, Stats

LAYOUT_VERSION = 1  # Raise it when other rows would be chosen. The kept rows stay valid.


def external_inputs(job: Job[FeatureBank]) -> dict[str, str]:
    """A hub model is not among them: the entry keeps the commit that it first used."""
    job.reject_output_paths("episodes", "model")
    settings = job.settings
    hashes = {} if settings.episodes is None else episode_hashes(job, settings.episodes)
    if job.recipe.resolve(settings.model).exists() and (pin := known_pin(job)):
        hashes |= {f"{settings.model.rstrip('/')}/{name}": digest for name, digest in pin.files.items()}
    return hashes


def build(job: Job[FeatureBank], folder: Path) -> Stats:
    settings = job.settings
    hashes: list[str | None] = [None, None]
    if settings.episodes is not None:
        hashes[:] = episode_hashes(job, settings.episodes).values()
        [(train, evaluation)] = scans_of(job, job.recipe.resolve(settings.episodes), None)
        if problem := overlap([train], [evaluation], "groups"):
            job.observer.note(f"{problem} The bank will not be published so, though what is encoded is kept.")
    model = Model(*pinned_model(job), settings)
    default = read_pipeline(model.folder).prompt
    prompts = _prompts(job, model, default)
    keys, roles, ledger = _write_texts_and_roles(job, folder, prompts)
    wanted = prompted(keys, roles, prompts, default)
    fingerprint = model.pin.fingerprint(settings)
    kept = _open_kept(job, model, fingerprint)
    _adopt_published(job, kept, fingerprint, default)
    if len(missing := np.flatnonzero(kept.find(wanted.kept_keys) < 0)):
        encode(job, model, folder / TEXTS, wanted, missing, kept.folder)
        kept.refresh()

    hidden = kept.files[-1].row["vector"].shape[0]
    lengths = np.zeros(len(keys), LENGTH)
    write_hashed(
        job, folder / FEATURES, _feature_blocks(job, kept, kept.find(wanted.kept_keys), hidden, lengths), direct=True
    )
    if cut := count_cut(job, model, folder / TEXTS, wanted, lengths):
        job.observer.note(f"{cut:,} of {len(keys):,} texts are cut at {lengths.max():,} tokens.")
    write_hashed(job, folder / LENGTHS, [lengths])
    write_hashed(job, folder / INDEX, index_blocks(keys))
    write_json(folder / PIN, model.pin)
    manifest = complete_manifest(
        len(keys),
        train_sha256=hashes[0],
        eval_sha256=hashes[1],
        model_path=settings.model,
        max_key_tokens=settings.max_key_tokens,
        hidden_size=hidden,
        encoder_fingerprint=fingerprint,
        precision=settings.precision,
        pooling=model.pin.pooling_for(settings),
        prompts=None if prompts == (default, default) else tuple(prompts),
    )
    write_json(folder / BANK_MANIFEST, manifest)
    return ledger | {
        "rows": len(keys),
        "hidden_size": hidden,
        "model": settings.model,
        "encoder_fingerprint": fingerprint,
        "mean_tokens": round(float(lengths.mean()), 1),
        "texts_cut": cut,
    }


def _prompts(job: Job[FeatureBank], model: Model, default: str) -> Prompts:
    settings, pipeline = job.settings, read_pipeline(model.folder)
    prompts = model.pin.prompts_for(settings, default)
    unset = settings.prompt is None and settings.query_prompt is None
    if unset and not model.pin.prompts and (pipeline.document_prompt or pipeline.query_prompt):
        job.observer.note(
            f"This bank was begun without the prompts that {settings.model} declares, and keeps its vectors. To encode "
            f"with them, set `prompt: {json.dumps(pipeline.document_prompt or '')}` and, for episodes, "
            f"`query_prompt: {json.dumps(pipeline.query_prompt or '')}`."
        )
    elif unset and not any(prompts) and re.search(r"(^|[/-])e5-", settings.model.lower()):
        job.observer.note('E5 models need `prompt: "passage: "` and `query_prompt: "query: "`, and declare neither.')
    return prompts if settings.episodes is not None else Prompts(prompts.document, prompts.document)


def _write_texts_and_roles(job: Job[FeatureBank], folder: Path, prompts: Prompts) -> tuple[Array, Array, Stats]:
    """The keys in row order, the role of each row, and the row account of sources."""
    if prompts.query == prompts.document:
        keys, ledger = write_texts(job, folder, [])
        return keys, np.full(len(keys), DOCUMENT, np.uint8), ledger
    queries = QueryTexts(job.recipe.resolve(job.settings.episodes or ""), prompts.query)
    keys, ledger = write_texts(job, folder, queries.spelled_out)
    if queries.spelled_out and not prompts.query:
        raise CorpusError(
            f"{queries.spelled_out[0][:80]!r} is both a query and a candidate, and so needs two vectors. The second is "
            "kept under the query's prompt, which is empty here. Set `query_prompt`, to `prompt`'s value if need be."
        )
    if queries.spelled_out:
        job.observer.note(
            f"{len(set(queries.spelled_out)):,} texts are both a query and a candidate. `lookup(texts)` gives their "
            "vectors as candidates, and `lookup(texts, as_query=True)` as queries."
        )
    roles = queries.roles(keys)
    write_hashed(job, folder / QUERY_ROWS, [roles])
    return keys, roles, ledger


def _open_kept(job: Job[FeatureBank], model: Model, fingerprint: str) -> KeptRows:
    folder = job.store.kept / job.name / fingerprint
    with replacing(folder / PIN, durable=True) as file:
        file.write(json_bytes(model.pin))
    for parent in folder.parents[:3]:
        sync(parent)
    return KeptRows(folder)


def _adopt_published(job: Job[FeatureBank], kept: KeptRows, fingerprint: str, default_prompt: str) -> None:
    """The published bank restores kept rows that were damaged or removed."""
    published = job.store.published(job.name)
    if not published or published.manifest.stats.get("encoder_fingerprint") != fingerprint or damage(job, published):
        return
    bank = Bank(job, published)
    keys = stored_prompted(published.folder, bank.manifest, bank.keys, default_prompt).kept_keys
    if not len(rows := np.flatnonzero(kept.find(keys) < 0)):
        return
    if sha256_of(bank.features.path) != published.manifest.files[FEATURES].sha256:
        return  # A failing disk changes no timestamp, so the remembered hash is not enough to keep rows for ever.
    lengths = bank.lengths
    with Journal(kept.folder) as journal:
        for block in bank.features.blocks(len(rows)):
            journal.append(keys[rows[block]], lengths[rows[block]], bank.features.take(rows[block]))
    kept.refresh()


def _feature_blocks(
    job: Job[FeatureBank], kept: KeptRows, numbers: Array, hidden: int, lengths: Array
) -> Iterator[bytes | Array]:
    """It fills `lengths` as it goes. A text that the model gave no usable vector gets zeros, which fail a check."""
    yield features_header(len(numbers), hidden)
    for block in kept.files[-1].blocks(len(numbers)):
        job.observer.progress("writing rows", block.start, len(numbers))
        records = kept.take(numbers[block])
        lengths[block] = records["length"]
        yield np.ascontiguousarray(records["vector"])


def caution(job: Job[FeatureBank], asset: Asset) -> Iterator[str]:
    pin = known_pin(job)
    fingerprint = pin.fingerprint(job.settings) if pin else None
    if fingerprint == asset.manifest.stats["encoder_fingerprint"]:
        before = asset.manifest.fingerprint.settings
        if any(before.get(key) != getattr(job.settings, key) for key in ("prompt", "query_prompt")):
            yield f"texts whose prompt changes get new vectors; the old rows stay in {job.store.kept / job.name}"
        return
    kept = job.store.kept / job.name
    if fingerprint and any(path.name != PIN for path in (kept / fingerprint).glob("*")):
        work = "rows kept from this encoder are used again"
    else:
        work = "every text will be encoded again" + ("" if pin else ", unless the model's files prove the same")
    yield f"a new bank, as the encoder changed: {work}; the old rows stay in {kept}"


STAGE = Stage(
    version=ENCODER_VERSION + LAYOUT_VERSION,
    build=build,
    external_inputs=external_inputs,
    preview=preview,
    show=show,
    choice=choice,
    caution=caution,
)
