"""The same documents in every input format and compression, built into token shards."""

from __future__ import annotations

import bz2
import csv
import gzip
import io
import json
import lzma
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Bench, Row, build

FILES = {"prose": 2, "code": 4}  # of about 32 MB each
SLOWEST = 3  # times Parquet's time

Writer = Callable[[pa.Table, Path], object]


def _json_lines(compress: Callable[[bytes], bytes]) -> Writer:
    def write(table: pa.Table, path: Path) -> None:
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())
        path.write_bytes(compress("".join(lines).encode()))

    return write


def _delimited(delimiter: str, table: pa.Table, path: Path) -> None:
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("id", "text"), *enumerate(table["text"].to_pylist())])
    path.write_bytes(out.getvalue().encode())


def _arrow(new: Callable[..., pa.ipc.RecordBatchStreamWriter], table: pa.Table, path: Path) -> None:
    with new(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)  # as `datasets` saves them


def _text_files(count: int, table: pa.Table, path: Path) -> None:
    path.mkdir()
    texts, count = table["text"].to_pylist(), count // sum(FILES.values())
    for number in range(count):
        (path / f"{number}.txt").write_bytes("\n".join(texts[number::count]).encode())


# Title to file ending, writer, and whether the time is mostly the decompressor's.
FORMATS: dict[str, tuple[str, Writer, bool]] = {
    "Parquet": (".parquet", partial(pq.write_table, row_group_size=1000), False),
    "JSON Lines": (".jsonl", _json_lines(bytes), False),
    "JSON array": (".json", lambda table, path: path.write_text(json.dumps(table.to_pylist(), indent=2)), False),
    "CSV": (".csv", partial(_delimited, ","), False),
    "TSV": (".tsv", partial(_delimited, "\t"), False),
    "Arrow stream (`datasets`)": (".arrow", partial(_arrow, pa.ipc.new_stream), False),
    "Arrow file": (".feather", partial(_arrow, pa.ipc.new_file), False),
    "text files the size of books": ("", partial(_text_files, 300), False),
    "small text files": ("", partial(_text_files, 20_000), False),
    "JSON Lines, zstd": (".jsonl.zst", _json_lines(partial(pa.compress, codec="zstd", asbytes=True)), False),
    "JSON Lines, gzip": (".jsonl.gz", _json_lines(partial(gzip.compress, compresslevel=4)), False),
    "JSON Lines, xz": (".jsonl.xz", _json_lines(partial(lzma.compress, preset=0)), True),
    "JSON Lines, bzip2": (".jsonl.bz2", _json_lines(bz2.compress), True),
}


def rows(bench: Bench) -> Iterator[Row]:
    paths = [path for name, count in FILES.items() for path in sorted((bench.corpus / name).glob("*.parquet"))[:count]]
    tables = [pq.read_table(path, columns=["text"]) for path in paths]
    baseline = 0.0
    for title, (ending, write, decompression) in FORMATS.items():
        recipe = bench.recipe(
            "formats",
            web={"kind": "source", "files": "raw"},
            gpt2={"kind": "tokenizer", "pretrained": "gpt2"},
            shards={"kind": "token_shards", "sources": ["web"], "tokenizer": "gpt2"},
        )
        (recipe.parent / "raw").mkdir()
        for number, table in enumerate(tables):
            write(table, recipe.parent / "raw" / f"part-{number}{ending}")
        [run] = bench.alternate(partial(build, recipe), repeats=1 if decompression else None)
        shutil.rmtree(recipe.parent)
        stats, first = run.assets["web"]["stats"], not baseline
        if ending and stats["rows_read"] != sum(map(len, tables)):
            raise RuntimeError(f"{title} gave {stats['rows_read']:,} rows, not {sum(map(len, tables)):,}")
        baseline = baseline or run.seconds
        judged = not first and not decompression
        yield Row(
            f"token shards from {title}: {stats['text_bytes'] / 1e6:,.0f} MB of text in {stats['files']:,} files",
            f"{run.seconds:.1f} s, {stats['text_bytes'] / 1e6 / run.seconds:.0f} MB/s",
            "" if first else f"from Parquet: {baseline:.1f} s",
            "" if first else f"{run.seconds / baseline:.2f}× its time",
            f"at most {SLOWEST}×" * judged,
            run.seconds <= SLOWEST * baseline if judged else None,
        )
