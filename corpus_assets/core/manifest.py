"""asset.json: the record of a published asset."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from corpus_assets.core.errors import CorpusError

FORMAT_VERSION = 1
MANIFEST = "asset.json"


class FileRecord(msgspec.Struct):
    bytes: int
    sha256: str


class CheckResult(msgspec.Struct):
    passed: bool
    blocking: bool
    message: str


class Fingerprint(msgspec.Struct):
    """What, beside its input assets, an asset was built from."""

    version: int
    settings: dict[str, Any]
    seed: int
    external_inputs: dict[str, str] = msgspec.field(name="outside")


class Manifest(msgspec.Struct):
    format_version: int
    kind: str
    sha256: str
    inputs: dict[str, str]
    files: dict[str, FileRecord]
    stats: dict[str, Any]
    checks: dict[str, CheckResult]
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Asset:
    """A folder of built files, published or about to be."""

    name: str
    folder: Path
    manifest: Manifest


def listing_sha256(hashes: dict[str, str]) -> str:
    """The hash of what `sha256sum` prints for these files, sorted by path."""
    listing = "".join(f"{hashes[path]}  {path}\n" for path in sorted(hashes))
    return hashlib.sha256(listing.encode()).hexdigest()


def json_bytes(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def write_json(path: Path, value: object) -> None:
    path.write_bytes(json_bytes(value))


def read_json(path: Path) -> Any:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorpusError(f"{path} is not valid JSON: {error}. Mend or restore the file.") from error


def read_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, or None where it has no readable one."""
    try:
        raw = (folder / MANIFEST).read_bytes()
        version = msgspec.json.decode(raw, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise CorpusError(f"{folder} has format version {version}, from a newer corpus-assets. Upgrade to use it.")
        return msgspec.json.decode(raw, type=Manifest)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
        return None


class _Versioned(msgspec.Struct):
    format_version: int


def open_asset(name: str, folder: Path) -> Asset | None:
    manifest = read_manifest(folder)
    return Asset(name, folder, manifest) if manifest else None
