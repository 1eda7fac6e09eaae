"""How rows become batches, and how both leave a DataLoader worker. Importing it imports torch.

Left to itself, torch makes a shared-memory file for each tensor of each batch, faults its pages in and hands it over
on a new socket, which takes ten times as long as reading the batch. Token ids need a quarter or half of int64's bytes,
so they go narrowed through the worker's pipe instead, and arrive as the same plain dict of int64 tensors.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map  # as `default_collate` documents

from corpus_assets.core.arrays import Array
from corpus_assets.loaders.dataset import with_cache_off


class Row(dict[str, Any]):
    """A record, or a batch in a worker. A user's `collate_fn` may have changed its values, or added others."""

    def __copy__(self) -> Row:
        return Row(self)

    def __reduce__(self) -> tuple[Any, ...]:
        narrowed = {key: _narrowed(value.numpy()) for key, value in self.items() if _holds_ids(value)}
        return _widened, ({**self, **dict.fromkeys(narrowed)}, narrowed)


def _holds_ids(value: Any) -> bool:
    plain = type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided and not value.is_nested
    return plain and value.dtype == torch.int64 and value.numel() > 1


def _narrowed(values: Array) -> tuple[Array, np.int64]:
    least = values.min()
    dtype = np.min_scalar_type(int(values.max()) - int(least))
    return np.subtract(values, least, dtype=dtype, casting="unsafe"), least


def _widened(others: dict[str, Any], narrowed: dict[str, tuple[Array, np.int64]]) -> dict[str, Any]:
    return others | {
        key: torch.from_numpy(np.add(offsets, least, dtype=np.int64, casting="unsafe"))
        for key, (offsets, least) in narrowed.items()
    }


def _collate_rows(rows: list[Row], *, collate_fn_map: dict[Any, Any]) -> dict[str, Any]:
    unshared = collate_fn_map | {torch.Tensor: lambda tensors, **_: torch.stack(tensors)}
    batch = with_cache_off({key: collate([row[key] for row in rows], collate_fn_map=unshared) for key in rows[0]})
    return Row(batch) if get_worker_info() else batch


default_collate_fn_map[Row] = _collate_rows
