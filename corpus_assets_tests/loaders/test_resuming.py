"""A training run outlives the rebuilds of its data."""

import os
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from corpus_assets.core.engine import stage_of
from corpus_assets.core.output.cleaning import plan_cleaning, remove
from corpus_assets.loaders import LoaderError, SFTPackedDataset, TokenShardDataset
from corpus_assets.recipe import load_recipe
from corpus_assets_tests.project import documents, shard_project


@pytest.fixture
def shards(project):
    shard_project(project, count=60).build()
    return project.output / "shards"


def add_data(project, seed):
    project.jsonl(f"raw/{seed}.jsonl", documents(10, seed))
    project.build()


def clean(project, *names):
    remove(plan_cleaning(load_recipe(project.path), names).removed)


def batches(dataset, steps):
    return [dataset.training_batch(micro_step=step, batch_size=4)[0].tolist() for step in steps]


def versions(project, name):
    return {folder.name for folder in (project.output / ".versions" / name).glob("*/")}


def test_a_run_resumes_after_three_rebuilds_and_a_cleaning(project, shards):
    project.edit("megatron", kind="export", input="shards", format="megatron")
    project.build()
    job, asset = project.engine().as_published("megatron")
    printed = Path(re.search(r"--train-data-path (\S+)", stage_of(job.settings).advice(job, asset))[1] + ".bin")
    first, old_bytes = TokenShardDataset(shards), printed.read_bytes()
    unbroken = batches(first, range(56))
    for seed in (1, 2, 3):
        add_data(project, seed)
        assert printed.read_bytes() == old_bytes
    assert (len(versions(project, "shards")), len(versions(project, "megatron"))) == (3, 4)
    assert any("`corpus-assets clean` removes them" in note for note in project.notes)
    clean(project)
    assert not printed.exists()
    with pytest.raises(LoaderError, match=rf"{first.sha256[:12]} \(trained on\)"):
        batches(TokenShardDataset(shards), [28])
    assert batches(TokenShardDataset(shards, version=first.sha256[:8]), range(28, 56)) == unbroken[28:]
    restored = TokenShardDataset(shards)
    restored.load_state_dict(first.state_dict())
    assert batches(restored, range(28, 56)) == unbroken[28:]
    assert batches(TokenShardDataset(shards), range(3)) != unbroken[:3]
    clean(project, "shards")
    with pytest.raises(LoaderError, match="no version that is kept"):
        TokenShardDataset(shards, version=first.sha256)


def test_the_current_version_costs_no_second_copy_and_a_damaged_one_is_refused(project, shards):
    sha256 = TokenShardDataset(shards).sha256
    kept = project.output / ".versions/shards" / sha256[:12] / "train-00000.bin"
    assert kept.samefile(shards / "train-00000.bin")
    add_data(project, 1)
    kept.write_bytes(kept.read_bytes()[::-1])
    with pytest.raises(LoaderError, match="is damaged"):
        TokenShardDataset(shards, version=sha256)
    assert sha256[:12] in project.failed_checks("shards")["kept_versions_are_whole"]


def test_a_read_only_output_loads_and_cannot_tell_what_was_trained_on(project, shards, monkeypatch):
    add_data(project, 1)
    assert batches(TokenShardDataset(shards), [5])
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(Path, "touch", lambda _: open("/", "w"))  # noqa: SIM115
    assert batches(TokenShardDataset(shards), [0, 5])
    with pytest.raises(LoaderError, match="has the versions"):
        batches(TokenShardDataset(shards), [5])


def test_tokens_whose_tokenizer_was_replaced_say_so(project, shards):
    before = TokenShardDataset(shards)
    vocabulary = (project.output / "bpe/tokenizer.json").read_bytes()
    for seed in (1, 2, 3):
        project.jsonl("raw/web.jsonl", documents(60, seed))
        project.build("bpe", retrain=True)
    assert before.tokenizer_path.name in project.failed_checks("shards")["tokenizer_is_published"]
    with pytest.raises(LoaderError, match=before.tokenizer_path.name):
        TokenShardDataset(shards)
    path = TokenShardDataset(shards, version=before.sha256).tokenizer_path
    assert (path / "tokenizer.json").read_bytes() == vocabulary
    assert path.is_relative_to(project.output / ".versions")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stateful_dataloader_resumes_on_its_own_version(project, shards, workers):
    def loaders():
        sampled, indexed = TokenShardDataset(shards), TokenShardDataset(shards)
        return [
            StatefulDataLoader(sampled, batch_sampler=sampled.batch_sampler(stop=9, batch_size=4), num_workers=workers),
            StatefulDataLoader(indexed, batch_size=4, shuffle=True, num_workers=workers),
        ]

    states, rests = [], []
    for loader in loaders():
        running = iter(loader)
        next(running)
        states.append(loader.state_dict())
        rests.append([batch["input_ids"].tolist() for batch in running])
    add_data(project, 1)
    resumed = loaders()
    for loader, state in zip(resumed, states, strict=True):
        loader.load_state_dict(state)
    assert [batch["input_ids"].tolist() for batch in resumed[0]] == rests[0]
    with pytest.raises(LoaderError, match="Open the dataset with version="):
        next(iter(resumed[1]))


def test_a_copy_of_an_assets_folder_loads_and_nothing_is_written_beside_it(shards, tmp_path):
    copy = shutil.copytree(shards, tmp_path / "scratch/shards")
    assert batches(TokenShardDataset(copy), [3]) == batches(TokenShardDataset(shards), [3])
    assert os.listdir(copy.parent) == ["shards"]


def test_packed_conversations_have_the_loss_that_they_have_alone(built, tmp_path):
    data = SFTPackedDataset(built.output / "sft/train")
    torch.manual_seed(0)
    size = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=500, initializer_range=0.5, **size))
    records, total, count = data.records_of_step(micro_step=0, batch_size=4), 0, 0
    for record in records:
        row, edges = data[record], data.boundaries(record)
        for part in map(slice, edges, edges[1:]):
            if targets := int((row["labels"][part] != -100).sum()):
                total += model(row["input_ids"][None, part], labels=row["labels"][None, part]).loss.item() * targets
                count += targets
    alone = pytest.approx(total / count, rel=1e-5)
    assert model(**data.model_inputs(micro_step=0, batch_size=4)).loss.item() == alone
    assert model(**next(iter(DataLoader(data, batch_sampler=[records])))).loss.item() == alone
    assert (
        model(
            *data.training_batch(micro_step=0, batch_size=4)[:1],
            labels=data.training_batch(micro_step=0, batch_size=4)[1],
        ).loss.item()
        != alone
    )
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=1, per_device_train_batch_size=4, use_cpu=True, save_strategy="no", disable_tqdm=True
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=torch.utils.data.Subset(data, records))
    assert trainer.train().training_loss == alone
