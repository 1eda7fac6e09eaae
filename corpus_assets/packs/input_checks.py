"""Checks of a pack against what it was made from."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np
import xxhash

from corpus_assets.core.arrays import Array, offsets_of, owners
from corpus_assets.core.errors import CheckFailed
from corpus_assets.core.manifest import Asset
from corpus_assets.core.stage import Job, check
from corpus_assets.packs.documents import Documents
from corpus_assets.packs.format import METADATA, SPLITS, Pack
from corpus_assets.packs.opening import input_pack
from corpus_assets.packs.pieces import LENGTH_BITS, Pieces
from corpus_assets.packs.repeats import SHORTEST_REPEAT, piece_buckets, repeated_in_training
from corpus_assets.packs.settings import DocumentPack, MergedPack
from corpus_assets.packs.streams import first_difference
from corpus_assets.packs.withheld import read_withheld

SAMPLED_PIECES = 500


@check()
def tokens_match_shards(job: Job[DocumentPack], asset: Asset) -> str:
    """The tokens are byte-equal to the shards' training documents, then their validation documents."""
    shards, tokens = job.input(job.settings.shards).folder, Pack(asset.folder).tokens
    expected = chain.from_iterable(Documents(shards, split).ids() for split in SPLITS)
    if (position := first_difference([tokens], expected)) is not None:
        raise CheckFailed(f"Token {position:,} is not what {job.settings.shards} holds.")
    return f"{len(tokens):,} tokens are byte-equal."


@check()
def pieces_follow_documents(job: Job[DocumentPack], asset: Asset) -> str:
    """The pieces of each split cover its documents with no gap or overlap, and none spans two documents."""
    shards, pack = job.input(job.settings.shards).folder, Pack(asset.folder)
    position = count = 0
    for split, pieces in zip(SPLITS, (pack.training, pack.holdout), strict=True):
        edges = Documents(shards, split).edges() + position
        for part in pieces.by_start():
            ends = part.starts + part.lengths
            if len(wrong := np.flatnonzero(part.starts != np.append(position, ends[:-1]))):
                raise CheckFailed(f"The {split} pieces have a gap or an overlap at token {part.starts[wrong[0]]:,}.")
            if len(wrong := np.flatnonzero(owners(edges, part.starts) != owners(edges, ends - 1))):
                raise CheckFailed(f"The {split} piece at token {part.starts[wrong[0]]:,} spans two documents.")
            position = int(ends[-1])
        if position != edges[-1]:
            raise CheckFailed(f"The {split} pieces end at token {position:,}, and its documents at {edges[-1]:,}.")
        count += len(edges) - 1
    return f"{count:,} documents."


def _sources(job: Job[MergedPack]) -> list[tuple[str, Pack, int]]:
    """Each source's name, pack and offset."""
    packs = [input_pack(job, name) for name in job.settings.packs]
    return list(zip(job.settings.packs, packs, offsets_of([len(pack.tokens) for pack in packs]).tolist(), strict=False))


@check()
def ranges_match_sources(job: Job[MergedPack], asset: Asset) -> str:
    """Every source's whole token array is at its recorded offset, id for id, in a type at least as wide."""
    merged, sources = Pack(asset.folder), _sources(job)
    expected = [(offset, len(pack.tokens)) for _, pack, offset in sources]
    recorded = [(origin.offset, origin.tokens) for origin in merged.metadata.origins]
    if recorded != expected or len(merged.tokens) != sum(expected[-1]):
        raise CheckFailed(f"The sources' offsets and sizes are {expected}, but {METADATA} has {recorded}.")
    for name, pack, offset in sources:
        if np.iinfo(merged.tokens.dtype).max < np.iinfo(pack.tokens.dtype).max:
            raise CheckFailed(f"The {pack.tokens.dtype} ids of {name} were narrowed to {merged.tokens.dtype}.")
        position = first_difference([merged.tokens[offset : offset + len(pack.tokens)]], [pack.tokens])
        if position is not None:
            raise CheckFailed(f"Token {offset + position:,} is not token {position:,} of {name}.")
    return f"{len(merged.tokens):,} tokens of {len(sources):,} packs are equal."


