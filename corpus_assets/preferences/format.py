"""The layout of a preference pack: an Arrow file for each split, whose columns have the names that TRL uses."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from corpus_assets.core.errors import CorpusError

_IDS = pa.large_list(pa.int32())
PAIRS = pa.schema({"prompt_ids": _IDS, "chosen_ids": _IDS, "rejected_ids": _IDS})
LABELLED = pa.schema({"prompt_ids": _IDS, "completion_ids": _IDS, "label": pa.bool_()})


def table_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.arrow"


def write_examples(folder: Path, split: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with pa.ipc.new_file(str(table_path(folder, split)), schema) as file:
        for batch in batches:
            file.write_batch(batch)


def map_examples(folder: Path, split: str) -> pa.Table:
    """The table reads the file in place, however large it is."""
    path = table_path(folder, split)
    try:
        with pa.memory_map(str(path)) as file:
            return pa.ipc.open_file(file.read_buffer()).read_all()
    except (OSError, pa.ArrowInvalid) as error:
        raise CorpusError(f"{path} is no split of a preference pack ({error}). Check the path, or build.") from error
