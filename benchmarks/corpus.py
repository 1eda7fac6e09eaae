"""Makes the benchmark corpus from Debian 12's documentation and kernel source. Needs apt-get and dpkg-deb.

All of it is real text and none is repeated, since repeats would flatter a tokenizer's word cache.
"""

from __future__ import annotations

import gzip
import html
import json
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

PACKAGES = "linux-doc-6.1 python3.11-doc perl-doc dict-gcide debian-handbook linux-source-6.1"
FILE_BYTES = 32_000_000
CODE_BYTES = 900_000_000
LARGEST_C_FILE = 500_000  # above it are generated register maps


def make_corpus(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    rng = Random(0)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        tree, made = Path(temporary), Path(temporary, "corpus")
        subprocess.run(["apt-get", "-qq", "download", *PACKAGES.split()], cwd=tree, check=True)
        for package in tree.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, tree], check=True)
        pages = [page for manual in _manuals(tree / "usr/share") for page in _pages(manual, rng)]
        _save(made / "prose", "text", pages)
        paragraphs = {paragraph.strip(): None for page in pages for paragraph in page.split("\n\n")}
        _save(made / "chat", "messages", islice(_chats([text for text in paragraphs if len(text) > 80], rng), 100_000))
        _save(made / "short", "text", rng.sample([text for text in paragraphs if len(text) in range(21, 900)], 50_000))
        [archive] = tree.glob("usr/src/linux-source-*.tar.xz")
        _save(made / "code", "text", _c_files(archive))
        made.rename(folder)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _manuals(share: Path) -> Iterator[str]:
    sources = sorted(path for pattern in ("*.rst.txt", "*.pod") for path in share.rglob(pattern))
    yield from (path.read_text("utf-8", errors="replace") for path in sources)
    for path in sorted(share.glob("doc/debian-handbook/**/*.html")):
        markup = path.read_text("utf-8", errors="replace")
        bare = re.sub(r"(</(?:div|p|h\d)>)|<[^>]+>", lambda tag: "\n\n" if tag[1] else "", markup)
        yield re.sub(r"\n\s*\n\s*", "\n\n", html.unescape(bare))
    with gzip.open(share / "dictd/gcide.dict.dz") as dictionary:
        yield _text(dictionary.read())


def _pages(manual: str, rng: Random) -> Iterator[str]:
    """Cut at blank lines, to log-normal lengths around the 4,000 characters of a web page."""
    position = 0
    while position < len(manual):
        blank_line = manual.find("\n\n", position + int(4000 * rng.lognormvariate(-0.5, 1)))
        page = manual[position:] if blank_line < 0 else manual[position:blank_line]
        position += len(page) + 2
        if page.strip():
            yield page.strip()


def _chats(paragraphs: list[str], rng: Random) -> Iterator[list[dict[str, str]]]:
    supply = cycle(paragraphs)
    while True:
        rounds = rng.choice((1, 1, 1, 2, 3))
        yield [{"role": ("user", "assistant")[turn % 2], "content": next(supply)} for turn in range(2 * rounds)]


def _c_files(archive: Path) -> Iterator[str]:
    taken = 0
    with tarfile.open(archive, "r|xz") as members:
        for member in members:
            wanted = member.isfile() and member.name[-2:] in (".c", ".h") and member.size < LARGEST_C_FILE
            if wanted and taken < CODE_BYTES and (file := members.extractfile(member)):
                taken += member.size
                yield _text(file.read())


def _save(folder: Path, column: str, values: Iterable[object]) -> None:
    """Files of about FILE_BYTES, each as JSON Lines and as Parquet."""
    folder.mkdir(parents=True)
    numbered, part = enumerate(values), 0
    while True:
        rows, data = [], bytearray()
        while len(data) < FILE_BYTES and (item := next(numbered, None)):
            rows.append({"id": f"{folder.name}-{item[0]}", column: item[1]})
            data += f"{json.dumps(rows[-1], ensure_ascii=False)}\n".encode()
        if not rows:
            return
        (folder / f"part-{part:03}.jsonl").write_bytes(data)
        pq.write_table(pa.Table.from_pylist(rows), folder / f"part-{part:03}.parquet", row_group_size=1000)
        part += 1
