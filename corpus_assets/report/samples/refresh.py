"""Draws what the history lacks. All assets share one pass over the input files, and one allowance."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from corpus_assets.core.digests import Digests
from corpus_assets.core.engine import Engine
from corpus_assets.core.manifest import Asset
from corpus_assets.report.details import UNREADABLE
from corpus_assets.report.history import Version
from corpus_assets.report.samples.examples import Drawing
from corpus_assets.report.samples.reading import Reader
from corpus_assets.report.samples.token_rates import SourceSample

READING_SECONDS = 0.3
SHARE_OF_BUILD = 0.003  # A long build can spare more.
ALL_EXAMPLES, LEAST_EXAMPLES = 1000, 6  # of all assets together, and of one


def refresh_samples(engine: Engine, digests: Digests, assets: Mapping[str, tuple[Asset, Version]]) -> None:
    """Of the assets that are whole, each with what the history has of it."""
    if not assets:
        return
    built = {name: outcome for name, outcome in engine.outcomes.items() if outcome.status in ("built", "reused")}
    seconds = max(READING_SECONDS, SHARE_OF_BUILD * sum(outcome.seconds for outcome in built.values()))
    reader = Reader(replace(engine.job(next(iter(assets))), digests=digests), seconds, built)

    drawings = {}
    for name, (asset, version) in assets.items():
        if not version.samples.is_final:
            with suppress(*UNREADABLE):
                drawings[name] = Drawing(engine.store, asset, max(LEAST_EXAMPLES, ALL_EXAMPLES // len(assets)))
    tokenizers = [pair for pair in assets.values() if pair[0].manifest.kind == "tokenizer"]
    names = [name for name, each in engine.recipe.assets.items() if each.kind == "source" and not each.is_holdout]
    sources = {name: SourceSample(assets[name][0], len(names)) for name in names if name in assets}
    unmeasured = [
        (tokenizer, version, name)
        for tokenizer, version in tokenizers
        for name, sample in sources.items()
        if name not in version.token_rates or version.token_rates[name].sample != sample.name
    ]

    for name in dict.fromkeys(name for _, _, name in unmeasured):
        try:
            sources[name].choose(reader)
        except UNREADABLE:
            del sources[name]
    for firsts in (True, False):
        for drawing in drawings.values():
            drawing.choose(reader, firsts=firsts)
    reader.read()

    for name, drawing in drawings.items():
        with suppress(*UNREADABLE):
            assets[name][1].samples = drawing.samples(reader)
    for tokenizer, version, name in unmeasured:
        version.token_rates.pop(name, None)
        with suppress(*UNREADABLE):
            if name in sources and (rate := sources[name].rate_of(tokenizer)):
                version.token_rates[name] = rate
