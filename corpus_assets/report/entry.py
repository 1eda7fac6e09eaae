"""What the report says of one entry."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from corpus_assets.core.checks import checks_of, damage_message, files_match_manifest, is_waiting
from corpus_assets.core.manifest import Asset, CheckResult
from corpus_assets.core.markdown import counted, format_list
from corpus_assets.core.settings import Settings
from corpus_assets.curation.filter.settings import Filter
from corpus_assets.curation.filter.thresholds import RULE_SETS
from corpus_assets.report import figures
from corpus_assets.report.details import Details
from corpus_assets.report.history import Record
from corpus_assets.report.origins import row_inputs
from corpus_assets.report.standing import Standing

MOST_DIFFERENCES = 8


@dataclass(eq=False)
class Entry:
    name: str
    settings: Settings
    asset: Asset | None
    record: Record
    standing: Standing
    inputs: list[Entry] = field(repr=False)
    origins: list[str]  # the entries that its rows first come from
    role: str  # its kind or, if it is never trained on, `benchmark` or `held out`

    @cached_property
    def checks(self) -> dict[str, CheckResult]:
        """The latest verdicts on the published version."""
        checks = dict(self.record.checks)
        if self.standing.damage:
            checks[files_match_manifest.name] = CheckResult(False, True, damage_message(self.standing.damage))
        return checks

    def failed_checks(self, *, blocking: bool) -> dict[str, CheckResult]:
        return {name: each for name, each in self.checks.items() if not each.passed and each.blocking == blocking}

    @cached_property
    def is_unsound(self) -> bool:
        return bool(self.failed_checks(blocking=True))

    @cached_property
    def culprits(self) -> list[Entry]:
        """The failed entries that it waits for."""
        found = ([each] if each.status == "failed" else each.culprits for each in self.inputs)
        return list(dict.fromkeys(culprit for own in found for culprit in own))

    @cached_property
    def failure(self) -> str:
        """The messages name the place and the fix."""
        failed = self.failed_checks(blocking=True)
        lines = [f"Check {name} failed: {result.message}" for name, result in failed.items()]
        if len(failed) > 1 and next(iter(failed)) == files_match_manifest.name:  # The damage explains the others.
            lines[1:] = [f"Also failed: {format_list(list(failed)[1:], 20)}."]
        return "\n".join(filter(None, [self.record.error or self.standing.error, *lines]))

    @property
    def warnings(self) -> dict[str, str]:
        failed = self.failed_checks(blocking=False).items()
        return {name: each.message for name, each in failed if not (is_waiting(each) and self.culprits)}

    @cached_property
    def status(self) -> str:
        conditions = {
            "failed": self.failure,
            "blocked": self.culprits,
            "missing": not self.asset,
            "stale": not self.standing.is_fresh,
            "warning": self.warnings,
        }
        return next((status for status, holds in conditions.items() if holds), "passed")

    @property
    def consequence(self) -> str:
        """What its status means for someone who wants to train."""
        if self.is_unsound:
            return "The published version fails its checks. Do not train on it."
        if self.status == "missing":
            return "It was built before, and is gone. Build again." if self.record.previous else "Not built yet."
        sentences = []
        if self.status == "blocked":
            sentences.append(f"Waits for {format_list([each.name for each in self.culprits])}, which failed.")
        if self.status in ("failed", "blocked") and not self.asset:
            return " ".join([*sentences, "Nothing is published."])
        if self.status in ("failed", "blocked") and self.standing.is_compared:
            sentences.append(
                "Its own published files are whole." if sentences else "The last good version is still published."
            )
        if self.standing.reasons:
            sentences.append(f"Out of date: {'; '.join(self.standing.reasons)}.")
        return " ".join(sentences)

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
        """Beside a failed build, the checks are those of the version before it."""
        score = f"{sum(result.passed for result in self.checks.values())}/{len(self.checks)}" if self.checks else ""
        return f"{score} earlier" if score and self.status == "failed" and not self.is_unsound else score

    @property
    def check_descriptions(self) -> dict[str, str]:
        return {check.name: check.description for check in checks_of(self.settings)}

    def rule_for(self, reason: str) -> str:
        """What a filter asked of the rows that it dropped for this reason, when it was built."""
        if not self.asset or not isinstance(self.settings, Filter) or self.asset.manifest.kind != "filter":
            return ""
        recorded = Filter.as_recorded(self.asset.manifest.fingerprint.settings)
        rules = RULE_SETS.get(recorded.get("quality", ""), {}) | recorded.get("thresholds", {})
        rule = rules.get(reason, recorded.get(reason, ""))
        return ", ".join(rule) if isinstance(rule, list) else str(rule)

    @property
    def training_tokens(self) -> int | None:
        return figures.training_tokens(self.stats)

    @cached_property
    def row_inputs(self) -> list[Entry]:
        names = row_inputs(dict(self.settings), [each.name for each in self.inputs])
        return [each for each in self.inputs if each.name in names]

    @property
    def is_barrier(self) -> bool:
        return self.role != self.settings.kind

    @cached_property
    def data_inputs(self) -> list[Entry]:
        """Its inputs but for those that only bar rows from it: benchmarks, and the holdouts that it does not name."""
        named = self.settings.references_in(dict(self.settings))
        names = {each.name for each in named if each.field not in ("against", "after")}
        return [each for each in self.inputs if each.name in names]

    @cached_property
    def source_tokens(self) -> dict[str, int]:
        """Training tokens by original source. Empty where that is not known."""
        if self.training_tokens is None or not self.asset:
            return {}
        if self.details.source_tokens is not None:
            return self.details.source_tokens
        if "rows_read" in self.stats and set(own := self.stats.get("source_tokens", {None: 0})) <= set(self.origins):
            return dict(own)
        if any(self.asset.manifest.inputs.get(each.name) != each.sha256 for each in self.row_inputs):
            return dict(self.stats.get("source_tokens", {})) if "rows_read" in self.stats else {}
        if len(self.origins) == 1:
            return {self.origins[0]: self.training_tokens}
        return dict(sum((Counter(each.source_tokens) for each in self.row_inputs), Counter()))

    @property
    def mix(self) -> list[tuple[str, int, float]]:
        """Each source's training tokens and their share, the largest first."""
        total = sum(self.source_tokens.values()) or 1
        ranked = sorted(self.source_tokens.items(), key=lambda item: -item[1])
        return [(source, count, count / total) for source, count in ranked]

    @property
    def packing(self) -> float | None:
        return self.stats.get("packing_efficiency")

    @property
    def rows_from(self) -> str:
        files = self.stats.get("files", len(self.asset.manifest.fingerprint.external_inputs) if self.asset else 0)
        return format_list([each.name for each in self.row_inputs], 6) or counted(files, "file")

    @property
    def change(self) -> str:
        """How the published version differs from the one that it replaced."""
        if not (previous := self.record.previous):
            return "the first version"
        if previous.sha256 == self.sha256:
            return "the same bytes as before"
        return (
            format_list(figures.differences(previous.stats, self.stats), MOST_DIFFERENCES)
            or "other bytes, the same counts"
        )

    @property
    def why(self) -> str:
        return "; ".join(self.record.version.reasons) if self.record.version else ""