@check()
def pieces_match_sources(job: Job[MergedPack], asset: Asset) -> str:
    """The pieces are exactly the sources', each in its own split, and sampled ones have the same ids."""
    merged, sources = Pack(asset.folder), _sources(job)

    def moved(pieces: Pieces, offset: int) -> Array:
        keys = pieces.sorted_keys()
        keys += np.uint64(offset << LENGTH_BITS)
        return keys

    expected: Iterator[Array] = (moved(pack.training, offset) for _, pack, offset in sources)
    trained = merged.training.sorted_keys()
    if excluded := asset.manifest.stats.get("test_pieces_removed", 0):
        offered = np.concatenate(list(expected))
        kept = np.isin(offered, trained)
        expected = iter([offered[kept]] if np.count_nonzero(~kept) == excluded else [offered])
    if first_difference([trained], expected) is not None:
        raise CheckFailed("epoch_0 does not hold exactly the training pieces of the sources, less any test pieces.")
    offered = np.concatenate([moved(pack.holdout, offset) for _, pack, offset in sources])
    held, removed = merged.holdout.sorted_keys(), asset.manifest.stats["holdout_pieces_removed"]
    if len(held) + removed != len(offered) or not np.isin(held, offered).all():
        raise CheckFailed(f"The holdout is not the sources' {len(offered):,} pieces, less {removed:,} repeats.")
    compared, generator = 0, np.random.default_rng(job.seed)
    for name, pack, offset in sources:
        for pieces in (pack.training, pack.holdout):
            for index in generator.choice(len(pieces), min(len(pieces), SAMPLED_PIECES), replace=False).tolist():
                ids, start = pack.piece(pieces, index), offset + int(pieces.starts[index])
                if not np.array_equal(merged.tokens[start : start + len(ids)], ids):
                    raise CheckFailed(f"The piece at token {start:,} is not the one that {name} holds.")
                compared += 1
    return f"{len(merged.training) + len(held):,} pieces are the sources'; {compared:,} sampled ones are equal."


@check()
def holdout_is_unseen(_job: Job[MergedPack], asset: Asset) -> str:
    """No holdout piece of 32 tokens or more has the same ids as a training piece."""
    pack = Pack(asset.folder)
    if len(seen := np.flatnonzero(repeated_in_training(pack.tokens, pack.training, pack.holdout))):
        raise CheckFailed(f"{len(seen):,} holdout pieces are also trained on, from piece {seen[0]:,}.")
    return f"{asset.manifest.stats['holdout_pieces_removed']:,} such pieces left the holdout; none remains."


@check()
def withheld_pieces_are_listed(job: Job[DocumentPack], asset: Asset) -> str:
    """The pack records a hash for each test document of its shards, so that a merge can keep them out of training."""
    documents = Documents(job.input(job.settings.shards).folder, "test").count
    listed = int(read_withheld([Pack(asset.folder)])["opens"].sum())
    if asset.manifest.fingerprint.version == 1:
        return "Release 0.1.0 recorded none. Build again before merging this pack."
    if listed != documents:
        raise CheckFailed(f"The shards have {documents:,} test documents, and the pack records {listed:,}.")
    return f"{listed:,} test documents."


@check()
def withheld_pieces_are_unseen(job: Job[MergedPack], asset: Asset) -> str:
    """No training piece of 32 tokens or more is a piece of a test document that one of the packs records."""
    pack, withheld = Pack(asset.folder), read_withheld(pack for _, pack, _ in _sources(job))
    hashes = set(withheld["hash"].tolist())
    for part in pack.training.by_start() if hashes else ():
        part = part[part.lengths >= SHORTEST_REPEAT]
        for index in np.flatnonzero(np.isin(piece_buckets(pack.tokens, part), withheld["slot"])).tolist():
            if xxhash.xxh3_64_intdigest(pack.piece(part, index).astype("<u4").tobytes()) in hashes:
                raise CheckFailed(f"The training piece at token {part.starts[index]:,} is of a test document.")
    return f"The packs record {len(withheld):,} test pieces."
