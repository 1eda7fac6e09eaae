from __future__ import annotations

import re

from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.curation.rewrite.settings import Rewrite
from corpus_assets.rows.checks import REWRITER_CHECKS, sampled_texts

# Far narrower than what is redacted, so that whatever this finds is surely a fault.
_PLAINLY_PRIVATE = re.compile(
    r" (?!git@|email@example\.com)[a-z][a-z0-9.]{0,40}"
    r"@(?!self\.|np\.|torch\.)[a-z]+\.(?:com|org|net|edu) | AKIA[A-Z0-9]{16} "
)


@check()
def samples_hold_no_address(job: Job[Rewrite], asset: Asset) -> str:
    """After `redact_pii`, sampled rows hold no plain e-mail address and no AWS key."""
    if "redact_pii" not in job.settings.steps:
        return "Nothing is redacted."
    rows, sample, texts = sampled_texts(job, asset)
    for number, text in enumerate(texts):
        if _PLAINLY_PRIVATE.search(text):
            raise CheckFailed(f"{rows.place(sample, number)} still holds an address or a key.")
    return f"{len(texts):,} rows."


CHECKS = [*REWRITER_CHECKS, samples_hold_no_address]
