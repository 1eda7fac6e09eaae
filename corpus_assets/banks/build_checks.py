"""Checks of a bank that was encoded here."""

from __future__ import annotations

import numpy as np
import pyarrow.parquet as pq

from corpus_assets.banks.checks import EVERY_BANK
from corpus_assets.banks.encoding import Model, encode_singly
from corpus_assets.banks.episodes import Field, episode_texts
from corpus_assets.banks.format import LEAST_COSINE, cosines
from corpus_assets.banks.lines import texts_at
from corpus_assets.banks.model.files import PIN, folder_of, read_pin
from corpus_assets.banks.model.pipeline import read_pipeline
from corpus_assets.banks.settings import FeatureBank
from corpus_assets.banks.stored import Bank
from corpus_assets.banks.texts import DOCUMENTS
from corpus_assets.core.arrays import scrambled, to_numpy
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.sources.checks import require_balance, rows_offered

SAMPLE_ROWS = 24


@check()
def rows_match_fresh_encode(job: Job[FeatureBank], asset: Asset) -> str:
    """Seeded texts, encoded again one at a time, give their lengths and rows: cosine 0.9999, or 0.999 in bfloat16."""
    bank, pin, settings = Bank(job, asset), read_pin(asset.folder), job.settings
    if pin is None or pin.fingerprint(settings) != bank.manifest.encoder_fingerprint:
        raise CheckFailed(f"{PIN} and the settings do not give the manifest's `encoder_fingerprint`.")
    model = Model(pin, folder_of(pin, job.recipe.resolve(settings.model), job.digests.of_all), settings)
    rows = np.sort(np.argsort(scrambled(np.arange(bank.features.count), job.seed))[:SAMPLE_ROWS])
    fresh, lengths = encode_singly(job, model, _with_prompts(bank, model, texts_at(bank.texts, rows)))
    found = cosines(bank.features.take(rows), fresh)
    if found.min() < LEAST_COSINE[settings.precision]:
        raise CheckFailed(
            f"The vector of {bank.describe(rows[found.argmin()])} has cosine {found.min():.6f} to a fresh one. "
            "Unless the file is damaged or the model unusable, torch or transformers now runs the model differently: "
            "go back to the earlier release, or rename the entry to encode a new bank."
        )
    if len(wrong := rows[bank.lengths[rows] != lengths]):
        raise CheckFailed(f"The length of {bank.describe(wrong[0])} is not the number of its tokens.")
    return f"{len(rows)} rows; the least cosine is {found.min():.5f}."


def _with_prompts(bank: Bank, model: Model, texts: list[str]) -> list[tuple[str, str]]:
    """Each text's role is found in the episodes themselves, and not in what the build recorded of them."""
    document, query = model.pin.prompts_for(model.settings, read_pipeline(model.folder).prompt)
    if document == query or not (folder := bank.episodes):
        return [(text, document) for text in texts]
    # A text that no episode has is a query with its prompt spelled out.
    found = {text: (text.removeprefix(query.lstrip()), query) for text in texts}
    roles: tuple[tuple[Field, str], ...] = (("queries", query), ("candidates", document))
    for field, prompt in roles:
        found |= {text: (text, prompt) for batch in episode_texts(folder, field) for text in batch if text in found}
    return list(found.values())


@check()
def rows_balance(job: Job[FeatureBank], asset: Asset) -> str:
    """Every row of the sources gave the bank a text, or is listed in dropped.parquet."""
    if not job.settings.sources:
        return "The bank is of episodes, and drops nothing."
    with pq.ParquetFile(asset.folder / DOCUMENTS, read_dictionary=["source", "file"]) as file:
        table = file.read().unify_dictionaries().combine_chunks()
    bank_rows, firsts = np.unique(to_numpy(table["bank_row"]), return_index=True)
    if not np.array_equal(bank_rows, np.arange(Bank(job, asset).features.count)):
        raise CheckFailed(f"{DOCUMENTS} does not give every row of the bank an origin.")
    columns = (table["source"].chunk(0).indices, table["file"].chunk(0).indices, table["row"])
    # The texts of one source row stand together, so a change of origin is a new row.
    kept = 1 + np.count_nonzero(np.any([np.diff(to_numpy(column)[firsts]) != 0 for column in columns], axis=0))
    return require_balance(asset, rows_read=rows_offered(job, job.settings.sources), rows_kept=int(kept))


CHECKS = [*EVERY_BANK, rows_match_fresh_encode, rows_balance]
