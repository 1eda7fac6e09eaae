"""Writes the demo's inputs to data/raw, from text that every machine has: Python's standard library."""

from __future__ import annotations

import ast
import json
import sysconfig
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from make_dump import write_demo
from tokenizers import Tokenizer

RAW = Path(__file__).parent / "raw"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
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


def write_episodes(folder: Path, documented: list[tuple[str, str, str]]) -> None:
    """Each asks for a definition by name, and offers the first lines of its docstring and of the next one."""
    episodes = [
        {
            "group_id": f"{module}.{name}",
            "query": f"What is {module}.{name} for?",
            "candidates": [{"text": text.splitlines()[0]} for text in (doc, other)],
        }
        for (module, name, doc), (_, _, other) in pairwise(documented)
    ]
    write_jsonl(folder / "train.jsonl", episodes[5:])
    write_jsonl(folder / "eval.jsonl", episodes[:5])


def main() -> None:
    found = list(definitions())
    (RAW / "code").mkdir(parents=True, exist_ok=True)
    for part in range(2):
        rows = [{"module": module, "text": source} for module, _, source in found[part::2]]
        pq.write_table(pa.Table.from_pylist(rows), RAW / f"code/part-{part}.parquet")
    documented = [(module, node.name, doc) for module, node, _ in found if (doc := ast.get_docstring(node))]
    exchanges = [(f"What is {module}.{name} for?", doc) for module, name, doc in documented]
    write_jsonl(RAW / "questions.jsonl", ({"question": question, "answer": answer} for question, answer in exchanges))
    write_jsonl(RAW / "exam.jsonl", ({"question": question, "answer": answer} for question, answer in exchanges[::50]))
    write_episodes(RAW / "episodes_a", documented[0::32])
    write_episodes(RAW / "episodes_b", documented[1::32])
    write_demo(RAW / "rollouts", exchanges[::5], Tokenizer.from_pretrained(CHAT_MODEL))


if __name__ == "__main__":
    main()
