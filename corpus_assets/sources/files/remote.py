"""Objects in S3, Google Cloud Storage and the Hugging Face Hub, through fsspec."""

from __future__ import annotations

import fnmatch
import glob
import io
import os
import re
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote

from corpus_assets.core.errors import CorpusError, InputChanged
from corpus_assets.core.hub import hub_timeouts

T = TypeVar("T")
REQUEST_BYTES = 4 << 20
RETRY_SECONDS = (1, 4)  # on top of each library's own retries, which leave some requests out
LONGEST_WAIT_SECONDS = 900  # in all, for one request that is rate-limited; the Hub counts in windows of five minutes
_HUB_FILE = re.compile(r"hf://((?:datasets/|spaces/)?[^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(/.*)?")


@dataclass(frozen=True)
class _Service:
    extra: str
    version_field: str
    fresh: dict[str, bool]  # makes `info` ask the server, and keep the version in its answer
    credentials: str
    strict: dict[str, str] = field(default_factory=dict)  # makes `find` fail where it would leave a folder out


_SERVICES = {
    "s3": _Service("s3", "ETag", {"refresh": True}, "AWS_ACCESS_KEY_ID, AWS_PROFILE or AWS_ENDPOINT_URL"),
    "gs": _Service("gcs", "generation", {}, "GOOGLE_APPLICATION_CREDENTIALS", {"on_error": "raise"}),
    "hf": _Service("", "blob_id", {"refresh": True, "expand_info": True}, "HF_TOKEN"),
}


@dataclass(frozen=True)
class Version:
    bytes: int
    tag: str  # changes whenever the object does
    pinned: str | None = None  # a URL at which it never changes, as a file has in a commit on the Hub
    transcoded: bool = False  # the server unpacks it on the way, and ignores ranges


def is_url(name: str) -> bool:
    return name.partition("://")[0] in _SERVICES and "://" in name


def list_objects(pattern: str) -> tuple[str, dict[str, Version]]:
    """The folder that the pattern starts in, and every object that it matches or that is below a match."""
    scheme, _, path = pattern.rstrip("/").partition("://")
    root = "/".join(takewhile(lambda part: not glob.has_magic(part), path.split("/")))
    try:
        spelled, listed = _at_one_commit(f"{scheme}://{root}")
        start = listed + root.removeprefix(spelled)
        found = _request(pattern, lambda system: _matches(system, _SERVICES[scheme], start, path[len(root) + 1 :]))
    except FileNotFoundError:
        found = {}
    objects = {}
    for name, entry in found.items():
        if entry["type"] == "file" and not name.endswith("/"):  # Consoles make empty objects to stand for folders.
            url = f"{scheme}://{spelled}{name.removeprefix(listed)}"
            objects[url] = replace(_version(url, entry), pinned=f"{scheme}://{name}" if listed != spelled else None)
    return f"{scheme}://{root.rpartition('/')[0] if f'{scheme}://{root}' in objects else root}", objects


def _on_hub(url: str) -> re.Match[str] | None:
    return None if url.startswith("hf://buckets/") else _HUB_FILE.fullmatch(url)


def is_pinned(url: str) -> bool:
    return bool((hub := _on_hub(url)) and re.fullmatch("[0-9a-f]{40}", hub[2] or ""))


def _at_one_commit(url: str) -> tuple[str, str]:
    """The start of a path on the Hub as it is spelled, and with the commit that its revision stands for now."""
    if not (hub := _on_hub(url)) or is_pinned(url):
        return "", ""
    from huggingface_hub import HfApi

    def commit_of(system: Any) -> str | None:
        found = system.resolve_path(url)
        api = HfApi(system.endpoint, system.token)
        return api.repo_info(found.repo_id, repo_type=found.repo_type, revision=found.revision).sha

    commit = _request(url, commit_of)
    return (url.removeprefix("hf://").removesuffix(hub[3] or ""), f"{hub[1]}@{commit}") if commit else ("", "")


