"""The texts that a scan has parsed, kept until the run ends, so that a cold build parses each file once.

They are kept only while they fit well within the page cache. Checks never use them: they read the files themselves.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from corpus_assets.core.arrays import Array, to_arrow
from corpus_assets.core.atomic import replacing
from corpus_assets.core.stage import Job
from corpus_assets.sources.reading import FileRange, RowSelection, WorkUnit, read_selection
from corpus_assets.sources.work_units import SMALL_BYTES

_SCHEMA = pa.schema({"text": pa.large_string()})
_QUICK_FORMATS = ("parquet", "arrow", "text")


def worth_keeping(job: Job[Any], sizes: dict[str, tuple[WorkUnit, int]]) -> set[str]:
    """Of work units by key, each with about the size of its text, those whose texts are to be kept."""
    if job.workers.scheduler or not any(job.name in entry.inputs for entry in job.recipe.assets.values()):
        return set()
    used = sum(path.stat().st_size for path in job.workers.run_scratch.glob("*"))
    room, chosen = min(psutil.virtual_memory().available, shutil.disk_usage(job.store.output).free) // 4 - used, set()
    for key, (unit, size) in sizes.items():
        first, content = unit.pieces[0], unit.pieces[0].content
        is_slow = content.format not in _QUICK_FORMATS or content.compression or content.columns.conversation
        # Users are promised that an object in remote storage is never written to the disk.
        if is_slow and not first.handle.remote and len(unit.pieces) == 1 and SMALL_BYTES <= size <= room:
            chosen.add(key)
            room -= size
    return chosen


@contextmanager
def keeping_texts(folder: Path | None, unit: WorkUnit) -> Iterator[Callable[[pa.LargeStringArray], None]]:
    """A function that takes the text of every row of the work unit, a batch at a time."""
    if folder is None:
        yield lambda _texts: None
        return
    with replacing(folder / _name(unit.pieces[0])) as file, pa.ipc.new_stream(file, _SCHEMA) as stream:
        yield lambda texts: stream.write_batch(pa.record_batch([texts], _SCHEMA))


def _name(file_range: FileRange) -> str:
    return replace(file_range, edits=None).key


def read_texts_of(selection: RowSelection, folder: Path) -> Iterator[tuple[Array, pa.LargeStringArray]]:
    """As `read_selection`, from the texts that were kept in this folder if there are any."""
    unit = selection.unit
    if len(unit.pieces) > 1 or selection.with_preference or not (path := folder / _name(unit.pieces[0])).exists():
        yield from read_selection(selection)
        return
    edits, first = unit.read_edits(), unit.firsts[0]
    with pa.memory_map(str(path)) as file:
        for texts in (batch["text"] for batch in pa.ipc.open_stream(file)):
            indices = selection.indices[slice(*np.searchsorted(selection.indices, [first, first + len(texts)]))]
            if len(indices):
                own = texts if len(indices) == len(texts) else texts.take(to_arrow(indices - first))
                yield indices, edits.over(indices, own)
            first += len(texts)
