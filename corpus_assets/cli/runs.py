"""`build`, `status` and `verify`."""

from __future__ import annotations

import threading
from contextlib import suppress

from corpus_assets.cli.terminal import Terminal, print_outcomes
from corpus_assets.core.engine import Engine, Outcome
from corpus_assets.core.settings import Recipe


def run_build(recipe: Recipe, names: list[str], *, as_json: bool, retrain: bool) -> int:
    with Terminal() as terminal, Engine(recipe, terminal, retrain=retrain) as engine:
        # Dagster takes a second to start on one core. The others hash the inputs meanwhile.
        head_start = threading.Thread(target=_head_start, args=(engine, names), daemon=True)
        head_start.start()
        from corpus_assets.orchestration.instance import materialize

        materialize(engine, names, ready=head_start.join)
    outcomes = {name: engine.outcomes.get(name) or Outcome("blocked") for name in names}
    print_outcomes(outcomes, as_json=as_json)
    return int(any(outcome.status not in ("built", "reused") for outcome in outcomes.values()))


def _head_start(engine: Engine, names: list[str]) -> None:
    with suppress(Exception):  # the build itself meets the same error, and reports it
        engine.prepare(names)


def run_status(recipe: Recipe, *, as_json: bool) -> None:
    with Terminal() as terminal:
        outcomes = Engine(recipe, terminal).status(list(recipe.assets))
    print_outcomes(outcomes, as_json=as_json)


def run_verify(recipe: Recipe, names: list[str], *, as_json: bool) -> int:
    with Terminal() as terminal, Engine(recipe, terminal) as engine:
        outcomes = {name: engine.verify(name) for name in names}
    print_outcomes(outcomes, as_json=as_json)
    return int(any(outcome.status != "passed" for outcome in outcomes.values()))
