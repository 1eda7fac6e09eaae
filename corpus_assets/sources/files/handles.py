"""One version of one input file, on disk or in object storage: its identity, its hash and its bytes."""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, BinaryIO

from corpus_assets.core.digests import stamp
from corpus_assets.core.errors import CorpusError, InputChanged
from corpus_assets.core.settings import Recipe
from corpus_assets.core.stage import Job
from corpus_assets.sources.files.listing import ListedFile
from corpus_assets.sources.files.remote import REQUEST_BYTES, Version, is_pinned, is_url, open_object, version_of

REQUEST_COST = 2_000_000  # waiting for a server, in the bytes of text that could be read meanwhile
OPENING_COST = 5_000  # of a local file
PARALLEL_REQUESTS = 16


@dataclass(frozen=True)
class Handle:
    """One version of one file. It can be sent to workers."""

    name: str
    path: str  # or URL
    bytes: int
    stamp: str

    @property
    def remote(self) -> bool:
        return is_url(self.path)

    @property
    def opening_cost(self) -> int:
        return REQUEST_COST if self.remote else OPENING_COST

    def open(self) -> BinaryIO:
        """Call `require_unchanged` before trusting what was read."""
        if self.remote:
            return open_object(self.path, self.bytes)
        self.require_unchanged()
        return open(self.path, "rb")

    def require_unchanged(self) -> None:
        try:
            if self.remote:
                unchanged = is_pinned(self.path) or version_of(self.path) == Version(self.bytes, self.stamp)
            else:
                unchanged = stamp(self.path) == self.stamp
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise InputChanged(f"{self.name} was changed or removed while it was being read. Build again.")


def open_handle(recipe: Recipe, file: ListedFile) -> Handle:
    if file.version and file.version.transcoded:
        raise CorpusError(
            f"{file.name} is stored with `Content-Encoding: gzip`, so its server unpacks it and sends no parts. "
            "Upload it again without that header, and with a name that ends in .gz if it is compressed."
        )
    if file.version:
        return Handle(file.name, file.version.pinned or file.name, file.version.bytes, file.version.tag)
    path = _path(recipe, file.name)
    return Handle(file.name, path, os.path.getsize(path), stamp(path))


def identities(job: Job[Any], files: list[ListedFile]) -> dict[str, str]:
    """Name to a value that changes with the content: a local file's sha256, or a hash of an object's version."""
    local = [file.name for file in files if not file.version]
    for file in files:
        # Assets that read the file later list nothing themselves, and need to know the commit.
        if file.version and file.version.pinned:
            job.digests.remember(f"{file.name} {file.version.tag} is at", file.version.pinned)
    try:
        hashes = dict(zip(local, job.digests.of_all([_path(job.recipe, name) for name in local]), strict=True))
    except FileNotFoundError as error:
        raise CorpusError(
            f"{error.filename} is a broken link, or has just been removed. Restore or remove it."
        ) from None
    return {file.name: _version_hash(file.version) if file.version else hashes[file.name] for file in files}


def hashed_handles(job: Job[Any], files: list[ListedFile]) -> list[tuple[Handle, str]]:
    """Each file as `job.external_inputs` saw it, with its sha256. An object is downloaded for that once a version."""
    local = handles_for(job, {file.name: job.external_inputs[file.name] for file in files if not file.version})
    remote = [open_handle(job.recipe, file) for file in files if file.version]
    for handle in remote:
        if _version_hash(Version(handle.bytes, handle.stamp)) != job.external_inputs[handle.name]:
            raise InputChanged(f"{handle.name} changed during the build. Build again.")
    hashed = {name: (handle, job.external_inputs[name]) for name, handle in local.items()}
    hashed |= {handle.name: (handle, sha256) for handle, sha256 in zip(remote, _hash_objects(job, remote), strict=True)}
    return [hashed[file.name] for file in files]


def handles_for(job: Job[Any], hashes: dict[str, str]) -> dict[str, Handle]:
    """Handles of the named files, which must still have these hashes."""
    try:
        local = [open_handle(job.recipe, ListedFile(name, "")) for name in hashes if not is_url(name)]
        current = job.digests.of_all([handle.path for handle in local])
    except FileNotFoundError as error:
        raise InputChanged(f"{error.filename} has been removed since it was scanned. Build again.") from error
    urls = [name for name in hashes if is_url(name)]
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:
        remote = list(threads.map(lambda url: _object_handle(job, url, hashes[url]), urls))
    for handle, digest in zip(local + remote, current + _hash_objects(job, remote), strict=True):
        if digest != hashes[handle.name]:
            raise InputChanged(f"{handle.name} has changed since it was scanned. Build again.")
    return {handle.name: handle for handle in local + remote}


def _path(recipe: Recipe, name: str) -> str:
    """`recipe.resolve`, at a tenth of the cost."""
    return os.path.join(os.path.dirname(recipe.path), os.path.expanduser(name))


def _version_hash(version: Version) -> str:
    return hashlib.sha256(f"{version.bytes}:{version.tag}".encode()).hexdigest()


def _object_handle(job: Job[Any], url: str, sha256: str) -> Handle:
    """The version last seen with this hash, which saves a request; reading finds out if it is gone."""
    if known := job.digests.recall(f"{url} with {sha256}"):
        size, _, tag = known.partition(":")
        return Handle(url, job.digests.recall(f"{url} {tag} is at") or url, int(size), tag)
    if version := version_of(url):
        return Handle(url, url, version.bytes, version.tag)
    raise InputChanged(f"{url} has been removed since it was scanned. Build again.")


def _hash_objects(job: Job[Any], handles: list[Handle]) -> list[str]:
    keys = {handle: f"{handle.name} at {handle.bytes}:{handle.stamp}" for handle in handles}
    if unknown := [handle for handle, key in keys.items() if not job.digests.recall(key)]:
        costs = [handle.bytes + REQUEST_COST for handle in unknown]
        for number, sha256 in job.workers.each(_download_hash, unknown, label="hashing", costs=costs):
            # It is remembered at once, so that a later failure does not lose it.
            job.digests.remember(keys[unknown[number]], sha256)
    hashes = [job.digests.recall(keys[handle]) or "" for handle in handles]
    for handle, sha256 in zip(handles, hashes, strict=True):
        job.digests.remember(f"{handle.name} with {sha256}", f"{handle.bytes}:{handle.stamp}")
    return hashes


def _download_hash(handle: Handle) -> str:
    digest = hashlib.sha256()
    with handle.open() as stream:
        while data := stream.read(REQUEST_BYTES):
            digest.update(data)
    handle.require_unchanged()
    return digest.hexdigest()
