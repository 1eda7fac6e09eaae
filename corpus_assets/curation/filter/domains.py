"""The host of a row's URL, and a list of blocked ones."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa

from corpus_assets.core.errors import CorpusError
from corpus_assets.rows.batch import RowBatch
from corpus_assets.rows.columns import as_values
from corpus_assets.sources.formats.base import folded

METADATA = ("metadata", "meta")  # where Dolma, datatrove and RedPajama keep a row's URL


def url_columns(name: str) -> set[str]:
    return {folded(name), folded(name.partition(".")[0]), *METADATA}


def host_of(address: object) -> str | None:
    """In the ASCII form of its name, whichever form it came in."""
    if not isinstance(address, str):
        return None
    try:
        host = urlsplit(address.strip() if "://" in address else f"//{address.strip().lstrip('/')}").hostname
        return host and (host if host.isascii() else host.encode("idna").decode()).strip("*.")
    except ValueError:
        return None


def domain_signals(name: str, batch: RowBatch) -> dict[str, pa.Array]:
    columns = {folded(key): as_values(column) for key, column in batch.columns.items()}
    outer, _, inner = name.partition(".")
    places = [(folded(name), ""), (folded(outer), inner), *((each, name) for each in METADATA)]
    hosts: list[str | None] = [None] * len(batch)
    for column, path in places:
        for position, value in enumerate(columns.get(column, ())):
            for key in filter(None, path.split(".")):
                value = value.get(key) if isinstance(value, dict) else None
            hosts[position] = hosts[position] or host_of(value)
    return {"domain": pa.array(hosts, pa.string())}


def read_blocked(path: Path) -> set[str]:
    """A domain or a URL on each line, or a hosts file. `#` starts a comment."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise CorpusError(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from error
    entries = (line.partition("#")[0].split()[-1:] for line in lines)
    return {host for entry in entries if entry and (host := host_of(entry[0]))}


def is_blocked(host: str, blocked: set[str]) -> bool:
    labels = host.split(".")
    return any(".".join(labels[start:]) in blocked for start in range(len(labels)))
