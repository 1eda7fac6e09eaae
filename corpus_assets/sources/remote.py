"""Objects in S3, Google Cloud Storage and the Hugging Face Hub, through fsspec."""

from __future__ import annotations

import glob
import io
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, BinaryIO, TypeVar

from corpus_assets.core.errors import CorpusError, InputChanged

T = TypeVar("T")
REQUEST_BYTES = 4 << 20
RETRY_SECONDS = (1, 4)  # on top of each library's own retries, which leave some requests out


@dataclass(frozen=True)
class _Service:
    extra: str
    version_field: str
    fresh: dict[str, bool]  # makes `info` ask the server, and keep the version in its answer
    credentials: str


_SERVICES = {
    "s3": _Service("s3", "ETag", {"refresh": True}, "AWS_ACCESS_KEY_ID, AWS_PROFILE or AWS_ENDPOINT_URL"),
    "gs": _Service("gcs", "generation", {}, "GOOGLE_APPLICATION_CREDENTIALS"),
    "hf": _Service("", "blob_id", {"refresh": True, "expand_info": True}, "HF_TOKEN"),
}


@dataclass(frozen=True)
class Version:
    bytes: int
    tag: str  # changes whenever the object does


def is_url(name: str) -> bool:
    return name.partition("://")[0] in _SERVICES and "://" in name


def list_objects(pattern: str) -> tuple[str, dict[str, Version]]:
    """The folder that the pattern starts in, and every object that it matches or that is below a match."""
    scheme, _, path = pattern.rstrip("/").partition("://")
    root = "/".join(takewhile(lambda part: not glob.has_magic(part), path.split("/")))

    def matches(system: Any) -> dict[str, Any]:
        system.invalidate_cache()
        found = system.find(path, detail=True) if root == path else system.glob(path, detail=True)
        for name, entry in list(found.items()):
            if entry["type"] == "directory" and root != path and "**" not in path:
                found |= system.find(name, detail=True)
        if path in found and not found[path]:  # `find` gives no details of a single object
            found[path] = system.info(path, **_SERVICES[scheme].fresh)
        return dict(found)

    try:
        found = _request(pattern, matches)
    except FileNotFoundError:
        found = {}
    objects = {
        f"{scheme}://{name}": _version(f"{scheme}://{name}", entry)
        for name, entry in found.items()
        if entry["type"] == "file" and not name.endswith("/")  # consoles make empty objects to stand for folders
    }
    return f"{scheme}://{root.rpartition('/')[0] if f'{scheme}://{root}' in objects else root}", objects


def version_of(url: str) -> Version | None:
    """None if there is no such object."""
    scheme, _, path = url.partition("://")
    try:
        entry = _request(url, lambda system: system.info(path, **_SERVICES[scheme].fresh))
    except FileNotFoundError:
        return None
    return _version(url, entry) if entry["type"] == "file" else None


def open_object(url: str, size: int) -> BinaryIO:
    return io.BufferedReader(_Ranges(url, size), min(REQUEST_BYTES, size + 1))


def _version(url: str, entry: dict[str, Any]) -> Version:
    field = _SERVICES[url.partition("://")[0]].version_field
    if not entry.get(field):
        raise CorpusError(f"The server gives no {field} for {url}, so changes cannot be seen. Copy it to a disk.")
    return Version(int(entry["size"]), str(entry[field]).strip('"'))


class _Ranges(io.RawIOBase):
    """One request for each read, so that a failure repeats only that range."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size)
        if start >= stop:
            return 0
        path = self._url.partition("://")[2]
        try:
            data = _request(self._url, lambda system: system.cat_file(path, start=start, end=stop))
        except FileNotFoundError:
            data = b""
        if len(data) != stop - start:
            raise InputChanged(f"{self._url} was changed or removed while it was being read. Build again.")
        buffer[: len(data)] = data
        self._position = stop
        return len(data)


def _request(url: str, call: Callable[[Any], T]) -> T:
    import fsspec

    scheme = url.partition("://")[0]
    service, pauses = _SERVICES[scheme], iter(RETRY_SECONDS)
    while True:
        try:
            return call(fsspec.filesystem(scheme, use_listings_cache=False))
        except FileNotFoundError:
            raise
        except ImportError:
            raise CorpusError(f"To read {url}, install corpus-assets with its `{service.extra}` extra.") from None
        except Exception as error:  # the three libraries share no error types
            if isinstance(error, PermissionError) or (pause := next(pauses, None)) is None:
                raise CorpusError(
                    f"{url} could not be read ({_without_secrets(f'{type(error).__name__}: {error}')}). Check the "
                    f"address, the network and the credentials ({service.credentials}); finished work is kept."
                ) from None
        time.sleep(pause)


def _without_secrets(message: str) -> str:
    """Servers quote the key that they refuse, and clients the signed address that they asked for."""
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search("KEY|SECRET|TOKEN|PASSWORD", name):
            message = message.replace(value, "***")
    return " ".join(re.sub(r"(?<=://)[^/\s@]+@|\?\S*=\S*", "", message).split())[:500]
