"""Which tokenizer gives a token asset's ids their meaning, and whether it is still the published one."""

from __future__ import annotations

from pathlib import Path

from corpus_assets.core.manifest import Asset, open_asset
from corpus_assets.core.output.versions import ID_LENGTH, KEPT, KEPT_ID_LENGTH, Versions
from corpus_assets.tokenizer.format import TOKENIZER_JSON


def tokenizer_for(output: Path, asset: Asset) -> Asset | None:
    """At a path that never changes, if it has one. None for tokens that were made elsewhere."""
    versions = Versions(output)
    for name, sha256 in [*versions.needs_of(asset), *versions.record(asset).needs]:
        for folder in (versions.folder(name, sha256), output / KEPT / name / sha256[:KEPT_ID_LENGTH], output / name):
            if (found := open_asset(name, folder)) and found.manifest.sha256 == sha256:
                return found
    return None


def replaced_tokenizer(output: Path, asset: Asset) -> str | None:
    """What is wrong, if the published tokenizer has another vocabulary than the asset's."""
    own = tokenizer_for(output, asset)
    for name, sha256 in Versions(output).needs_of(asset)[:1]:
        published = open_asset(name, output / name)
        if not published or published.manifest.sha256 == sha256:
            return None
        if not own or own.manifest.files[TOKENIZER_JSON] != published.manifest.files.get(TOKENIZER_JSON):
            place = f", in {own.folder}" if own else ", which has been removed"
            return (
                f"{name} has another vocabulary than {asset.name} was built with, and would decode it as garbage. "
                f"Its version that fits is {sha256[:ID_LENGTH]}{place}."
            )
    return None
