"""Every published version of an asset, at a path whose bytes never change: `.versions/<asset>/<sha256's start>/`.

Beside each folder lie `<start>.json`, its record, and `<start>.trained`, if a loader has trained on it.
"""

from __future__ import annotations

import errno
import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from corpus_assets.core.atomic import replacing, sync
from corpus_assets.core.digests import sha256_of
from corpus_assets.core.manifest import MANIFEST, Asset, open_asset
from corpus_assets.core.output.ownership import remove_asset

VERSIONS, ID_LENGTH = ".versions", 12
KEPT, KEPT_ID_LENGTH = ".kept", 16
# People edit such files in place, which would change a version that shared them.
COPIED_ENDINGS, COPIED_BYTES = (".json", ".jinja", ".txt"), 50_000_000
ALWAYS_HASHED_BYTES = 64_000_000  # a version this small is read in less time than torch takes to import
_NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS)

Need = tuple[str, str]  # an asset's name and sha256


class Record(msgspec.Struct):
    published_ns: int = 0
    needs: list[Need] = []  # the frozen assets, which are tokenizers, that give its bytes their meaning
    modified_ns: dict[str, int] = {}  # of each file, when its hash was last known to be right


class Versions:
    def __init__(self, output: Path) -> None:
        self.root = output / VERSIONS

    def folder(self, name: str, sha256: str) -> Path:
        return self.root / name / sha256[:ID_LENGTH]

    def get(self, name: str, sha256: str) -> Asset | None:
        return open_asset(name, self.folder(name, sha256))

    def of(self, name: str) -> list[Asset]:
        """The most recently published first."""
        found = [asset for folder in (self.root / name).glob("[!.]*/") if (asset := open_asset(name, folder))]
        return sorted(found, key=lambda asset: -self.record(asset).published_ns)

    def record(self, asset: Asset) -> Record:
        return _read_record(self._record_path(asset))

    def _record_path(self, asset: Asset) -> Path:
        return self.folder(asset.name, asset.manifest.sha256).with_suffix(".json")

    def _write_record(self, asset: Asset, record: Record) -> None:
        with replacing(self._record_path(asset)) as file:
            file.write(msgspec.json.encode(record))

    def add(self, asset: Asset, scratch: Path) -> None:
        """Of an asset whose files are known to be whole. A version that is there has its files replaced by these."""
        target = self.folder(asset.name, asset.manifest.sha256)
        known = self.get(asset.name, asset.manifest.sha256)
        same_manifest = known and known.manifest.files == asset.manifest.files
        names = [*asset.manifest.files, *([] if same_manifest else [MANIFEST])]
        for name in names:
            _share(asset.folder / name, scratch / name)
        modified = {name: (scratch / name).stat().st_mtime_ns for name in asset.manifest.files}
        self._write_record(
            asset,
            Record(time.time_ns(), list(dict.fromkeys([*self.needs_of(asset), *self.record(asset).needs])), modified),
        )
        if not target.exists():
            scratch.rename(target)
            return
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(scratch / name, target / name)

    def needs_of(self, asset: Asset) -> list[Need]:
        """The frozen assets that it was built with, directly or through its inputs."""
        output, needs = self.root.parent, []
        for name, sha256 in asset.manifest.inputs.items():
            published = open_asset(name, output / name)
            source = published if published and published.manifest.sha256 == sha256 else self.get(name, sha256)
            if (output / KEPT / name / sha256[:KEPT_ID_LENGTH]).is_dir() or (
                source and source.manifest.kind == "tokenizer"
            ):
                needs.append((name, sha256))
            elif source:
                needs += self.needs_of(source)
        return needs or self.record(asset).needs

    def remove(self, asset: Asset) -> None:
        remove_asset(asset.folder)
        for ending in (".json", ".trained"):
            asset.folder.with_suffix(ending).unlink(missing_ok=True)

    def mark_trained(self, name: str, sha256: str) -> None:
        """It does nothing in a read-only output."""
        with suppress(OSError):
            (self.root / name).mkdir(parents=True, exist_ok=True)
            self.folder(name, sha256).with_suffix(".trained").touch()

    def trained(self, name: str) -> set[str]:
        """The starts of their hashes."""
        return {path.stem for path in (self.root / name).glob("*.trained")}

    def surplus(self, name: str, current: str | None, going: Collection[Path] = ()) -> list[Asset]:
        """Those that are not current, not the one before, not trained on, and needed by none that is not `going`."""
        earlier, trained = [asset for asset in self.of(name) if asset.manifest.sha256 != current], self.trained(name)
        if not (unused := [asset for asset in earlier[1:] if asset.folder.name not in trained]):
            return []
        records = (_read_record(path) for path in self.root.glob("*/*.json") if path.with_suffix("") not in going)
        needed = {need for record in records for need in record.needs}
        return [asset for asset in unused if (name, asset.manifest.sha256) not in needed]

    def distrust(self, asset: Asset) -> None:
        """A failing disk changes bytes and no timestamp, so make the next loader read them."""
        if self._record_path(asset).exists():
            self._write_record(asset, msgspec.structs.replace(self.record(asset), modified_ns={}))

    def first_damaged_file(self, version: Asset) -> str | None:
        """Quick enough for a loader: of a large version, it reads only the files that were touched or copied."""
        record, files = self.record(version), version.manifest.files
        small = sum(file.bytes for file in files.values()) < ALWAYS_HASHED_BYTES
        modified = {}
        for name, file in files.items():
            path = version.folder / name
            if not path.is_file() or path.stat().st_size != file.bytes:
                return name
            modified[name] = path.stat().st_mtime_ns
            if (small or modified[name] != record.modified_ns.get(name)) and sha256_of(path) != file.sha256:
                return name
        if not small and modified != record.modified_ns:
            with suppress(OSError):
                self._write_record(version, msgspec.structs.replace(record, modified_ns=modified))
        return None


def _read_record(path: Path) -> Record:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Record)
    except (FileNotFoundError, ValueError):
        return Record()


def _share(source: Path, target: Path) -> None:
    """A hard link where that is safe and possible, else a copy."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix not in COPIED_ENDINGS or source.stat().st_size > COPIED_BYTES:
        try:
            os.link(source, target)
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
        else:
            return
    shutil.copy2(source, target)
    sync(target)
