"""Whether packs may be merged: one length, one tokenizer, one use of BOS, and no pack twice."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from corpus_assets.core.errors import CorpusError
from corpus_assets.packs.format import Origin, Pack


def require_agreement(packs: dict[str, Pack]) -> None:
    for (first, one), (second, other) in combinations(packs.items(), 2):
        lengths = one.metadata.max_seq_len, other.metadata.max_seq_len
        if lengths[0] != lengths[1]:
            raise CorpusError(
                f"{first} has max_seq_len {lengths[0]} and {second} has {lengths[1]}. "
                "Make one again with the other's length, or leave it out."
            )
        if difference := _tokenizer_difference(one, other):
            key, ours, theirs = difference
            raise CorpusError(
                f"{first} and {second} come from different tokenizers: {key} is {ours} in {first} and {theirs} in "
                f"{second}. Their ids do not mean the same, so tokenize one again, or leave it out."
            )
    _require_one_framing(packs)


def _require_one_framing(packs: dict[str, Pack]) -> None:
    """A pack's first token is the first of a document, so it shows whether BOS is in use."""
    known = {pack.metadata.tokenizer_info.bos_token_id for pack in packs.values()} - {None}
    opened = {int(pack.tokens[0]) in known: name for name, pack in reversed(packs.items())}
    if len(opened) > 1:
        raise CorpusError(
            f"The documents of {opened[True]} open with BOS, and those of {opened[False]} do not, so the model would "
            "see two ways to start one. Make one again with the other's `bos` on its token shards, or leave it out."
        )


def _tokenizer_difference(one: Pack, other: Pack) -> tuple[str, object, object] | None:
    hashes = tokenizer_sha256(one), tokenizer_sha256(other)
    if all(hashes) and hashes[0] != hashes[1]:
        return "sha256", *hashes
    # One tokenizer.json can go by two names, and be used with two EOS tokens.
    for key in ("eos_token_id",) if all(hashes) else ("name_or_path", "vocab_size", "eos_token_id"):
        ours, theirs = getattr(one.metadata.tokenizer_info, key), getattr(other.metadata.tokenizer_info, key)
        if ours != theirs:
            return key, ours, theirs
    return None


def tokenizer_sha256(pack: Pack) -> str | None:
    """A merged pack has its first source's `tokenizer_info`, so the hash may be on a later source only."""
    hashes = [pack.metadata.tokenizer_info.sha256, *(origin.tokenizer_sha256 for origin in pack.metadata.origins)]
    return next(filter(None, hashes), None)


def require_distinct(packs: dict[str, Pack], hashes: dict[str, str]) -> None:
    """`hashes` has the sha256 of each pack's token file."""
    seen: dict[str, tuple[str, str]] = {}
    for name, pack in packs.items():
        for digest, label in [(hashes[name], name), *_history(pack.metadata.origins, name)]:
            owner, earlier = seen.setdefault(digest, (name, label))
            if owner != name:
                raise CorpusError(
                    f"{earlier} and {label} are the same pack, which would be trained on twice. Leave one out."
                )


def _history(origins: list[Origin], within: str) -> Iterator[tuple[str, str]]:
    for origin in origins:
        if origin.tokens_sha256:
            yield origin.tokens_sha256, f"{origin.path} (merged into {within})"
        yield from _history(origin.sources, within)
