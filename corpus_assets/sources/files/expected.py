"""A source's `manifest`: the names and hashes that its files must have."""

from __future__ import annotations

import os
import re

from corpus_assets.core.errors import CorpusError
from corpus_assets.core.manifest import read_json
from corpus_assets.core.markdown import format_list
from corpus_assets.core.settings import Recipe


def require_expected(recipe: Recipe, manifest: str, hashes: dict[str, str], not_data: list[str]) -> None:
    """Files that are there but are not data, such as a README, may be listed or not."""
    expected = {os.path.normpath(name): sha256.lower() for name, sha256 in _entries(recipe, manifest)}
    folder = recipe.resolve(manifest).parent

    def listed_as(name: str) -> str | None:
        """Relative to the manifest, to the recipe, or any ending of the file's path."""
        parts = os.path.normpath(name).split("/")
        spellings = [os.path.relpath(recipe.resolve(name), folder), *("/".join(parts[n:]) for n in range(len(parts)))]
        return next((spelling for spelling in spellings if spelling in expected), None)

    unseen, problems = set(expected).difference(map(listed_as, not_data)), []
    for name, sha256 in hashes.items():
        listed = listed_as(name)
        unseen.discard(listed or "")
        if listed is None:
            problems.append(f"{name} is not listed")
        elif expected[listed] != sha256:
            problems.append(f"{name} has sha256 {sha256}, not {expected[listed]}")
    problems += [f"{name} is missing, or is not among `files`" for name in sorted(unseen)]
    if problems:
        raise CorpusError(
            f"The files do not match {manifest}: {format_list(problems)}. Fetch them again, or update it."
        )


def _entries(recipe: Recipe, manifest: str) -> list[tuple[str, str]]:
    path = recipe.resolve(manifest)
    shapes = 'Give the output of `sha256sum`, or a .json file of {"name": "sha256"}.'
    if path.suffix.lower() == ".json":
        listing = read_json(path)
        try:
            listing = listing.get("files", listing) if isinstance(listing, dict) else listing
            pairs = listing.items() if isinstance(listing, dict) else ((e.get("name") or e["path"], e) for e in listing)
            return [(str(name), str(entry if isinstance(entry, str) else entry["sha256"])) for name, entry in pairs]
        except (KeyError, TypeError, AttributeError):
            raise CorpusError(f"{manifest} does not list names and sha256. {shapes}") from None
    entries = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if match := re.fullmatch(r"([0-9a-fA-F]{64})\s+\*?(.+)", line.strip()):
            entries.append((match[2], match[1]))
        elif line.strip() and not line.startswith("#"):
            raise CorpusError(f"{manifest} line {number} is not a sha256 and a name. {shapes}")
    return entries