def _matches(system: Any, service: _Service, folder: str, rest: str) -> dict[str, Any]:
    """fsspec's own `glob` leaves out a folder that it fails to list, so this one lists each level itself."""
    from fsspec.utils import glob_translate

    part, _, deeper = rest.partition("/")
    if not rest or "**" in part:
        system.invalidate_cache()
        found = dict(system.find(folder, detail=True, **service.strict))
        if folder in found and not found[folder]:  # `find` gives no details of a single object.
            found[folder] = system.info(folder, **service.fresh)
        wanted = re.compile(glob_translate(rest or "**"))
        return {name: entry for name, entry in found.items() if not rest or wanted.match(name[len(folder) + 1 :])}
    found = {}
    for entry in system.ls(folder, detail=True):
        name = entry["name"].rstrip("/")
        if name == folder or not fnmatch.fnmatchcase(name.rpartition("/")[2], part):
            continue
        if entry["type"] == "directory":
            found |= _matches(system, service, name, deeper)
        elif not deeper:
            found[entry["name"]] = entry
    return found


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
    key = _SERVICES[url.partition("://")[0]].version_field
    if not entry.get(key):
        raise CorpusError(f"The server gives no {key} for {url}, so changes cannot be seen. Copy it to a disk.")
    return Version(int(entry["size"]), str(entry[key]).strip('"'), transcoded=entry.get("contentEncoding") == "gzip")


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
        try:
            data = _request(self._url, lambda system: _fetch(system, self._url, start, stop))
        except FileNotFoundError:
            data = b""
        if len(data) != stop - start:
            raise InputChanged(f"{self._url} was changed or removed while it was being read. Build again.")
        buffer[: len(data)] = data
        self._position = stop
        return len(data)


def _fetch(system: Any, url: str, start: int, stop: int) -> bytes:
    if not (hub := _on_hub(url)):
        return system.cat_file(url.partition("://")[2], start=start, end=stop)
    # The Hub's own file system would ask its API about the file first, and read ahead by more than we asked for.
    from huggingface_hub import get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

    repository, revision, path = hub.groups()
    *section, owner, name = repository.split("/")
    address = hf_hub_url(
        f"{owner}/{name}",
        path[1:],
        repo_type=section[0].removesuffix("s") if section else None,
        revision=revision and unquote(revision),
        endpoint=system.endpoint,
    )
    headers = build_hf_headers(token=system.token) | {"Range": f"bytes={start}-{stop - 1}"}
    response = get_session().get(address, headers=headers, follow_redirects=True, timeout=60)
    if response.status_code in (404, 416):
        raise FileNotFoundError(url)
    hf_raise_for_status(response)
    return response.content


def _rate_limit_wait(error: BaseException) -> int | None:
    """The seconds that a 429 asks for, in `Retry-After` or in the Hub's `RateLimit`."""
    response: Any = getattr(error, "response", None)
    if getattr(response, "status_code", None) != 429:
        return None
    asked = re.search(
        r"^(\d+)|\bt=(\d+)", f"{response.headers.get('Retry-After', '')} {response.headers.get('RateLimit')}"
    )
    return max(1, int(asked[1] or asked[2])) if asked else 60


def _request(url: str, call: Callable[[Any], T]) -> T:
    import fsspec

    scheme = url.partition("://")[0]
    service, pauses = _SERVICES[scheme], iter(RETRY_SECONDS)
    patience = LONGEST_WAIT_SECONDS
    while True:
        try:
            with hub_timeouts() if scheme == "hf" else nullcontext():
                return call(fsspec.filesystem(scheme, use_listings_cache=False))
        except FileNotFoundError:
            raise
        except ImportError:
            raise CorpusError(f"To read {url}, install corpus-assets with its `{service.extra}` extra.") from None
        except Exception as error:  # The three libraries share no error types.
            if (pause := _rate_limit_wait(error)) and pause <= patience:
                patience -= pause
            elif isinstance(error, PermissionError) or (pause := next(pauses, None)) is None:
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
