"""Decides where in which record each conversation goes."""

from __future__ import annotations

from bisect import bisect_left, insort

import numpy as np

from corpus_assets.core.arrays import Array, groups, scrambled


def place(lengths: Array, size: int, seed: int, *, best_fit: bool) -> tuple[Array, int]:
    """Each conversation's start in the file, and the number of records, which are in a seeded order."""
    starts = _best_fit(lengths, size) if best_fit else np.arange(len(lengths)) * size
    record, offset = np.divmod(starts, size)
    count = int(record.max(initial=-1)) + 1
    return np.argsort(scrambled(np.arange(count), seed))[record] * size + offset, count


def _best_fit(lengths: Array, size: int) -> Array:
    """Longest first, each into the record with the least room that holds it."""
    starts = np.empty(len(lengths), np.int64)
    rooms: list[int] = []  # ascending: each amount of room that some record has
    ends: dict[int, list[int]] = {}  # by room, where the free part of each such record starts
    opened = 0
    for length, members in reversed(list(groups(lengths))):
        found: list[int] = []
        while wanted := len(members) - len(found):
            if (at := bisect_left(rooms, length)) < len(rooms):
                room = rooms[at]
                start = ends[room].pop()
                if not ends[room]:
                    del ends[room], rooms[at]
            else:
                room, start, opened = size, opened * size, opened + 1
            used = min(wanted, room // length) * length
            found += range(start, start + used, length)
            if left := room - used:
                if left not in ends:
                    insort(rooms, left)
                ends.setdefault(left, []).append(start + used)
        starts[members] = found
    return starts
