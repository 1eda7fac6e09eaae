"""The geometry of the page's lineage graph and histograms."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from corpus_assets.report.details import BINS_PER_DOUBLING, Lengths
from corpus_assets.report.entry import Entry

NODE_HEIGHT, ROW_GAP, COLUMN_GAP, LETTER_WIDTH, PADDING = 44, 14, 36, 8, 22
LABEL_LETTERS = 22
COLOURS = 8  # as many as page.css has for sources


@dataclass(frozen=True)
class Node:
    entry: Entry
    x: int
    y: int
    width: int
    height: int = NODE_HEIGHT

    @property
    def label(self) -> str:
        return _label(self.entry)


def _label(entry: Entry) -> str:
    name, half = entry.name, LABEL_LETTERS // 2
    return name if len(name) <= LABEL_LETTERS else f"{name[:half]}…{name[1 - half :]}"


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[tuple[str, bool]]  # an SVG path, and false where its start only bars rows from its end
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
        width = PADDING + max(max(LETTER_WIDTH * len(_label(each)), 7 * len(each.role)) for each in column)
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
    edges = [
        (_edge(nodes[source.name], node), source in node.entry.data_inputs)
        for node in nodes.values()
        for source in node.entry.inputs
    ]
    return Graph(list(nodes.values()), edges, x - COLUMN_GAP, max(node.y for node in nodes.values()) + NODE_HEIGHT)


def _edge(source: Node, target: Node) -> str:
    start, end = source.y + NODE_HEIGHT // 2, target.y + NODE_HEIGHT // 2
    turn, middle = target.x - COLUMN_GAP, target.x - COLUMN_GAP // 2
    return f"M{source.x + source.width} {start}H{turn}C{middle} {start} {middle} {end} {target.x} {end}"


def outline(counts: Sequence[float]) -> str:
    """The SVG path of a histogram whose bars are 1 wide and up to 100 tall. No count but 0 is drawn as nothing."""
    tallest = max(counts) or 1
    return "M0 100" + "".join(f"V{100 - math.ceil(100 * count / tallest)}h1" for count in counts) + "V100z"


def square_roots(counts: Sequence[int]) -> list[float]:
    return list(map(math.sqrt, counts))


def ticks(lengths: Lengths) -> list[tuple[float, int]]:
    """A few powers of two, each with its place as a share of the histogram's width."""
    count = len(lengths.counts)
    numbers = range(0, count - count // 10, BINS_PER_DOUBLING * (1 + count // 20))
    return [(number / count, 2 ** ((lengths.first_bin + number) // BINS_PER_DOUBLING)) for number in numbers]


def colours(entries: list[Entry]) -> dict[str, int]:
    """A source has one colour throughout the page."""
    origins = dict.fromkeys(name for entry in entries if entry.row_inputs for name in entry.origins)
    return defaultdict(int, {name: number % COLOURS for number, name in enumerate(origins)})
