"""The geometry of the page's lineage graph and histograms."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from corpus_assets.report.details import BINS_PER_DOUBLING, Lengths
from corpus_assets.report.model import Entry

NODE_HEIGHT, ROW_GAP, COLUMN_GAP, LETTER_WIDTH, PADDING = 44, 14, 56, 8, 28


@dataclass(frozen=True)
class Node:
    entry: Entry
    x: int
    y: int
    width: int
    height: int = NODE_HEIGHT


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[str]  # SVG paths
    width: int
    height: int


def lineage(entries: list[Entry]) -> Graph:
    """A column for each depth, and each asset as near as there is room to the level of its inputs."""
    depths: dict[str, int] = {}
    columns: dict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        depths[entry.name] = max((depths[source.name] + 1 for source in entry.inputs), default=0)
        columns[depths[entry.name]].append(entry)
    last_use = {source.name: depth for depth in sorted(columns) for entry in columns[depth] for source in entry.inputs}
    nodes: dict[str, Node] = {}

    def level(entry: Entry) -> int:
        return sum(nodes[source.name].y for source in entry.inputs) // max(len(entry.inputs), 1)

    x = 0
    for depth, column in sorted(columns.items()):
        width = PADDING + LETTER_WIDTH * max(max(len(entry.name), len(entry.settings.kind)) for entry in column)
        # An edge that skips this column runs through it at its source's level, and must not seem to touch a node.
        lanes = sorted(node.y + NODE_HEIGHT // 2 for name, node in nodes.items() if last_use.get(name, 0) > depth)
        y = 0
        for entry in sorted(column, key=level):
            y = max(y, level(entry) - NODE_HEIGHT // 2 * (len(column) > 1))
            for lane in lanes:
                if y - ROW_GAP < lane < y + NODE_HEIGHT + ROW_GAP:
                    y = lane + ROW_GAP
            nodes[entry.name] = Node(entry, x, y, width)
            y += NODE_HEIGHT + ROW_GAP
        x += width + COLUMN_GAP
    edges = [_edge(nodes[source.name], node) for node in nodes.values() for source in node.entry.inputs]
    return Graph(list(nodes.values()), edges, x - COLUMN_GAP, max(node.y for node in nodes.values()) + NODE_HEIGHT)


def _edge(source: Node, target: Node) -> str:
    start, end = source.y + NODE_HEIGHT // 2, target.y + NODE_HEIGHT // 2
    turn, middle = target.x - COLUMN_GAP, target.x - COLUMN_GAP // 2
    return f"M{source.x + source.width} {start}H{turn}C{middle} {start} {middle} {end} {target.x} {end}"


@dataclass(frozen=True)
class Bar:
    height: float  # as a share of the tallest
    title: str
    label: str


def bars(lengths: Lengths) -> list[Bar]:
    def start(number: int) -> int:
        return math.ceil(2 ** ((lengths.first_bin + number) / BINS_PER_DOUBLING))

    label_every = BINS_PER_DOUBLING * (1 + len(lengths.counts) // 30)
    return [
        Bar(
            count / max(lengths.counts),
            f"{start(number):,} to {start(number + 1) - 1:,}: {count:,}" if count else "",
            f"{start(number):,}" if number % label_every == 0 else "",
        )
        for number, count in enumerate(lengths.counts)
    ]
