"""Which version of an asset a loader reads, where that lies, and which other versions there are."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path

from corpus_assets.core.digests import sha256_of, stamp
from corpus_assets.core.manifest import Asset, listing_sha256, open_asset, read_manifest
from corpus_assets.core.output.versions import ID_LENGTH, VERSIONS, Versions
from corpus_assets.loaders.errors import LoaderError
from corpus_assets.tokenizer.lineage import replaced_tokenizer, tokenizer_for


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # `Path.expanduser` raises on the typo `~data`


class Origin:
    """One folder as it was when it was opened. `outside_files` lists the files that no asset's manifest covers."""

    def __init__(self, folder: Path, outside_files: Callable[[Path], list[Path]]) -> None:
        self.folder, self._outside_files = folder, outside_files
        real = folder.resolve()
        self.is_version = real.parent.parent.name == VERSIONS
        self._output, self._name = (real.parents[2], real.parent.name) if self.is_version else (real.parent, real.name)
        self._versions = Versions(self._output)
        manifest = read_manifest(folder)
        self._asset_sha256 = manifest.sha256 if manifest else None
        self._stamps = self._stamps_now()

    def _stamps_now(self) -> list[str]:
        return [stamp(path) for path in self._outside_files(self.folder) if path.exists()]

    @cached_property
    def sha256(self) -> str:
        """Files that were made elsewhere are hashed when this is first asked for."""
        if self._asset_sha256:
            return self._asset_sha256
        paths = [path for path in self._outside_files(self.reachable_folder()) if path.exists()]
        return listing_sha256({os.path.relpath(path, self.folder): sha256_of(path) for path in paths})

    def reachable_folder(self) -> Path:
        manifest = read_manifest(self.folder)
        if (manifest.sha256 if manifest else None) == self._asset_sha256 and self._stamps_now() == self._stamps:
            return self.folder
        if self._asset_sha256 and not self._stamps and (kept := self._versions.get(self._name, self._asset_sha256)):
            return kept.folder
        raise LoaderError(
            f"{self.folder} was rebuilt or removed after this loader was made, and the version that it opened is not "
            "kept. Make a new loader to read the new one."
        )

    def _asset(self) -> Asset | None:
        return open_asset(self._name, self.reachable_folder())

    @property
    def tokenizer_path(self) -> Path | None:
        tokenizer = (asset := self._asset()) and tokenizer_for(self._output, asset)
        return tokenizer.folder if tokenizer else None

    def require_published_tokenizer(self) -> None:
        if (asset := self._asset()) and (problem := replaced_tokenizer(self._output, asset)):
            raise LoaderError(
                f"{problem} Build again; or give version={self.sha256[:ID_LENGTH]!r}, and load the dataset's "
                "`tokenizer_path`."
            )

    def alternatives(self) -> list[Origin]:
        """Itself, and every other version that is kept. An import keeps none, as it holds no tokens."""
        kept = [] if self._stamps or not self._asset_sha256 else self._versions.of(self._name)
        others = [Origin(asset.folder, self._outside_files) for asset in kept]
        return others if self.sha256 in (other.sha256 for other in others) else [self, *others]

    def require_whole(self) -> None:
        if (asset := self._asset()) and (name := self._versions.first_damaged_file(asset)):
            raise LoaderError(
                f"Version {self.sha256[:ID_LENGTH]} of {self._name} is damaged: {asset.folder / name} is not as it was "
                "built. Restore it from a backup or, if it is the current version, build again."
            )

    def mark_trained(self) -> None:
        # A copy of an asset's folder lies in no output, and nothing is written beside it.
        if self._asset_sha256 and (self._output / ".lock").exists():
            self._versions.mark_trained(self._name, self._asset_sha256)

    def rivals(self) -> set[str]:
        """The other versions on which a run that resumes may have begun."""
        if not self._asset_sha256:
            return set()
        found = self._versions.trained(self._name)
        # No loader can have left a mark in a read-only output.
        if not os.access(self._versions.root / self._name, os.W_OK):
            found |= {asset.folder.name for asset in self._versions.of(self._name)}
        return found - {self.sha256[:ID_LENGTH]}

    def listing(self) -> str:
        kept, trained = (
            [asset.folder.name for asset in self._versions.of(self._name)],
            self._versions.trained(self._name),
        )
        published = read_manifest(self._output / self._name)
        current = published.sha256[:ID_LENGTH] if published else self.sha256[:ID_LENGTH]
        entries = []
        for version in dict.fromkeys([current, *kept, *sorted(trained)]):
            facts = {
                "current": version == current,
                "trained on": version in trained,
                "gone": version not in (current, *kept),
            }
            notes = ", ".join(fact for fact, holds in facts.items() if holds)
            entries.append(f"{version} ({notes})" if notes else version)
        return f"{self._name} has the versions {', '.join(entries)}."


def combined_sha256(origins: Sequence[Origin]) -> str:
    if len(origins) == 1:
        return origins[0].sha256
    return listing_sha256({f"{number:06}": origin.sha256 for number, origin in enumerate(origins)})


def with_version(origins: Sequence[Origin], version: str) -> list[Origin]:
    """The same assets in the version whose sha256 starts so."""
    if not isinstance(version, str) or not re.fullmatch("[0-9a-f]{1,64}", version.lower()):
        raise LoaderError(f"`version` is a dataset's `sha256` or the start of it, not {version!r}.")
    choices = product(*(origin.alternatives() for origin in origins))
    found = [list(choice) for choice in choices if combined_sha256(choice).startswith(version.lower())]
    if len(found) != 1:
        problem = "is the start of several versions" if found else "is no version that is kept"
        raise LoaderError(f"{version} {problem}. {' '.join(origin.listing() for origin in origins)}")
    for origin in found[0]:
        origin.require_whole()
    return found[0]
