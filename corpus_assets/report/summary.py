"""The report as Markdown, for the Dagster UI. Names and counts are ours; all other text goes in as code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from corpus_assets.core.markdown import cell, code
from corpus_assets.report import figures
from corpus_assets.report.details import Lengths
from corpus_assets.report.model import Report

_LEVELS = "▁▂▃▄▅▆▇█"
MOST_CHARACTERS = 1000


def as_markdown(report: Report) -> str:
    entries = report.entries
    parts = [f"## {_name(report.headline)}", _name(report.answer)]
    for entry in report.having("failed"):
        lines = [code(line, MOST_CHARACTERS) for line in entry.failure.splitlines()]
        parts += [f"### {_name(entry.name)} failed", *lines, code(entry.consequence, MOST_CHARACTERS)]
    parts += _section(
        "Warnings",
        ("asset", "check", "message"),
        [(_name(entry.name), check, cell(message)) for entry, check, message in report.warnings],
    )
    parts += _section(
        "Training tokens by source",
        ("asset", "source", "training tokens", "share"),
        [
            (_name(entry.name), cell(source), tokens, figures.share(fraction))
            for entry in report.products
            for source, tokens, fraction in entry.mix
        ],
    )
    parts += _section(
        "Assets",
        ("asset", "status", "checks", "holds", "from", "sha256", ""),
        [
            (
                _name(entry.name),
                _status(entry.status),
                entry.score,
                cell(figures.headline(entry.stats)),
                _name(", ".join(source.name for source in entry.inputs)),
                code(entry.sha256),
                cell(entry.consequence),
            )
            for entry in entries
        ],
    )
    parts += _section(
        "What changed",
        ("asset", "why", "result"),
        [(_name(entry.name), cell(entry.why), cell(entry.change)) for entry in report.rebuilt],
    ) or ["### What changed"]
    parts.append(_name(report.news))
    parts += _section(
        "Row account",
        ("asset", "from", "read", "kept", "dropped"),
        [
            (
                _name(entry.name),
                _name(entry.rows_from),
                entry.stats["rows_read"],
                entry.stats["rows_kept"],
                cell(figures.dropped(entry.stats)),
            )
            for entry in report.accounts
        ],
    )
    parts += _section(
        "Columns that were not read",
        ("source", "column or key", "rows"),
        [(_name(entry.name), cell(name), rows) for entry, name, rows in report.unread],
    )
    parts += _section(
        "Bytes per token",
        ("source", *map(_name, report.tokenizers)),
        [
            (
                _name(source),
                *(f"{own[name].bytes / own[name].tokens:.2f}" if name in own else "" for name in report.tokenizers),
            )
            for source, own in report.token_rates.items()
        ],
    )
    parts += _section(
        "Lengths",
        ("asset", "unit", "histogram, log scale", ""),
        [
            (_name(entry.name), lengths.unit, _sparkline(lengths), lengths.summary)
            for entry in entries
            if (lengths := entry.details.lengths)
        ],
    )
    parts += _section(
        "Packing efficiency",
        ("asset", "positions that hold tokens"),
        [(_name(entry.name), figures.share(entry.packing)) for entry in entries if entry.packing is not None],
    )
    return report.without_secrets("\n\n".join(parts))


def checks_as_markdown(report: Report) -> str:
    parts = _section(
        "Checks",
        ("asset", "", "check", "message"),
        [
            (_name(entry.name), _status(figures.verdict(result)), check, cell(result.message))
            for entry in report.entries
            for check, result in entry.checks.items()
        ],
    )
    return report.without_secrets("\n\n".join(parts))


def _section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    body = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    lines = [f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *body)]
    return [f"### {title}", "\n".join(lines)] if body else []


def _name(text: str) -> str:
    return text.replace("_", "\\_")


def _status(status: str) -> str:
    return status if status == "passed" else f"**{status.upper()}**"


def _sparkline(lengths: Lengths) -> str:
    return "".join(_LEVELS[round(count / max(lengths.counts) * (len(_LEVELS) - 1))] for count in lengths.counts)
