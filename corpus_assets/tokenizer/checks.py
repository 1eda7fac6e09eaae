from __future__ import annotations

from corpus_assets.core.checks import some
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset, read_json
from corpus_assets.core.stage import Job, check
from corpus_assets.tokenizer.format import AUDIT, TOKENIZER_JSON
from corpus_assets.tokenizer.reference import load_reference
from corpus_assets.tokenizer.round_trips import failed_round_trips, round_trip_cases
from corpus_assets.tokenizer.settings import Tokenizer


@check(blocking=lambda settings: not settings.pretrained)
def round_trips(_job: Job[Tokenizer], asset: Asset) -> str:
    """Decoding gives back spacing, accents, emoji, code, LaTeX, chat markup and held-out rows unchanged."""
    cases = round_trip_cases(read_json(asset.folder / AUDIT)["held_out_cases"])
    if failed := failed_round_trips(load_reference((asset.folder / TOKENIZER_JSON).read_bytes(), False), cases):
        raise CheckFailed(f"{len(failed)} of {len(cases)} texts come back changed, such as {failed[0][:60]!r}.")
    return f"{len(cases)} texts come back unchanged."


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
    """A trained tokenizer's sources and seed are still those that its sample was drawn from."""
    if job.settings.pretrained:
        return "Not trained here."
    audit = read_json(asset.folder / AUDIT)
    changed = [
        name
        for name, sha256 in audit["sample_inputs"].items()
        if (now := job.store.published(name)) and now.manifest.sha256 != sha256
    ]
    changed += ["the seed"] * (audit["sample_seed"] != job.recipe.seed)
    if changed:
        raise CheckFailed(
            f"The sample is outdated: {some(changed)} changed since training. The tokenizer is kept, as checkpoints "
            "depend on it; `corpus-assets build --retrain` trains a new one."
        )
    return "Trained on the sources as they are now."


CHECKS = [round_trips, vocabulary_is_full, sample_is_current]
