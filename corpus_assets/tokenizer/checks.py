from __future__ import annotations

from contextlib import suppress
from typing import Any

from corpus_assets.core.checks import damage
from corpus_assets.core.errors import CheckFailed, InputChanged
from corpus_assets.core.manifest import Asset, read_json
from corpus_assets.core.markdown import format_list
from corpus_assets.core.output.versions import ID_LENGTH
from corpus_assets.core.stage import Job, check
from corpus_assets.rows.sampling import read_texts, spot_sample
from corpus_assets.sources.format import ROWS
from corpus_assets.sources.row_set import input_rows, is_held_out
from corpus_assets.tokenizer.engines.reference import load_reference
from corpus_assets.tokenizer.format import AUDIT, CONFIG, TOKENIZER_JSON
from corpus_assets.tokenizer.lineage import replaced_tokenizer, tokenizer_for
from corpus_assets.tokenizer.round_trips import CASES, failed_round_trips
from corpus_assets.tokenizer.settings import Tokenizer

HELD_OUT_ROWS = 16
HELD_OUT_CHARS = 400


@check(blocking=lambda settings: not settings.pretrained)
def round_trips(job: Job[Tokenizer], asset: Asset) -> str:
    """Decoding gives back spacing, accents, emoji, code, LaTeX, chat markup and held-out rows unchanged."""
    # Users publish this folder, so a held-out row is named by its place and never quoted.
    cases = {text: repr(text[:60]) for text in CASES} | _held_out_cases(job)
    backend = load_reference((asset.folder / TOKENIZER_JSON).read_bytes(), False)
    if failed := failed_round_trips(backend, list(cases)):
        raise CheckFailed(f"{len(failed)} of {len(cases)} texts come back changed, such as {cases[failed[0]]}.")
    return f"{len(cases)} texts come back unchanged, of which {len(cases) - len(CASES)} are held-out rows."


def _held_out_cases(job: Job[Tokenizer]) -> dict[str, str]:
    """Each text with its place. There are none once a source is changed or damaged, which is no fault of ours."""
    with suppress(InputChanged):
        names = job.settings.train_on or []
        if names and not any(damage(job, job.input(name)) for name in names):
            rows = input_rows(job, names)
            sample = spot_sample(rows, rows.table.filter(is_held_out), job.seed, HELD_OUT_ROWS)
            texts = read_texts(job, rows, sample)
            return {text[:HELD_OUT_CHARS]: rows.place(sample, number) for number, text in enumerate(texts)}
    return {}


@check()
def audit_matches_tokenizer(_job: Job[Tokenizer], asset: Asset) -> str:
    """The hash, the size and the special ids that other assets take from the audit are those of tokenizer.json."""
    audit = read_json(asset.folder / AUDIT)
    backend = load_reference((asset.folder / TOKENIZER_JSON).read_bytes(), False)
    if audit["tokenizer_sha256"] != asset.manifest.files[TOKENIZER_JSON].sha256:
        raise CheckFailed("The audit is of another tokenizer.json.")
    size = audit["vocab_size"]
    if backend.id_to_token(size - 1) is None or backend.id_to_token(size) is not None:
        raise CheckFailed(f"The audit has {size:,} entries, but the vocabulary does not end there.")
    tokens = read_json(asset.folder / CONFIG)
    for key, number in audit["named_token_ids"].items():
        if backend.id_to_token(number) != tokens[key]:
            raise CheckFailed(f"The audit's {key} is the id {number}, which is not {tokens[key]!r}.")
    return f"{size:,} entries and {len(audit['named_token_ids'])} named tokens."


@check()
def ids_match_transformers(_job: Job[Tokenizer], asset: Asset) -> str:
    """On probing texts, a pretrained tokenizer gives the ids that `AutoTokenizer` gave on the original files."""
    expected = read_json(asset.folder / AUDIT).get("transformers_ids")
    if not expected:
        return "Nothing to compare: transformers loaded no original for this tokenizer."
    backend = load_reference((asset.folder / TOKENIZER_JSON).read_bytes(), False)
    # Special tokens are matched, as in a rendered conversation. Loading another copy for that would take a second.
    backend.encode_special_tokens = False
    try:
        wrong = [text for text, ids in expected.items() if backend.encode(text, add_special_tokens=False).ids != ids]
    finally:
        backend.encode_special_tokens = True
    if wrong:
        raise CheckFailed(
            f"{len(wrong)} of {len(expected)} texts get other ids from `AutoTokenizer`, such as {wrong[0][:60]!r}. "
            "Its class does more than a tokenizer.json can say. To use that file as it is, give it another name."
        )
    return f"{len(expected)} texts get the same ids."


@check(blocking=False)
def vocabulary_is_full(job: Job[Tokenizer], asset: Asset) -> str:
    """The sample was large enough to fill a trained vocabulary with merges."""
    if job.settings.pretrained:
        return "Not trained here."
    model = read_json(asset.folder / TOKENIZER_JSON)["model"]
    fillers = set(model["vocab"]).difference(job.settings.special_tokens)
    if reserved := sum(token.startswith("<|reserved_") for token in fillers):
        raise CheckFailed(
            f"{reserved:,} of {len(model['vocab']):,} entries are reserved fillers that no text reaches. "
            "Train on more text, or lower `vocab_size`."
        )
    return f"{len(model['merges']):,} merges."


@check(blocking=False, live=True)
def sample_is_current(job: Job[Tokenizer], asset: Asset) -> str:
    """A trained tokenizer's sources, splits and seed are still those that its sample was drawn from."""
    if job.settings.pretrained:
        return "Not trained here."
    audit = read_json(asset.folder / AUDIT)
    if not audit["training_split_only"]:
        raise CheckFailed(
            "The sample is outdated, and may hold rows that are held out now. The tokenizer is kept, as checkpoints "
            "depend on it; `corpus-assets build --retrain` trains a new one without them."
        )
    # Release 0.1.0 recorded the hash of the whole source, and later ones that of its rows.
    changed = [
        name
        for name in job.settings.inputs
        if (now := job.store.published(name))
        and not {now.manifest.files[ROWS].sha256, now.manifest.sha256} & set(audit["sample_inputs"].values())
    ]
    if audit["sample_seed"] != job.recipe.seed:
        changed.append("the seed")
    if changed:
        raise CheckFailed(
            f"The sample is outdated: {format_list(changed)} changed since training. The tokenizer is kept, as "
            "checkpoints depend on it; `corpus-assets build --retrain` trains a new one."
        )
    return "Trained on the sources as they are now."


@check()
def tokenizer_is_published(job: Job[Any], asset: Asset) -> str:
    """The published tokenizer has the vocabulary that these ids were made with."""
    if problem := replaced_tokenizer(job.store.output, asset):
        raise CheckFailed(f"{problem} Build again.")
    own = tokenizer_for(job.store.output, asset)
    return f"Made with {own.name} {own.manifest.sha256[:ID_LENGTH]}." if own else "Its tokenizer is not in this output."


CHECKS = [round_trips, audit_matches_tokenizer, ids_match_transformers, vocabulary_is_full, sample_is_current]
