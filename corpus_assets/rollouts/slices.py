"""Puts the slices that context-parallel ranks hold of a response back together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from corpus_assets.core.arrays import Array
from corpus_assets.rollouts.errors import DumpMismatch
from corpus_assets.rollouts.loading import PER_TOKEN, RankRow


def held_ranges(total: int, response: int, cp_rank: int, cp_size: int, padded: int | None = None) -> list[range]:
    """The response positions that a rank holds, in the order of its slice.

    The sequence is cut into 2N chunks, and rank r owns the r-th from each end. A token belongs to the chunk
    of the position that predicts it, which is the one before its own.
    """
    chunk = -(-(padded or total) // (2 * cp_size))
    first = total - response - 1
    bounds = [(max(k * chunk, first), min((k + 1) * chunk, total - 1)) for k in (cp_rank, 2 * cp_size - 1 - cp_rank)]
    return [range(low - first, high - first) for low, high in bounds if low < high]


def cp_ranks_of(rows: Sequence[RankRow]) -> tuple[list[int], int] | None:
    """The context-parallel rank of each of a sample's rows, and their number. None if it cannot be told."""
    if rows[0].cp_rank is not None:
        return [row.cp_rank or 0 for row in rows], rows[0].cp_size
    # Older dumps do not record it. Every rank is given rollout_log_probs, already sliced, so they tell ranks apart.
    given = [row.slices.get("rollout_log_probs") for row in rows]
    distinct = {values.tobytes(): len(values) for values in given if values is not None}
    if len(distinct) <= 1:
        return [0] * len(rows), 1
    widths = [sum(map(len, _ranges(rows[0], cp_rank, len(distinct)))) for cp_rank in range(len(distinct))]
    if list(distinct.values()) != widths or sum(widths) != rows[0].response_length or any(v is None for v in given):
        return None
    return [list(distinct).index(values.tobytes()) for values in given if values is not None], len(distinct)


def assemble(rows: Sequence[RankRow], cp_ranks: Sequence[int], cp_size: int) -> dict[str, Array | None]:
    """Each field that any row has, over the whole response, or None where its slices do not add up to that."""
    fields: dict[str, Array | None] = {}
    for name in PER_TOKEN:
        holders: dict[int, RankRow] = {}
        for row, cp_rank in zip(rows, cp_ranks, strict=True):
            if name in row.slices:
                holders.setdefault(cp_rank, row)
        if holders:
            fields[name] = _whole(name, holders, cp_size)
    return fields


def _whole(name: str, holders: dict[int, RankRow], cp_size: int) -> Array | None:
    first = next(iter(holders.values()))
    if cp_size == 1:
        return first.slices[name] if len(first.slices[name]) == first.response_length else None
    if len(holders) != cp_size or sorted(holders) != list(range(cp_size)):
        return None
    whole = np.zeros(first.response_length, first.slices[name].dtype)
    for cp_rank, row in holders.items():
        values, ranges = row.slices[name], _ranges(first, cp_rank, cp_size)
        if len(values) != (width := sum(map(len, ranges))):
            raise DumpMismatch(
                f"{row.file} has {len(values)} {name} for sample {row.index}, but the slice of context-parallel "
                f"rank {cp_rank} of {cp_size} is {width} wide."
            )
        for held in ranges:
            whole[held.start : held.stop], values = values[: len(held)], values[len(held) :]
    return whole


def _ranges(row: RankRow, cp_rank: int, cp_size: int) -> list[range]:
    return held_ranges(row.total_length, row.response_length, cp_rank, cp_size, row.padded_length)
