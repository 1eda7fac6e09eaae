"""What the report says, whatever it is drawn in."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from corpus_assets.core.checks import checks_of
from corpus_assets.core.engine import Engine, stage_of
from corpus_assets.core.manifest import Asset, CheckResult
from corpus_assets.core.markdown import format_list
from corpus_assets.core.settings import Recipe, Settings
from corpus_assets.report import figures
from corpus_assets.report.details import Details
from corpus_assets.report.history import Record, updated_history


@dataclass
class Entry:
    name: str
    settings: Settings
    asset: Asset | None
    record: Record
    inputs: list[Entry]
    seed: int  # the recipe's
    status: str = ""  # failed, blocked, missing, stale, warning or passed

    def __post_init__(self) -> None:
        conditions = {
            "failed": self.failure,
            "blocked": any(entry.status in ("failed", "blocked") for entry in self.inputs),
            "missing": not self.asset,
            "stale": self._is_stale(),
            "warning": self.failed_checks(blocking=False),
        }
        self.status = next((status for status, holds in conditions.items() if holds), "passed")

    def _is_stale(self) -> bool:
        """As far as can be told without reading the input files."""
        if not self.asset:
            return False
        manifest, stage = self.asset.manifest, stage_of(self.settings)
        then = manifest.fingerprint
        if self.settings.as_recorded(then.settings) != self.settings.as_json() or then.version != stage.version:
            return True
        if stage.seeded and then.seed != self.seed:
            return True
        return not stage.frozen and any(
            entry.status == "stale" or manifest.inputs.get(entry.name) != entry.sha256 for entry in self.inputs
        )

    def failed_checks(self, *, blocking: bool) -> dict[str, CheckResult]:
        checks = self.record.checks.items()
        return {name: result for name, result in checks if not result.passed and result.blocking == blocking}

    @property
    def failure(self) -> str:
        """The messages name the place and the fix."""
        failed = [
            f"Check {name} failed: {result.message}" for name, result in self.failed_checks(blocking=True).items()
        ]
        return "\n".join(filter(None, [self.record.error, *failed]))

    @property
    def consequence(self) -> str:
        if self.failed_checks(blocking=True):
            return "The published version fails these checks. Do not train on it."
        return "The last good version is still published." if self.asset else "Nothing was published."

    @property
    def sha256(self) -> str:
        return self.asset.manifest.sha256 if self.asset else ""

    @property
    def stats(self) -> dict[str, Any]:
        return self.asset.manifest.stats if self.asset else {}

    @property
    def bytes(self) -> int:
        return sum(file.bytes for file in self.asset.manifest.files.values()) if self.asset else 0

    @property
    def details(self) -> Details:
        return self.record.version.details if self.record.version else Details()

    @property
    def score(self) -> str:
        checks = self.record.checks.values()
        return f"{sum(result.passed for result in checks)}/{len(checks)}" if checks else ""

    @property
    def check_descriptions(self) -> dict[str, str]:
        return {check.name: check.description for check in checks_of(self.settings)}

    @property
    def mix(self) -> list[tuple[str, int, float]]:
        """Each source's training tokens, and their share."""
        tokens: dict[str, int] = self.stats.get("source_tokens", {})
        total = sum(tokens.values()) or 1
        return [(source, count, count / total) for source, count in tokens.items()]

    @property
    def packing(self) -> float | None:
        return self.stats.get("packing_efficiency")

    @property
    def rows_from(self) -> str:
        references = self.settings.references_in(dict(self.settings))
        names = [each.name for each in references if each.field not in ("tokenizer", "against")]
        return format_list(names, 6) or figures.counted(
            len(self.asset.manifest.fingerprint.external_inputs if self.asset else ()), "file"
        )

    @property
    def change(self) -> str:
        """How the published version differs from the one that it replaced."""
        previous = self.record.previous
        if previous is None:
            return self.sha256[:12]
        if previous.sha256 == self.sha256:
            return "the same bytes as before"
        counts = figures.difference(previous.stats, self.stats)
        return f"{previous.sha256[:12]} → {self.sha256[:12]}" + f", {counts}" * bool(counts)

    @property
    def why(self) -> str:
        return "; ".join(self.record.version.reasons) if self.record.version else ""


@dataclass(frozen=True)
class Report:
    recipe: Recipe
    entries: list[Entry]
    written_at: float

    def having(self, *statuses: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.status in statuses]

    @property
    def warnings(self) -> list[tuple[Entry, str, str]]:
        return [
            (entry, name, result.message)
            for entry in self.entries
            for name, result in entry.failed_checks(blocking=False).items()
        ]

    @property
    def rebuilt(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.record.rebuilt and entry.record.previous and entry.asset]

    @property
    def news(self) -> str:
        """What there is to say of the last build beside `rebuilt`."""
        if new := [entry.name for entry in self.entries if entry.record.rebuilt and not entry.record.previous]:
            return f"Built for the first time: {format_list(new, 30)}."
        return "" if self.rebuilt else "Nothing."

    @property
    def accounts(self) -> list[Entry]:
        return [entry for entry in self.entries if "rows_read" in entry.stats]

    @property
    def unread(self) -> list[tuple[Entry, str, int]]:
        """The most frequent of each source's unread columns and keys, with their row counts."""
        return [
            (entry, name, rows)
            for entry in self.entries
            for name, rows in list(entry.stats.get("unread_columns", {}).items())[: figures.MOST_ENTRIES]
        ]

    @property
    def checks(self) -> list[CheckResult]:
        return [result for entry in self.entries for result in entry.record.checks.values()]

    @property
    def verdict(self) -> str:
        if failed := self.having("failed"):
            return f"{format_list([entry.name for entry in failed])} failed"
        passed = sum(result.passed for result in self.checks)
        parts = [f"{passed:,} of {figures.counted(len(self.checks), 'check')} passed"]
        if self.warnings:
            parts.append(figures.counted(len(self.warnings), "warning"))
        if pending := self.having("missing", "stale"):
            parts.append(f"{figures.counted(len(pending), 'asset')} to build")
        return ", ".join(parts)


def report_on(engine: Engine) -> Report:
    """The whole recipe as it stands after what this open engine has done."""
    published = {name: engine.store.published(name) for name in engine.recipe.assets}
    history = updated_history(engine.store.output, published, engine.outcomes)
    entries: dict[str, Entry] = {}
    for name, settings in engine.recipe.assets.items():
        inputs = [entries[key] for key in engine.recipe.inputs_of(name)]
        entries[name] = Entry(name, settings, published[name], history[name], inputs, engine.recipe.seed)
    return Report(engine.recipe, list(entries.values()), time.time())
