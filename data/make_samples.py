"""Writes the demo's inputs to data/raw, from text that every machine has: Python's standard library."""

from __future__ import annotations

import ast
import json
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

RAW = Path(__file__).parent / "raw"
Definition = ast.FunctionDef | ast.ClassDef


def definitions() -> Iterator[tuple[str, Definition, str]]:
    """Each top-level function and class: its module, its syntax and its source."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        source = path.read_text("utf-8")
        lines = source.split("\n")
        for node in ast.parse(source).body:
            if isinstance(node, Definition):
                yield path.stem, node, "\n".join(lines[node.lineno - 1 : node.end_lineno])


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")


def main() -> None:
    found = list(definitions())
    (RAW / "code").mkdir(parents=True, exist_ok=True)
    for part in range(2):
        rows = [{"module": module, "text": source} for module, _, source in found[part::2]]
        pq.write_table(pa.Table.from_pylist(rows), RAW / f"code/part-{part}.parquet")
    documented = [(f"{module}.{node.name}", doc) for module, node, _ in found if (doc := ast.get_docstring(node))]
    write_jsonl(
        RAW / "questions.jsonl", ({"question": f"What is {name} for?", "answer": doc} for name, doc in documented)
    )


if __name__ == "__main__":
    main()
