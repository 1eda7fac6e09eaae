"""The texts that a rewriter has changed in one piece of a file. They are laid over the file's own as it is read."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus_assets.core.arrays import Array, strings, to_arrow, to_numpy
from corpus_assets.core.errors import InputChanged

EDITS = "edits"


class Edits(NamedTuple):
    rows: Array  # ascending
    texts: pa.LargeStringArray

    def over(self, rows: Array, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        """The texts of these rows, which ascend, with the changed ones in place."""
        changed = np.isin(rows, self.rows) if len(self.rows) else np.zeros(0, bool)
        if not changed.any():
            return texts
        new = self.texts.take(to_arrow(np.searchsorted(self.rows, rows[changed])))
        return pc.replace_with_mask(texts, to_arrow(changed), new)


def joined_edits(parts: list[Edits]) -> Edits:
    rows = np.concatenate([np.empty(0, np.int64), *(part.rows for part in parts)])
    return Edits(rows, pa.concat_arrays([strings([]), *(part.texts for part in parts)]))


def _name_for(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.parquet"


def write_edits(folder: Path, edits: Edits) -> str:
    """Returns the file's path within the folder. It is named by its content, so caches can go by its name."""
    sink = pa.BufferOutputStream()
    table = pa.table({"row": to_arrow(edits.rows.astype(np.int64)), "text": edits.texts})
    pq.write_table(table, sink, compression="lz4", use_dictionary=False, write_statistics=False)
    content = sink.getvalue()
    path = folder / EDITS / _name_for(content)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return f"{EDITS}/{path.name}"


def read_edits(path: Path, first_row: int = 0) -> Edits:
    content = path.read_bytes() if path.is_file() else b""
    if _name_for(content) != path.name:
        raise InputChanged(f"{path} has been replaced or damaged. Build again.")
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    return Edits(to_numpy(table["row"]) + first_row, table["text"].combine_chunks())
