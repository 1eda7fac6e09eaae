"""The proof of a merge: every row of every source is looked up by its key and compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from corpus_assets.banks.checks import EVERY_BANK, rows_where, unusable_rows
from corpus_assets.banks.format import BANK_MANIFEST, LEAST_COSINE, differ, unusable
from corpus_assets.banks.keys import KeyIndex, joined
from corpus_assets.banks.merge.duplicates import READ_COST, compare_pairs
from corpus_assets.banks.row_file import RowFile, RowFiles
from corpus_assets.banks.settings import MergedBank
from corpus_assets.banks.stored import Bank, input_banks, memoized
from corpus_assets.core.arrays import Array, owners, scrambled, union_of
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset, read_json
from corpus_assets.core.stage import Job, check

SPOT_ROWS = 2000


@dataclass(frozen=True)
class SourceRows:
    """The rows of several banks, numbered through."""

    banks: Sequence[Bank]
    rows: RowFiles
    repeats: Array  # The rows whose text an earlier row has.
    firsts: Array  # For each of them, that earlier row.
    keep: Array  # A mask of the rows that are not repeats.
    kept_keys: Array

    def kept_by_bank(self) -> list[tuple[Bank, Array]]:
        return list(zip(self.banks, np.split(self.keep, self.rows.offsets[1:-1]), strict=True))

    def describe(self, number: int) -> str:
        bank = int(owners(self.rows.offsets, np.array(number)))
        return f"{self.banks[bank].name} {self.banks[bank].describe(number - self.rows.offsets[bank])}"


def source_rows_of(job: Job[MergedBank]) -> SourceRows:
    banks = input_banks(job)

    def find_repeats() -> tuple[Array, Array, Array, Array]:
        keys = joined(bank.keys for bank in banks)
        repeats, firsts = KeyIndex(keys).repeats()
        keep = np.ones(len(keys), bool)
        keep[repeats] = False
        return repeats, firsts, keep, keys[keep]

    return SourceRows(banks, RowFiles([bank.features for bank in banks]), *memoized(job, [], "sources", find_repeats))


def compare_duplicates(job: Job[Any], sources: SourceRows) -> int:
    """How many skipped rows differ from the row that stays, by rounding alone. Any other difference is refused."""
    return memoized(job, [], "duplicates", lambda: _inexact_duplicates(job, sources))


def _inexact_duplicates(job: Job[Any], sources: SourceRows) -> int:
    manifests = [bank.manifest for bank in sources.banks]
    least = np.array([LEAST_COSINE.get(each.precision or "", LEAST_COSINE["float32"]) for each in manifests])
    features, inexact = sources.banks[0].features, 0
    pairs = [(sources.firsts[block], sources.repeats[block]) for block in features.blocks(len(sources.repeats))]
    costs = [2 * len(firsts) * (READ_COST + features.row.itemsize // 10) for firsts, _ in pairs]
    compare = partial(compare_pairs, sources.rows, least)
    for count, conflict in job.workers.map(compare, pairs, label="comparing duplicates", costs=costs):
        if conflict:
            raise CheckFailed(
                f"One text has two different rows: {sources.describe(conflict.earlier)} and "
                f"{sources.describe(conflict.later)}. Their cosine, less any difference in length, is "
                f"{conflict.cosine:.6f}, and rounding gives {conflict.needed} or more. "
                "Encode both with the same model, settings and prompt."
            )
        inexact += count
    return inexact


@dataclass(frozen=True)
class ReadBack:
    """What the disk gave for the merged rows."""

    wrong: Array  # The rows that differ from their source.
    unusable: Array
    spots: int  # How many sampled rows were also looked up in their source one by one.
    spot_mismatches: int


def read_back(job: Job[Any], sources: SourceRows, features: RowFile, shown: Event | None = None) -> ReadBack:
    """Every row, from the disk, beside a new read of its source."""

    def compare() -> ReadBack:
        numbers, zero = np.flatnonzero(sources.keep), np.zeros(features.count, bool)
        spots = _spots(features.count, job.seed)
        spotted = np.empty(len(spots), features.row)

        def predicate(block: slice) -> Array:
            rows, own = features.read_from_disk(block), slice(*spots.searchsorted([block.start, block.stop]))
            zero[block], spotted[own] = unusable(rows), rows[spots[own] - block.start]
            return differ(rows, sources.rows.take(numbers[block]))

        wrong = rows_where(job, predicate, features, shown)
        spot_mismatches = int(np.count_nonzero(differ(spotted, sources.rows.take(numbers[spots]))))
        return ReadBack(wrong, unusable_rows(job, features, lambda: np.flatnonzero(zero)), len(spots), spot_mismatches)

    return memoized(job, [features.path], "read back", compare)


def _spots(count: int, seed: int) -> Array:
    """A seeded sample, with one row from each of SPOT_ROWS equal parts of the bank."""
    bounds = union_of(np.arange(SPOT_ROWS + 1) * count // SPOT_ROWS)
    return bounds[:-1] + (scrambled(bounds[:-1], seed) % np.diff(bounds).astype(np.uint64)).astype(np.int64)


@check()
def rows_equal_sources(job: Job[MergedBank], asset: Asset) -> str:
    """Every row, read back from the disk, is byte-equal to that of the first bank with its text. So is its length."""
    merged, sources = Bank(job, asset), source_rows_of(job)
    features, numbers = merged.features, np.flatnonzero(sources.keep)
    if features.count != len(numbers) or not np.array_equal(merged.keys, sources.kept_keys):
        raise CheckFailed("The bank does not hold its sources' texts, each once and in order.")
    lengths = np.concatenate([bank.lengths for bank in sources.banks])[numbers]
    differs = merged.lengths != lengths
    differs[read_back(job, sources, features).wrong] = True
    if len(wrong := np.flatnonzero(differs)):
        source = sources.describe(numbers[wrong[0]])
        raise CheckFailed(f"{len(wrong):,} rows differ from their sources, first row {wrong[0]:,} from {source}.")
    return f"All {features.count:,} rows."


@check()
def spot_checks_passed(_job: Job[MergedBank], asset: Asset) -> str:
    """The manifest's `verification`, made during the copy, found no fault; seeded rows were read back for it."""
    verification = read_json(asset.folder / BANK_MANIFEST)["verification"]
    if not verification["passed"]:
        raise CheckFailed(f"The copy has faults: {verification}. Build again, and suspect the disk if it recurs.")
    return f"{verification['spot_checked_rows']:,} rows."


@check()
def duplicates_agree(job: Job[MergedBank], asset: Asset) -> str:
    """Every skipped row equals the row that stayed, or differs by no more than rounding does."""
    sources = source_rows_of(job)
    found = {"duplicate_rows_skipped": len(sources.repeats), "duplicate_rows_inexact": compare_duplicates(job, sources)}
    for key, count in found.items():
        if asset.manifest.stats[key] != count:
            raise CheckFailed(f"asset.json says that {key} is {asset.manifest.stats[key]}, but the banks give {count}.")
    return "{:,} skipped, of which {:,} differ by rounding.".format(*found.values())


# The proof goes before `rows_are_usable`, which then need not read the rows again.
CHECKS = [rows_equal_sources, duplicates_agree, spot_checks_passed, *EVERY_BANK]
