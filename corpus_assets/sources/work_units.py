"""Puts small files together, as each unit of work costs about a millisecond however little it holds.

The files of a cached work unit are recorded, and later builds keep to them: a new file goes into a new unit, and one
that has gone leaves a gap. So each file is still done once, whatever happens to its neighbours.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, NamedTuple

import msgspec

from corpus_assets.core.cache import cache_key
from corpus_assets.core.stage import Job
from corpus_assets.sources.reading import FileRange, WorkUnit

SMALL_BYTES = 256_000
UNIT_COST = 2_000_000
MANY_FILES = 100  # fewer stay apart, so that `clean` can free each as soon as it has gone
_AREA = "bunches"
_Label = tuple[str, str]  # a purpose and a piece's key


class Member(NamedTuple):
    piece: FileRange
    rows: int  # how many indices it takes in its work unit
    purpose: str  # stands for all else that the work depends on


class _Plan(msgspec.Struct):
    area: str
    purpose: str
    members: list[tuple[str, int]]  # each piece's key, and its rows


@dataclass(frozen=True)
class UnitPlan:
    units: list[WorkUnit]
    places: list[tuple[int, int]]  # for each member, its work unit and its first index there; equal files share one


def plan_units(job: Job[Any], members: Sequence[Member], area: str = "") -> UnitPlan:
    """With an `area`, each unit's key is that of its entry in this area of the cache. Without, the order is kept."""
    labels = [(member.purpose, member.piece.key) for member in members]
    waiting: dict[_Label, Member] = {}
    for label, member in zip(labels, members, strict=True):
        waiting.setdefault(label, member)
    units: list[WorkUnit] = []
    places: dict[_Label, tuple[int, int]] = {}
    for plan in chain(_cached_plans(job, area, waiting) if area else (), _new_plans(job, area, waiting)):
        pieces, firsts = [], []
        starts = accumulate((rows for _, rows in plan.members), initial=0)
        for (key, _), first in zip(plan.members, starts, strict=False):
            if found := waiting.pop((plan.purpose, key), None):
                places[plan.purpose, key] = len(units), first
                pieces.append(found.piece)
                firsts.append(first)
        units.append(WorkUnit(cache_key(plan), pieces, firsts, whole=len(pieces) == len(plan.members)))
    if area:
        job.cache(area, [unit.key for unit in units])
        job.cache(_AREA, [unit.key for unit in units if len(unit.pieces) > 1 or not unit.whole])
    return UnitPlan(units, [places[label] for label in labels])


def _cached_plans(job: Job[Any], area: str, waiting: dict[_Label, Member]) -> Iterator[_Plan]:
    """Those that have an entry, and a member that is still waiting."""
    cache, recorded = job.cache(area, []), job.cache(_AREA, [])
    if not (done := cache.stored()):
        return
    for key in sorted(done & recorded.stored()):
        if entry := recorded.get(key):
            plan = msgspec.convert(entry.meta, _Plan)
            wanted = [(plan.purpose, piece_key) in waiting for piece_key, _ in plan.members]
            # A unit that has lost a file could not be made again, so its entry must be sound.
            if all(wanted) or (any(wanted) and cache.get(key)):
                yield plan
    singles = [_plan(area, [member]) for member in waiting.values()]
    yield from (plan for plan in singles if cache_key(plan) in done)


def _new_plans(job: Job[Any], area: str, waiting: dict[_Label, Member]) -> Iterator[_Plan]:
    members = list(waiting.values())
    for run in _runs(members) if len(members) >= MANY_FILES else ([member] for member in members):
        plan = _plan(area, run)
        if area and len(run) > 1:
            with job.cache(_AREA, []).create(cache_key(plan)) as writer:
                writer.meta = plan
        yield plan


def _plan(area: str, run: Sequence[Member]) -> _Plan:
    return _Plan(area, run[0].purpose, [(member.piece.key, member.rows) for member in run])


def _runs(members: Iterable[Member]) -> Iterator[list[Member]]:
    """Consecutive small files that are read the same way, and every other piece by itself."""
    run: list[Member] = []
    total = 0
    for member in members:
        cost = _cost(member)
        if run and (total + cost > UNIT_COST or _way(member) != _way(run[0])):
            yield run
            run, total = [], 0
        run.append(member)
        total += cost
    if run:
        yield run


def _cost(member: Member) -> int:
    cost = member.piece.handle.bytes + member.piece.handle.opening_cost
    return cost if cost < SMALL_BYTES else UNIT_COST


def _way(member: Member) -> object:
    return member.purpose, member.piece.content.columns, member.piece.content.dialect is None
