"""Inputs of shapes that the product was not tuned to. Each writes documents and conversations made from the corpus."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

Row = dict[str, Any]
Shape = Callable[[Path, Path, Path], None]  # the corpus, and the folders for documents and for conversations


def corpus_rows(corpus: Path, *parts: str) -> Iterator[Row]:
    for path in (path for part in parts for path in sorted(corpus.glob(f"{part}/*.jsonl"))):
        with open(path, "rb") as lines:
            yield from map(msgspec.json.decode, lines)


def write_rows(folder: Path, rows: Iterable[Row], rows_a_file: int) -> None:
    encode, rows = msgspec.json.Encoder().encode, iter(rows)
    for number, first in enumerate(rows):
        with open(folder / f"part-{number:05}.jsonl", "wb") as file:
            file.write(encode(first) + b"\n")
            file.writelines(encode(row) + b"\n" for row in islice(rows, rows_a_file - 1))


def _exchange(text: str) -> Row:
    cut = len(text) // 3
    return {"messages": [{"role": "user", "content": text[:cut]}, {"role": "assistant", "content": text[cut:]}]}


def _rotated(text: str, copy: int) -> str:
    """Other words of the same lengths, so that no copy is a near-duplicate of another."""
    letters = b"bcdfghklmnprstvw"
    return text.encode().translate(bytes.maketrans(letters, letters[copy:] + letters[:copy])).decode()


def _copies(copies: int, rows_a_file: int, corpus: Path, documents: Path, chats: Path) -> None:
    def changed(row: Row, copy: int) -> Row:
        return {"messages": [turn | {"content": _rotated(turn["content"], copy)} for turn in row["messages"]]}

    texts = (_rotated(row["text"], copy) for copy in range(copies) for row in corpus_rows(corpus, "prose", "code"))
    write_rows(documents, ({"text": text} for text in texts), rows_a_file)
    write_rows(
        chats, (changed(row, copy) for copy in range(copies) for row in corpus_rows(corpus, "chat")), rows_a_file
    )


def _first_rows(count: int, rows_a_file: int, corpus: Path, documents: Path, chats: Path) -> None:
    write_rows(documents, islice(corpus_rows(corpus, "prose"), count), rows_a_file)
    write_rows(chats, islice(corpus_rows(corpus, "chat"), count), rows_a_file)


def _short_texts(count: int, corpus: Path) -> Iterator[str]:
    words = np.array(
        [word for row in islice(corpus_rows(corpus, "prose"), 2000) for word in row["text"].split()], object
    )
    rng = np.random.default_rng(0)
    for _ in range(count // 10_000):
        yield from map(" ".join, rng.choice(words, (10_000, 9)).tolist())


def write_short_rows(count: int, corpus: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    write_rows(folder, ({"text": text} for text in _short_texts(count, corpus)), count // 4)


def _short(count: int, corpus: Path, documents: Path, chats: Path) -> None:
    write_short_rows(count, corpus, documents)
    write_rows(chats, map(_exchange, _short_texts(count // 10, corpus)), count // 4)


def _huge(corpus: Path, documents: Path, chats: Path) -> None:
    prose = "\n".join(row["text"] for row in corpus_rows(corpus, "prose"))
    bases = "".join(np.random.default_rng(0).choice(list("ACGT"), 2_000_000))
    texts = [prose[:40_000_000], prose[40_000_000:80_000_000], "a" + " " * 5_000_000 + "b", bases]
    write_rows(documents, ({"text": text} for text in texts), len(texts))
    long = (_exchange(prose[start : start + 5_000_000]) for start in range(0, 20_000_000, 5_000_000))
    write_rows(chats, [*long, *islice(corpus_rows(corpus, "chat"), 10)], 14)


def _chinese(_corpus: Path, documents: Path, chats: Path) -> None:
    rng = np.random.default_rng(0)
    points = (0x4E00 + rng.zipf(1.2, 40_000_000) % 6000).astype("<u4")
    points[rng.random(len(points)) < 0.08] = ord("\uff0c")
    text = points.tobytes().decode("utf-32-le")
    write_rows(documents, ({"text": text[start : start + 1500]} for start in range(0, 30_000_000, 1500)), 7000)
    write_rows(chats, (_exchange(text[start : start + 300]) for start in range(30_000_000, len(text), 300)), 20_000)


SHAPES: dict[str, Shape] = {
    "10_rows": partial(_first_rows, 10, 10),
    "corpus": partial(_copies, 1, 10_000),
    "corpus_10x": partial(_copies, 10, 10_000),
    "one_file": partial(_copies, 6, 10**9),
    "short_1M": partial(_short, 1_000_000),
    "short_10M": partial(_short, 10_000_000),
    "huge": _huge,
    "tiny_files": partial(_first_rows, 20_000, 1),
    "chinese": _chinese,
    "vocab_150k": partial(_copies, 1, 10_000),
}
