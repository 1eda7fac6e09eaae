"""`build`, `status` and `verify`."""

from __future__ import annotations

import gc
import threading
from contextlib import closing, suppress

from corpus_assets.cli.terminal import Terminal, print_outcomes
from corpus_assets.core.engine import Engine, Outcome, stage_of
from corpus_assets.core.errors import CorpusError
from corpus_assets.core.settings import Recipe
from corpus_assets.orchestration.home import instance_home
from corpus_assets.orchestration.notices import culprits_of
from corpus_assets.report.location import page_path
from corpus_assets.report.page import write_report


def run_build(recipe: Recipe, names: list[str], *, as_json: bool, retrain: bool) -> int:
    error = None
    with Terminal() as terminal, Engine(recipe, terminal, retrain=retrain) as engine:
        # Dagster takes a second to start on one core. The others hash the inputs meanwhile.
        head_start = threading.Thread(target=_head_start, args=(engine, names), daemon=True)
        head_start.start()
        gc.disable()  # A collection would search all that the import makes, and free none of it.
        from corpus_assets.orchestration.instance import materialize

        gc.freeze()
        gc.enable()
        try:
            materialize(engine, names, ready=head_start.join)
        except CorpusError as outside_the_assets:
            error = str(outside_the_assets)
        outcomes = {name: engine.outcomes.get(name) or _blocked(engine, name) for name in names}
        published = [name for name, outcome in outcomes.items() if outcome.status in ("built", "reused")]
        notes = [] if as_json else [note for name in published if (note := _advice(engine, name))]
    notes += [] if error else [f"Report: {page_path(recipe.output)}"]
    print_outcomes(outcomes, as_json=as_json, error=error, notes=notes)
    return int(bool(error) or published != names)


def _advice(engine: Engine, name: str) -> str:
    advice = stage_of(engine.recipe.assets[name]).advice(*engine.as_published(name))
    return f"\n{name}: {advice.rstrip()}\n" if "\n" in advice else advice and f"{name}: {advice}"


def _head_start(engine: Engine, names: list[str]) -> None:
    with suppress(Exception):  # The build itself meets the same error, and reports it.
        engine.prepare(names)


def _blocked(engine: Engine, name: str) -> Outcome:
    failed = culprits_of(engine.recipe, name, [key for key, outcome in engine.outcomes.items() if outcome.error])
    return Outcome("blocked", reasons=[f"{key} failed" for key in failed])


def run_status(recipe: Recipe, *, as_json: bool) -> None:
    with Terminal() as terminal:
        engine = Engine(recipe, terminal)
        with closing(engine.digests):
            outcomes = engine.status(list(recipe.assets))
    print_outcomes(outcomes, as_json=as_json)


def run_verify(recipe: Recipe, names: list[str], *, as_json: bool) -> int:
    notes = []
    with Terminal() as terminal, Engine(recipe, terminal) as engine:
        outcomes = {name: engine.verify(name) for name in names}
        report = None
        try:
            report = write_report(engine)
            notes.append(f"Report: {page_path(recipe.output)}")
        except OSError as error:  # The checks' verdicts hold, even if they cannot be written down.
            terminal.begin("report")
            terminal.note(f"It could not be written: {error}.")
        if instance_home(recipe).exists():  # A history that is begun later learns of failures from `status`.
            from corpus_assets.orchestration.instance import record_verification

            try:
                record_verification(engine, report)
            except (CorpusError, OSError) as error:
                notes.append(f"The UI will not show these verdicts. {error}")
    print_outcomes(outcomes, as_json=as_json, notes=notes)
    return int(any(outcome.status != "passed" for outcome in outcomes.values()))
