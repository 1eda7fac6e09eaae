"""Weights by original source, and stages of training."""

from collections import Counter

import numpy as np
import pytest

from corpus_assets.core.errors import RecipeError
from corpus_assets.shards import budget, build
from corpus_assets_tests.project import documents


def curated(project, **entries):
    """`both` holds the rows of `web` and `code`."""
    for seed, name in enumerate(("web", "code")):
        project.jsonl(f"{name}.jsonl", documents(600, seed, words=15))
    shards = {"kind": "token_shards", "sources": ["both"], "tokenizer": "bpe", "context": 16}
    project.recipe(
        **{name: {"kind": "source", "files": f"{name}.jsonl", "validation": 0.05} for name in ("web", "code")},
        both={"kind": "near_dedup", "sources": ["web", "code"]},
        bpe={"kind": "tokenizer", "train_on": ["both"], "vocab_size": 400},
        **{name: fields if "kind" in fields else shards | fields for name, fields in entries.items()},
    )
    return project


def trained(project, name, split="train"):
    return [(row["source"], row["row"]) for row in project.table(f"{name}/{split}.documents.parquet")]


def test_sources_that_were_curated_together_are_weighted_apart(project):
    stats = curated(project, main={"train_tokens": 20_000, "weights": {"web": 3, "code": 1}}).build()["main"].stats
    tokens = Counter()
    for row in project.table("main/train.documents.parquet"):
        tokens[row["source"]] += row["length"]
    assert stats["source_tokens"] == tokens
    assert tokens["web"] / tokens.total() == pytest.approx(0.75, abs=0.01)
    assert stats["mix"]["web"]["obtained"] == pytest.approx(tokens["web"] / tokens.total(), abs=1e-6)
    assert stats["mix"]["code"]["epochs"] < stats["mix"]["web"]["epochs"] < 1


def test_a_source_without_a_weight_and_a_weight_without_a_source_are_refused(project):
    assert "Add code to `weights`" in curated(project, main={"train_tokens": 99, "weights": {"web": 1}}).error()
    for weights in ({"web": 1, "cod": 1}, {"web": 1, "both": 1}, {"bpe": 1}, {}):
        project.edit("main", weights=weights)
        with pytest.raises(RecipeError, match="should give a share"):
            project.build()


def test_a_build_that_swaps_the_weights_is_not_published(project, monkeypatch):
    numbers = budget.weight_numbers
    monkeypatch.setattr(budget, "weight_numbers", lambda *arguments: lambda frame: 1 - numbers(*arguments)(frame))
    assert "weight asks for" in curated(project, main={"train_tokens": 9000, "weights": {"web": 3, "code": 1}}).error()


@pytest.mark.parametrize("weights", [{}, {"weights": {"web": 1, "code": 1}}])
def test_stages_share_no_row_while_unused_ones_remain(project, weights):
    later = {"after": "main", "train_tokens": 10_000, **weights}
    curated(project, main={"train_tokens": 20_000}, anneal=later, rest={"after": ["main", "anneal"]}, whole={}).build()
    stages = [row for name in ("main", "anneal", "rest") for row in trained(project, name)]
    assert sorted(stages) == sorted(trained(project, "whole"))

    total = project.json("whole/asset.json")["stats"]["splits"]["train"]["tokens"]
    project.edit("anneal", train_tokens=total - 10_000)
    outcome = project.build("anneal")["anneal"]
    main, anneal = set(trained(project, "main")), trained(project, "anneal")
    assert (main | set(anneal), len(set(anneal))) == (set(trained(project, "whole")), len(anneal))
    assert outcome.stats["rows_used_earlier"] == len(main & set(anneal)) > 0
    assert "earlier stage" in outcome.checks["budget_is_met"].message


def test_a_stage_further_back_must_be_named(project):
    curated(project, a={"train_tokens": 99}, b={"after": "a", "train_tokens": 99}, c={"after": "b"})
    assert "Add a to `after`" in project.error()


def test_stages_share_their_tokenizer(project):
    other = {"kind": "tokenizer", "train_on": ["web"], "vocab_size": 300}
    curated(project, other=other, a={"train_tokens": 99}, b={"after": "a", "tokenizer": "other"})
    assert "the same `tokenizer`" in project.error()


@pytest.mark.parametrize("fields", [{}, {"train_tokens": 5000}])
def test_a_build_that_forgets_the_earlier_stage_is_not_published(project, monkeypatch, fields):
    monkeypatch.setattr(build, "follow_earlier_stages", lambda *_: lambda frame: np.zeros(len(frame), bool))
    assert "earlier stage" in curated(project, main={"train_tokens": 5000}, anneal={"after": "main", **fields}).error()


def test_no_stage_trains_on_what_another_holds_out_in_a_copy_of_the_text(project):
    curated(project, main={"sources": ["web"], "train_tokens": 5000}, anneal={"sources": ["code"], "after": "main"})
    project.jsonl("code.jsonl", documents(600, 0, words=15))
    project.edit("code", validation=0, test=0.3)
    dropped = project.build()["anneal"].stats["dropped"]
    rows = {
        (name, held): {row for split in splits for _, row in trained(project, name, split)}
        for name in ("main", "anneal")
        for held, splits in ((False, ["train"]), (True, ["validation", "test"]))
    }
    assert not rows["main", False] & (rows["anneal", False] | rows["anneal", True])
    assert not rows["anneal", False] & rows["main", True]
    assert dropped["used_earlier"]
