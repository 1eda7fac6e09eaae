"""Checks that every bank has, however it was made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import numpy as np

from corpus_assets.banks.episodes import EpisodeScan, Field
from corpus_assets.banks.format import EPISODE_FILES, LENGTH, LENGTHS, line_count, unusable
from corpus_assets.banks.keys import KeyIndex, joined
from corpus_assets.banks.lines import chunks_of
from corpus_assets.banks.row_file import RowFile
from corpus_assets.banks.stored import Bank, memoized, repeats_in, texts_without_rows
from corpus_assets.core.arrays import Array
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check

NO_EPISODES = "The bank is of sources, and has no episodes."


def rows_where(
    job: Job[Any], predicate: Callable[[slice], Array], features: RowFile, shown: Event | None = None
) -> Array:
    """The rows that `predicate` flags, given a block at a time. With `shown`, progress appears once that is set."""
    blocks, flags, unshown = list(features.blocks()), np.zeros(features.count, bool), 0
    with ThreadPoolExecutor(min(8, 2 * job.workers.count)) as pool:  # Reading and NumPy both release the GIL.
        for block, found in zip(blocks, pool.map(predicate, blocks), strict=True):
            flags[block] = found
            if shown is None or shown.is_set():
                job.observer.progress("checking rows", block.start - unshown, features.count - unshown)
            else:
                unshown = block.stop
    return np.flatnonzero(flags)


@check()
def counts_agree(job: Job[Any], asset: Asset) -> str:
    """There are as many index entries, lines of text and lengths as rows, and the manifest says so."""
    bank = Bank(job, asset)
    rows, manifest, lengths = bank.features.count, bank.manifest, bank.folder / LENGTHS
    counts = {
        "index entries": len(bank.keys),
        "lines of text": sum(line_count(chunk.read()) for chunk in chunks_of(bank.texts)),
        "lengths": lengths.stat().st_size / LENGTH.itemsize if lengths.exists() else len(bank.lengths),
        "as its `text_count`": manifest.text_count,
        "as its `encoded_rows`": manifest.encoded_rows,
    }
    if wrong := [f"{count:,.12g} {what}" for what, count in counts.items() if count != rows]:
        raise CheckFailed(f"The bank has {rows:,} rows, but {' and '.join(wrong)}.")
    if bank.features.row.shape != (manifest.hidden_size,):
        raise CheckFailed(
            f"Rows have {bank.features.row.shape[0]} values, but `hidden_size` is {manifest.hidden_size}."
        )
    return f"{rows:,} rows of {manifest.hidden_size:,} values."


@check()
def texts_hash_to_keys(job: Job[Any], asset: Asset) -> str:
    """Each line of texts.jsonl hashes to the key that the index gives its row, and no key has two rows."""
    bank = Bank(job, asset)
    with ThreadPoolExecutor(1) as meanwhile:
        parsed = meanwhile.submit(repeats_in, job, bank.index)
        found = bank.text_scan.keys
    (repeats, firsts), keys = parsed.result(), bank.keys
    if len(found) != len(keys):
        raise CheckFailed(f"There are {len(found):,} texts for {len(keys):,} keys.")
    if len(wrong := np.flatnonzero(found != keys)):
        raise CheckFailed(f"{len(wrong):,} texts do not hash to their keys, first {bank.describe(wrong[0])}.")
    if len(repeats):
        raise CheckFailed(f"The text of {bank.describe(repeats[0])} also has row {firsts[0]:,}.")
    return f"All {len(found):,} texts."


def unusable_rows(job: Job[Any], features: RowFile, find: Callable[[], Array]) -> Array:
    """Whichever check first passes over the rows finds these, which saves the disk a second pass."""
    return memoized(job, [features.path], "unusable", find)


@check()
def rows_are_usable(job: Job[Any], asset: Asset) -> str:
    """No row is all zeros, and none holds an infinity or NaN."""
    bank = Bank(job, asset)
    features = bank.features
    wrong = unusable_rows(job, features, lambda: rows_where(job, lambda at: unusable(features.read(at)), features))
    if len(wrong):
        raise CheckFailed(
            f"{len(wrong):,} rows are zero or not finite, first {bank.describe(wrong[0])}. "
            "The model gave no usable vector there, or the file is damaged."
        )
    return f"All {features.count:,} rows."


@check()
def episode_hashes_match(job: Job[Any], asset: Asset) -> str:
    """The manifest's `train_sha256` and `eval_sha256` are those of the episode files."""
    bank = Bank(job, asset)
    folder = bank.episodes
    for name, recorded in zip(EPISODE_FILES, (bank.manifest.train_sha256, bank.manifest.eval_sha256), strict=True):
        if (found := job.digests.of(folder / name) if folder else None) != recorded:
            raise CheckFailed(
                f"{name} has sha256 {found}, but the manifest records {recorded}. "
                "Give `episodes` the very files that the bank was made from."
            )
    return "Both files." if folder else NO_EPISODES


@check()
def episode_texts_have_rows(job: Job[Any], asset: Asset) -> str:
    """Every query and candidate of every episode has a row."""
    bank = Bank(job, asset)
    if not (folder := bank.episodes):
        return NO_EPISODES
    if missing := texts_without_rows(job, bank.texts, folder, bank.manifest.episode_parts):
        scan, keys = missing[0]
        text, place = scan.locate("texts", keys[:1])
        count = len(np.unique(joined(keys for _, keys in missing)))
        raise CheckFailed(f"{count:,} texts have no row, first {text[:80]!r} in {place}.")
    train, evaluation = (sum(pair[split].episodes for pair in bank.scans) for split in range(2))
    return f"{train:,} train and {evaluation:,} eval episodes."


def overlap(trains: Sequence[EpisodeScan], evals: Sequence[EpisodeScan], field: Field) -> str | None:
    """What the two splits share of this field, for a message."""
    held_out = KeyIndex(joined(scan.keys[field] for scan in evals))
    trained = joined(scan.keys[field] for scan in trains)
    if not len(shared := trained[held_out.positions(trained) >= 0]):
        return None
    (value, first), (_, second) = (
        next(scan for scan in scans if shared[0] in scan.keys[field]).locate(field, shared[:1])
        for scans in (trains, evals)
    )
    return f"{len(np.unique(shared)):,} {field} are in both splits, first {value[:80]!r} in {first} and {second}."


@check()
def groups_are_disjoint(job: Job[Any], asset: Asset) -> str:
    """No `group_id` is in both train and eval. In a merged bank, an id counts within the bank that it came from."""
    scans = Bank(job, asset).scans
    for train, evaluation in scans:
        if problem := overlap([train], [evaluation], "groups"):
            raise CheckFailed(f"{problem} Keep each group in one file.")
    return "No group is in both splits." if scans else NO_EPISODES


@check(blocking=False)
def queries_are_disjoint(job: Job[Any], asset: Asset) -> str:
    """No query is in both train and eval."""
    scans = Bank(job, asset).scans
    if problem := overlap([train for train, _ in scans], [evaluation for _, evaluation in scans], "queries"):
        raise CheckFailed(f"{problem} Scores on them will be too good.")
    return "No query is in both splits." if scans else NO_EPISODES


EVERY_BANK = [
    texts_hash_to_keys,
    counts_agree,
    rows_are_usable,
    episode_hashes_match,
    episode_texts_have_rows,
    groups_are_disjoint,
    queries_are_disjoint,
]
