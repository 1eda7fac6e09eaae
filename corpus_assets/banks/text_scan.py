"""The one pass over a texts.jsonl that a bank's checks need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpus_assets.banks.episodes import EpisodeScan
from corpus_assets.banks.format import read_text_lines
from corpus_assets.banks.keys import KeyIndex, fingerprints_from, joined, keys_from, normalized_utf8
from corpus_assets.banks.lines import LineRange, ParsedKeys, chunks_of, keys_by_chunk
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CheckFailed

if TYPE_CHECKING:  # Workers import this module, and have no use for Pydantic.
    from corpus_assets.core.stage import Job


@dataclass(frozen=True)
class TextScan:
    keys: Array
    fingerprints: KeyIndex

    def missing_texts(self, scans: Sequence[tuple[EpisodeScan, EpisodeScan]]) -> list[tuple[EpisodeScan, Array]]:
        """Each scan of episodes that has texts which are not here, with their fingerprints."""
        wanted = [(scan, scan.keys["texts"]) for pair in scans for scan in pair]
        found = [(scan, keys[self.fingerprints.positions(keys) < 0]) for scan, keys in wanted]
        return [(scan, keys) for scan, keys in found if len(keys)]


def scan_texts(job: Job[Any], path: Path) -> TextScan:
    found = [arrays for _, arrays in keys_by_chunk(job, "texts", _text_keys, chunks_of(path))]
    return TextScan(joined(keys for keys, _ in found), KeyIndex(joined(hashes for _, hashes in found)))


def _text_keys(chunk: LineRange) -> ParsedKeys:
    try:
        texts = read_text_lines(chunk.read())
    except ValueError:
        for number, line in enumerate(chunk.split(), chunk.first_line()):
            try:
                read_text_lines(line)
            except ValueError:
                raise CheckFailed(f"{chunk.path.name} line {number} is not one JSON string.") from None
        raise
    encoded = normalized_utf8(texts)
    return len(texts), [keys_from(encoded), fingerprints_from(encoded)]
