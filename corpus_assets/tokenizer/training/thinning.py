"""Keeps training within memory on text without spaces, by giving the trainer an even share of the sample.

A trainer holds every distinct word. In Chinese or Japanese a word is a whole phrase, and few phrases occur twice.
"""

from __future__ import annotations

import re
import zlib
from pathlib import Path

from gigatoken.gigatoken_rs import pretokenized_counts

from corpus_assets.tokenizer.training.sample import SEPARATOR

# Only longer words count, so that a sample of many languages with spaces is never thinned.
PHRASE_BYTES = 24
# Training on this many bytes of distinct phrases takes 1 GB. To set a larger `sample_bytes` is to ask for more.
MOST_PHRASE_BYTES, LEAST_SAMPLE_TO_PHRASES = 12_000_000, 11
TRIAL_SHARE = 1 / 16
_PASSAGE = re.compile(b"[^%s]{1,4096}[\x80-\xbf]*" % SEPARATOR)  # it ends where a character does


def thinned(sample: list[Path]) -> list[Path]:
    """The sample itself if a trainer can hold it, or else new files beside it."""
    if (share := affordable_share(sample)) == 1:
        return sample
    copies = [path.with_name(f"{path.name}.thinned") for path in sample]
    for path, copy in zip(sample, copies, strict=True):
        copy.write_bytes(share_of(path, share))
    return copies


def affordable_share(sample: list[Path]) -> float:
    """The share of the sample whose distinct phrases a trainer can hold, estimated from a small share."""
    size = sum(path.stat().st_size for path in sample)
    allowed = max(MOST_PHRASE_BYTES, size // LEAST_SAMPLE_TO_PHRASES)
    if size <= allowed:
        return 1.0
    words = pretokenized_counts(b"".join(share_of(path, TRIAL_SHARE) for path in sample), SEPARATOR)
    expected = sum(len(word) for word, _ in words if len(word) >= PHRASE_BYTES) / TRIAL_SHARE
    return allowed / max(expected, allowed)


def share_of(path: Path, share: float) -> bytes:
    """Passages are chosen by their hash, so the choice does not depend on how the sample lies in its files."""
    passages = (match[0] for match in _PASSAGE.finditer(path.read_bytes()))
    return b"".join(passage + SEPARATOR for passage in passages if zlib.crc32(passage) < share * 2**32)
