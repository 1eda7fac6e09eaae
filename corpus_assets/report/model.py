"""What the report says of a whole recipe, whatever it is drawn in."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property

from corpus_assets.core.arrays import strings
from corpus_assets.core.checks import is_waiting
from corpus_assets.core.engine import Engine
from corpus_assets.core.manifest import CheckResult
from corpus_assets.core.markdown import counted, format_list, printable
from corpus_assets.core.output.store import Store
from corpus_assets.core.settings import Recipe
from corpus_assets.curation.rewrite.settings import Rewrite
from corpus_assets.curation.settings import Decontaminate
from corpus_assets.report import figures
from corpus_assets.report.entry import Entry
from corpus_assets.report.flow import Flow, flow_into
from corpus_assets.report.history import updated_history, write_history
from corpus_assets.report.origins import origins_of, row_inputs
from corpus_assets.report.samples.refresh import refresh_samples
from corpus_assets.report.samples.shapes import TokenRate
from corpus_assets.report.standing import standings
from corpus_assets.sources.text.redaction import KEY, redacted_texts

HASHED_BYTES = 64_000_000  # of files that no run has hashed; `status` reads the rest
STOPPED_VERIFICATION = "The verification was stopped"


@dataclass(frozen=True)
class Report:
    recipe: Recipe
    entries: list[Entry]
    removed: list[str]  # the entries that have left the recipe
    written_at: float
    is_unverified: bool  # a verification was stopped before its end

    def having(self, *statuses: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.status in statuses]

    def waiting_for(self, culprit: Entry) -> list[Entry]:
        return [entry for entry in self.having("blocked") if culprit in entry.culprits]

    @property
    def warnings(self) -> list[tuple[Entry, str, str]]:
        return [(entry, name, message) for entry in self.entries for name, message in entry.warnings.items()]

    @property
    def checks(self) -> list[CheckResult]:
        return [result for entry in self.entries for result in entry.checks.values()]

    @property
    def tally(self) -> str:
        parts = [f"{sum(result.passed for result in self.checks):,} of {counted(len(self.checks), 'check')} passed"]
        if self.warnings:
            parts.append(counted(len(self.warnings), "warning"))
        if pending := self.having("missing", "stale"):
            parts.append(f"{counted(len(pending), 'asset')} to build")
        return ", ".join(parts)

    @property
    def verdict(self) -> str:
        if failed := self.having("failed"):
            return f"{_names(failed)} failed"
        return STOPPED_VERIFICATION if self.is_unverified else self.tally

    @property
    def status(self) -> str:
        if self.having("failed") or self.is_unverified:
            return "failed"
        return "warning" if self.having("warning", "stale", "missing") else "passed"

    @property
    def headline(self) -> str:
        if self.status == "failed":
            return self.verdict
        if self.having("stale", "missing") or any(map(is_waiting, self.checks)):
            return "Build before you train"
        return (
            f"Safe to train on, with {counted(len(self.warnings), 'warning')}" if self.warnings else "Safe to train on"
        )

    @property
    def answer(self) -> str:
        """Whether it is safe to train on, in full."""
        unsound, failed = [each for each in self.entries if each.is_unsound], self.having("failed")
        sentences = [f"Do not train on {_names(unsound)}."] if unsound else []
        if unbuilt := [each for each in failed if not each.is_unsound]:
            sentences.append(f"No new version of {_names(unbuilt)} is published.")
        if blocked := self.having("blocked"):
            sentences.append(f"Waiting for {'it' if len(failed) == 1 else 'them'}: {_names(blocked)}.")
        if self.is_unverified:
            sentences.append("Not everything was checked. Run `corpus-assets verify` again.")
        if pending := self.having("stale", "missing"):
            sentences.append(f"Not up to date: {_names(pending)}.")
        if (
            sentences
            and (sound := [each for each in self.products if each.status == "passed"])
            and not self.is_unverified
        ):
            sentences.append(f"Safe to train on: {_names(sound)}.")
        return " ".join(sentences) or f"{self.tally}. Every asset is up to date."

    @cached_property
    def products(self) -> list[Entry]:
        """What a trainer is given, the largest first. A pack or an export of other tokens only repeats them."""
        tokens = [each for each in self.entries if each.training_tokens is not None and not _is_copy(each)]
        accounts = [each for each in self.accounts if each not in tokens and not each.is_barrier]
        rows = [each for each in accounts if each.settings.kind == "export" and not dict(each.settings)["dropped"]]
        if not tokens and not rows:
            used = {source for each in self.accounts for source in each.row_inputs}
            rows = [each for each in accounts if each not in used and each.settings.produces == "rows"]
        return [*sorted(tokens, key=lambda each: -(each.training_tokens or 0)), *rows]

    def copies_of(self, entry: Entry) -> list[Entry]:
        copies = (each for each in self.entries if _is_copy(each) and entry in each.row_inputs)
        return [each for each in copies if each.asset and each.asset.manifest.inputs.get(entry.name) == entry.sha256]

    def flow_into(self, entry: Entry) -> Flow | None:
        return flow_into(Store(self.recipe), entry.asset) if entry.asset and "rows_read" in entry.stats else None

    @property
    def rebuilt(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.record.rebuilt and entry.record.previous and entry.asset]

    @property
    def changed_at(self) -> float | None:
        versions = (entry.record.version for entry in self.entries if entry.record.rebuilt)
        return max((version.built_at for version in versions if version), default=None)

    @property
    def news(self) -> str:
        """What there is to say of the last change beside `rebuilt`."""
        sentences = []
        if new := [entry.name for entry in self.entries if entry.record.rebuilt and not entry.record.previous]:
            sentences.append(f"Built for the first time: {format_list(new, 8)}.")
        if self.removed:
            sentences.append(f"Removed from the recipe: {format_list(self.removed, 30)}.")
        if left := [name for name in self.removed if (self.recipe.output / name).exists()]:
            sentences.append(f"`corpus-assets clean RECIPE {left[0]}` removes such a folder.")
        return " ".join(sentences) or ("" if self.rebuilt else "No change is on record.")

    @property
    def accounts(self) -> list[Entry]:
        return [entry for entry in self.entries if "rows_read" in entry.stats]

    @cached_property
    def token_rates(self) -> dict[str, dict[str, TokenRate]]:
        """By source, and then by tokenizer."""
        rates: dict[str, dict[str, TokenRate]] = {entry.name: {} for entry in self.entries}
        for entry in self.entries:
            for source, rate in entry.record.version.token_rates.items() if entry.record.version else ():
                if source in rates and rate.tokens:
                    rates[source][entry.name] = rate
        return {source: own for source, own in rates.items() if own}

    @property
    def tokenizers(self) -> list[str]:
        return list(dict.fromkeys(name for own in self.token_rates.values() for name in own))

    @property
    def unread(self) -> list[tuple[Entry, str, int]]:
        """The most frequent of each source's unread columns and keys, with their row counts."""
        return [
            (entry, name, rows)
            for entry in self.entries
            for name, rows in list(entry.stats.get("unread_columns", {}).items())[: figures.MOST_ENTRIES]
        ]

    def without_secrets(self, text: str, key: str = KEY) -> str:
        """Messages, reasons and column names may quote data too. `key` is how the text spells a redacted key."""
        if not any(isinstance(each, Rewrite) and "redact_pii" in each.steps for each in self.recipe.assets.values()):
            return text
        return str(redacted_texts(strings([printable(text)]))[0].as_py()).replace(KEY, key)


