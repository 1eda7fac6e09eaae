"""Runs benchmarks and prints a Markdown table: python -m benchmarks [NAME ...]"""

from __future__ import annotations

import argparse
import compileall
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import CORPUS, Bench, corpus_at

HERE = Path(__file__).parent


def main() -> None:
    known = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--corpus", type=Path, default=CORPUS, help="made there if it does not exist")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(HERE.parent / "corpus_assets", quiet=1)  # as pip does, and has done for the peers
    corpus = corpus_at(options.corpus)
    print("| job | ours | peer | result | target | met |\n|---|---|---|---|---|---|")
    for name in options.names or known:
        with tempfile.TemporaryDirectory(dir=corpus.parent) as work:
            bench = Bench(corpus, Path(work), options.repeats)
            for row in import_module(f"benchmarks.bench_{name}").rows(bench):
                met = {True: "yes", False: "**no**", None: ""}[row.met]
                print(f"| {row.job} | {row.ours} | {row.peer} | {row.result} | {row.target} | {met} |", flush=True)


main()
