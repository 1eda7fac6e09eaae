import gc
import json
import pickle
import shutil

import numpy as np
import pytest
from cloudpickle import dumps

from corpus_assets.core.parallel import workers
from corpus_assets.kinds import KINDS
from corpus_assets.loaders import DocumentPackDataset, FeatureBank, SFTPackedDataset, TokenShardDataset
from corpus_assets.orchestration.instance import open_instance
from corpus_assets.recipe import load_recipe
from corpus_assets.shards import assembly
from corpus_assets.shards import build as shards_build
from corpus_assets_tests.banks.samples import rows_by_text
from corpus_assets_tests.project import small_tables
from corpus_assets_tests.release.released import (
    GOLDEN,
    HERE,
    built_from_scratch,
    changed,
    hashes_of,
    released_project,
    unexplained,
)
from corpus_assets_tests.sft.packs import arrays


@pytest.fixture
def released(tmp_path):
    return released_project(tmp_path / "released")


@pytest.fixture
def golden():
    return json.loads(GOLDEN.read_text())


def run_ids(project):
    with open_instance(load_recipe(project.path)) as instance:
        return {run.run_id: len(instance.all_logs(run.run_id)) for run in instance.get_runs()}


def test_every_kind_builds_its_golden_bytes(tmp_path, golden):
    assert {asset["kind"] for asset in golden.values()} == set(KINDS)
    assert hashes_of(built_from_scratch(tmp_path)) == golden


@pytest.mark.parametrize("pool", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_bytes_do_not_depend_on_how_tables_are_partitioned(tmp_path, monkeypatch, golden, pool):
    """Every task is pickled, as it would be for a worker, or is really sent to one."""
    monkeypatch.setattr(shards_build, "needs_runs", lambda *_: True)
    monkeypatch.setattr(assembly, "RUN_BYTES", 20_000)
    if pool:
        monkeypatch.setattr(workers, "INLINE_COST", 0)
        monkeypatch.setattr(workers, "BUNDLE_COST", 1)
    else:
        run = workers._run
        monkeypatch.setattr(workers, "_run", lambda *task: pickle.loads(pickle.dumps(run(*pickle.loads(dumps(task))))))
    with small_tables(40):
        project = built_from_scratch(tmp_path, workers=2 if pool else 1)
    assert hashes_of(project) == golden
    gc.collect()
    assert not list((project.output / ".staging").iterdir())


def test_bytes_differ_from_the_release_only_with_a_raised_version_and_an_upgrade_step(released, golden):
    before = hashes_of(released)
    assert unexplained(before, golden) == []
    news = (HERE.parent.parent / "CHANGELOG.md").read_text().partition("## 0.1.0")[0]
    raised = [name for name in before if golden[name]["version"] > before[name]["version"]]
    assert {
        kind for name in [*raised, *changed(before, golden)] if f"`{(kind := golden[name]['kind'])}`" not in news
    } == set()


def test_a_released_output_verifies(released):
    before = hashes_of(released)
    with released.engine() as engine:
        outcomes = {name: engine.verify(name) for name in before}
    assert {name: outcome.error for name, outcome in outcomes.items() if outcome.status != "passed"} == {}
    messages = [result.message for outcome in outcomes.values() for result in outcome.checks.values()]
    assert [message for message in messages if message.startswith("Not rerun")] == []
    assert hashes_of(released) == before


def test_a_released_output_loads(released):
    output = released.output
    stream = np.fromfile(output / "shards/train-00000.bin", "<u2")
    assert TokenShardDataset(output / "shards")[1]["input_ids"].tolist() == stream[64:128].tolist()
    assert SFTPackedDataset(output / "sft/train")[0]["input_ids"].tolist() == arrays(released)[0][:256].tolist()
    for name in ("pack", "old_pack", "packs"):
        assert len(DocumentPackDataset(output / name)) > 5
    for name in ("bank", "banks"):
        rows = rows_by_text(output / name)
        assert [row.tobytes() for row in FeatureBank(output / name).lookup(rows)] == list(rows.values())


def test_a_released_output_keeps_its_order_of_batches(released):
    output = released.output
    datasets = TokenShardDataset(output / "shards"), DocumentPackDataset(output / "pack")
    found = [
        data.training_batch(micro_step=3, batch_size=2, seed=1)[0][:, 20:23].tolist()
        for data in (*datasets, SFTPackedDataset(output / "sft/train"))
    ]
    assert found == [[[387, 375, 317], [300, 5, 4]], [[283, 300, 266], [264, 287, 331]], [[2, 88, 86], [86, 76, 86]]]


def test_a_released_output_rebuilds_to_the_golden_bytes_and_keeps_its_history(released, golden):
    history = run_ids(released)
    result = released.cli("build", "--json")
    assert result.returncode == 0, result.stderr
    # Shards whose tokens are unchanged keep their order of batches, which their manifest records.
    assert {golden[name]["kind"] for name in changed(hashes_of(released), golden)} == {"token_shards", "export"}
    assert hashes_of(released)["shards"]["files"] | {"corpus_manifest.json": ""} == golden["shards"]["files"] | {
        "corpus_manifest.json": ""
    }
    assert json.loads(result.stdout)["assets"]["bank"]["work"]["rows_encoded"] == 0
    after = run_ids(released)
    assert len(after) == 2
    assert history.items() < after.items()


def test_new_data_keeps_a_released_vocabulary_and_feature_rows(released):
    vocabulary, rows = (released.output / "bpe/tokenizer.json").read_bytes(), rows_by_text(released.output / "bank")
    released.jsonl("raw/web/new.jsonl", [f"quite other words {number} " * 20 for number in range(50)])
    with open(released.root / "raw/episodes/train.jsonl", "a") as episodes:
        episodes.write('{"query": "new", "candidates": []}\n')
    for name in ("bpe", "bank"):  # what is in .kept must be enough
        shutil.rmtree(released.output / name)
    outcomes = released.build("shards", "bank")
    assert (released.output / "bpe/tokenizer.json").read_bytes() == vocabulary
    assert rows.items() < rows_by_text(released.output / "bank").items()
    assert outcomes["bank"].work["rows_encoded"] == 1


def test_an_upgrade_gains_a_lock_and_versions_and_keeps_the_order_of_batches(released, tmp_path):
    def batch(project):
        return TokenShardDataset(project.output / "shards").training_batch(micro_step=3, batch_size=9)[0].tolist()

    before, old = batch(released), hashes_of(released)
    released.build("shards")
    assert batch(released) == before
    assert len(list((released.output / ".versions/bpe").glob("*/"))) == 2
    shutil.rmtree(released.output)
    released.build("shards")
    assert (batch(released), hashes_of(released)["shards"]["files"]) == (before, old["shards"]["files"])
