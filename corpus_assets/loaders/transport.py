"""How rows become batches, and how both leave a DataLoader worker. Importing it imports torch.

Left to itself, torch makes a shared-memory file for each tensor of each batch, which takes several times as long as
reading the batch. Token ids need a quarter or half of int64's bytes, so they go narrowed through the worker's pipe
instead, and arrive as the same plain dict of int64 tensors.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from corpus_assets.core.arrays import Array
from corpus_assets.loaders.dataset import with_cache_off


class Row(dict[str, Any]):
    """A record, or a batch in a worker. A user's `collate_fn` may have changed its values, or added others."""

    def __copy__(self) -> Row:
        return Row(self)

    def update(self, *others: Any, **values: Any) -> None:
        """Where `_collate_rows` is not registered, torch makes a batch by updating a copy of its first row."""
        super().update(*others, **values)
        if getattr(self.get("position_ids"), "ndim", 0) == 2:
            with_cache_off(self)

    def __reduce__(self) -> tuple[Any, ...]:
        narrowed = {key: _narrowed(value.numpy()) for key, value in self.items() if _holds_ids(value)}
        return _restored, ({**self, **dict.fromkeys(narrowed)}, narrowed)


def _holds_ids(value: Any) -> bool:
    plain = type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided and not value.is_nested
    return plain and value.dtype == torch.int64 and value.numel() > 1


def _narrowed(values: Array) -> tuple[Array, int]:
    """Each value's distance from the least, in the smallest unsigned type that holds it, and that least value."""
    least = int(values.min())
    # Casting first and letting the subtraction wrap around is several times faster than one `np.subtract` that casts.
    distances = values.astype(np.min_scalar_type(int(values.max()) - least))
    if least:
        distances -= np.int64(least).astype(distances.dtype)
    return distances, least


def _widened(distances: Array, least: int) -> torch.Tensor:
    values = distances.astype(np.int64)
    if least:
        values += least
    return torch.from_numpy(values)


def _restored(others: dict[str, Any], narrowed: dict[str, tuple[Array, int]]) -> dict[str, Any]:
    return others | {key: _widened(*pair) for key, pair in narrowed.items()}


def _collate_rows(rows: list[Row], **_: Any) -> dict[str, Any]:
    """As `default_collate` does, except that tensors are stacked in the process's own memory."""
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    batch = {
        key: torch.stack(values) if isinstance(values[0], torch.Tensor) else default_collate(values)
        for key, values in columns.items()
    }
    return with_cache_off(Row(batch) if get_worker_info() else batch)


# The documentation of `default_collate` offers this registry, but torch exports it from a private module only.
# Without it batches are the same, and workers are slower.
with suppress(ImportError):
    from torch.utils.data._utils.collate import default_collate_fn_map

    default_collate_fn_map[Row] = _collate_rows
