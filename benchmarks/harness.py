"""What every benchmark shares: timing whole processes, and the rows of the result table."""

from __future__ import annotations

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks.corpus import make_corpus

PEER_SCRIPTS = Path(__file__).parent / "peers"
CORPUS = Path(__file__).parent / "work/corpus"
PEERS_PYTHON = Path(__file__).parent.parent / ".venv-peers/bin/python"


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float  # the largest sum of RssAnon over the process tree
    stdout: str
    builder_mb: float = 0  # of the first process alone
    builder_seconds: float = 0  # its processor time

    @property
    def assets(self) -> dict[str, Any]:
        """What a `--json` command printed."""
        return dict(json.loads(self.stdout)["assets"])


@dataclass(frozen=True)
class Row:
    job: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool | None  # None where there is no target


@dataclass(frozen=True)
class Bench:
    corpus: Path  # prose/, code/, chat/ and short/, each with part-*.jsonl and part-*.parquet
    work: Path  # an empty folder, removed afterwards
    repeats: int

    def recipe(self, name: str, top: dict[str, Any] | None = None, **assets: dict[str, Any]) -> Path:
        """Writes work/<name>/recipe.yaml, whose output is work/<name>/build."""
        path = self.work / name / "recipe.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump({**(top or {}), "assets": assets}, sort_keys=False))
        return path

    def alternate(self, *sides: Callable[[], Run], repeats: int | None = None) -> list[Run]:
        """Runs the sides in turn, so that they meet the same noise, and gives each one's median run.

        Sides that take minutes average the noise out by themselves, and ask for fewer `repeats`.
        """
        rounds = [[side() for side in sides] for _ in range(repeats or self.repeats)]
        medians = []
        for runs in zip(*rounds, strict=True):
            seconds = statistics.median_high(run.seconds for run in runs)
            medians.append(replace(runs[0], seconds=seconds, peak_mb=max(run.peak_mb for run in runs)))
        return medians


def corpus_at(folder: Path) -> Path:
    if not folder.exists():
        make_corpus(folder)
    return folder.resolve()


def build(recipe: Path, *assets: str, cold: bool = True) -> Run:
    """The whole `corpus-assets build` process; when `cold`, from an empty output folder and no lock."""
    if cold:
        shutil.rmtree(recipe.parent / "build", ignore_errors=True)
        shutil.rmtree(recipe.with_suffix(".lock"), ignore_errors=True)  # A locked vocabulary would not be trained.
    return python("-m", "corpus_assets", "build", recipe, *assets, "--json")


def python(*arguments: object) -> Run:
    return timed([sys.executable, *arguments])


def timed(command: Sequence[object], cwd: Path | None = None) -> Run:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command], stdout=out, stderr=errors, stdin=subprocess.DEVNULL, cwd=cwd
        )
        finished, samples = threading.Event(), [(0.0, 0.0, 0.0)]
        watcher = threading.Thread(target=_watch_memory, args=(psutil.Process(process.pid), finished, samples))
        watcher.start()
        status = process.wait()
        seconds = time.perf_counter() - started
        finished.set()
        watcher.join()
        if status:
            errors.seek(0)
            raise RuntimeError(f"{command} failed:\n{errors.read()[-3000:]}")
        out.seek(0)
        peak_mb, builder_mb, builder_seconds = map(max, zip(*samples, strict=True))
        return Run(seconds, peak_mb, out.read(), builder_mb, builder_seconds)


def _watch_memory(
    process: psutil.Process, finished: threading.Event, samples: list[tuple[float, float, float]]
) -> None:
    """RssAnon is never below Pss_Anon, and reading it does not walk the page tables of what is being timed."""
    while not finished.wait(0.25):
        with suppress(psutil.Error):
            memories = [each.memory_info() for each in [process, *process.children(True)]]
            sizes = [(memory.rss - memory.shared) / 1e6 for memory in memories]
            samples.append((sum(sizes), sizes[0], sum(process.cpu_times()[:2])))
