"""The way from files to training tokens: the rows that were read, and what each step took of them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from corpus_assets.core.manifest import Asset
from corpus_assets.core.output.store import Store
from corpus_assets.report import figures
from corpus_assets.report.origins import recorded_row_inputs
from corpus_assets.sources.lookup import input_version


@dataclass(frozen=True)
class Step:
    asset: str  # empty for what no single asset does
    what: str
    change: int
    rows: int  # after it


@dataclass(frozen=True)
class Flow:
    files: int
    rows_read: dict[str, int]  # by source
    steps: list[Step]
    training_rows: int

    @property
    def most_rows(self) -> int:
        return max(1, sum(self.rows_read.values()), *(step.rows for step in self.steps))


def flow_into(store: Store, asset: Asset) -> Flow:
    """By the versions that it was built from, whatever has been published since. The steps always add up."""
    rows_read: Counter[str] = Counter()
    changes: list[tuple[str, str, int]] = []
    seen: set[tuple[str, str]] = set()
    files = 0

    def visit(own: Asset) -> None:
        nonlocal files
        stats = own.manifest.stats
        if (own.name, own.manifest.sha256) in seen:
            changes.append((own.name, "read by a second entry", stats["rows_kept"]))
            return
        seen.add((own.name, own.manifest.sha256))
        inputs = [input_version(store, own, name) for name in recorded_row_inputs(own)]
        if inputs and all(each and "rows_kept" in each.manifest.stats for each in inputs):
            for each in filter(None, inputs):
                visit(each)
        else:  # It reads files, or what came before it is no longer kept.
            rows_read[own.name] += stats["rows_read"]
            files += 0 if inputs else stats.get("files", len(own.manifest.fingerprint.external_inputs))
        if stats["dropped"]:
            reasons = figures.dropped(stats) if len(stats["dropped"]) > 1 else next(iter(stats["dropped"]))
            changes.append((own.name, reasons, stats["rows_kept"] - stats["rows_read"]))

    visit(asset)
    stats = asset.manifest.stats
    splits = figures.split_rows(stats) or {"train": stats["rows_kept"]}
    held_out = {name: rows for name, rows in splits.items() if name != "train" and rows}
    changes.append(("", "repeated, or split into turns", sum(splits.values()) - stats["rows_kept"]))
    changes.append(
        ("", f"held out: {', '.join(f'{n:,} {name}' for name, n in held_out.items())}", -sum(held_out.values()))
    )
    steps, rows = [], rows_read.total()
    for name, what, change in changes:
        if change:
            rows += change
            steps.append(Step(name, what, change, rows))
    return Flow(files, dict(rows_read), steps, splits["train"])
