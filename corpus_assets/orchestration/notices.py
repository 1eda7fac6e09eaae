"""What `corpus-assets status` and the last report know of each entry, as the graph shows it on the entry's node."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from corpus_assets.core.checks import damage_message, files_match_manifest
from corpus_assets.core.engine import Outcome
from corpus_assets.core.manifest import CheckResult
from corpus_assets.core.markdown import code, format_list
from corpus_assets.core.settings import Recipe

NOTICES_VARIABLE = "CORPUS_ASSETS_NOTICES"  # names the file through which `ui` hands them to Dagster's processes
FAILED = "FAILED"


class Notice(NamedTuple):
    label: str  # FAILED, waiting, stale or missing
    text: str
    group: str | None = None  # in place of its kind's, as only the names of groups can be read at every zoom


def as_description(text: str) -> str:
    return "\n\n".join(code(line, limit=2000) for line in text.splitlines())


def read_notices(path: str | None) -> dict[str, Notice]:
    with suppress(FileNotFoundError):
        if path:
            return {name: Notice(*fields) for name, fields in json.loads(Path(path).read_bytes()).items()}
    return {}


def culprits_of(recipe: Recipe, name: str, failed: Collection[str]) -> list[str]:
    """The failed entries that this one is built from."""
    return [key for key in recipe.select([name], with_inputs=True) if key in failed and key != name]


def with_fixes(checks: Mapping[str, CheckResult]) -> dict[str, CheckResult]:
    """The UI shows each check alone, so every one that damaged files have failed must name the fix itself."""
    files = checks.get(files_match_manifest.name)
    if files is None or files.passed:
        return dict(checks)
    return {
        check: result
        if result.passed or result is files
        else replace(result, message=f"{result.message}\n{damage_message(['Its files are damaged'])}")
        for check, result in checks.items()
    }


def known_failures(status: Outcome) -> dict[str, CheckResult]:
    """The blocking checks that the published asset is known to fail, by `verify` or by `status` itself."""
    failures = {check: result for check, result in status.checks.items() if result.blocking and not result.passed}
    if damage := [reason.removeprefix("damaged: ") for reason in status.reasons if reason.startswith("damaged: ")]:
        failures = {files_match_manifest.name: CheckResult(False, True, damage_message(damage))} | failures
    return with_fixes(failures)


def notices_for(recipe: Recipe, statuses: Mapping[str, Outcome], failures: Mapping[str, str]) -> dict[str, Notice]:
    """`failures` has the messages of the last report. An entry that is fresh and sound gets no notice."""
    notices: dict[str, Notice] = {}
    failed: list[str] = []
    for name, status in statuses.items():
        reported = failures.get(name, "")
        first_check = next((result.message for result in known_failures(status).values()), "")
        news = [message for message in (status.error, first_check) if message and message not in reported]
        if reported or news:
            failed.append(name)
            notices[name] = Notice(FAILED, "\n".join([*news, reported]).strip(), f"{FAILED}_{name}")
        elif culprits := culprits_of(recipe, name, failed):
            group = f"waiting_for_{'_and_'.join(culprits[:2])}"
            notices[name] = Notice("waiting", f"Waits for {format_list(culprits)}.", group)
        elif status.status != "fresh":
            notices[name] = Notice(status.status, f"To build: {'; '.join(status.reasons)}.")
    return notices