def _is_copy(entry: Entry) -> bool:
    return "rows_read" not in entry.stats and len(entry.row_inputs) == 1


def _names(entries: list[Entry]) -> str:
    return format_list([entry.name for entry in entries])


def report_on(engine: Engine, *, is_unverified: bool = False) -> Report:
    """The whole recipe as it stands after what this engine has done. The caller holds the output's lock."""
    recipe, now = engine.recipe, time.time()
    stopped = {name for name, outcome in engine.outcomes.items() if outcome.status == "failed" and not outcome.error}
    is_unverified |= bool(stopped & engine.verified)
    published = {name: engine.store.published(name) for name in recipe.assets}
    history = updated_history(engine, published, now)
    digests = engine.known_digests(HASHED_BYTES)
    found = standings(engine, digests, is_stopped=is_unverified or bool(stopped))
    benchmarks = {name for each in recipe.assets.values() if isinstance(each, Decontaminate) for name in each.against}
    benchmarks -= {name for each in recipe.assets.values() for name in row_inputs(dict(each), recipe.assets)}
    entries: dict[str, Entry] = {}
    for name, settings in recipe.assets.items():
        inputs = [entries[key] for key in recipe.inputs_of(name)]
        role = "benchmark" if name in benchmarks else "held out" if settings.is_holdout else settings.kind
        origins = origins_of(recipe, name)
        entries[name] = Entry(name, settings, published[name], history[name], found[name], inputs, origins, role)
    if not stopped and not is_unverified:  # Whoever stops a run is not kept waiting.
        whole = (each for each in entries.values() if not each.standing.damage)
        versions = {
            each.name: (each.asset, each.record.version) for each in whole if each.asset and each.record.version
        }
        refresh_samples(engine, digests, versions)
    write_history(engine.store.output, history)
    removed = [name for name, record in history.items() if record.removed]
    return Report(recipe, list(entries.values()), removed, now, is_unverified)
