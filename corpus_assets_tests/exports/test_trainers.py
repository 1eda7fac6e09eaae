"""Other projects' own readers, given the config lines that we print."""

import json
import subprocess
from pathlib import Path

import pytest

from corpus_assets_tests.exports.expected import config_lines, conversations, flat

PEERS_PYTHON = Path(__file__).parents[2] / ".venv-peers/bin/python"


def peer(folder, script, *arguments):
    """Runs the script where the peers are installed, and gives the value of its variable `found`."""
    code = f"import json, sys\n{script}\nprint(json.dumps(found))"
    result = subprocess.run(
        [PEERS_PYTHON, "-c", code, *map(str, arguments)], capture_output=True, text=True, cwd=folder
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


MEGATRON = """
from megatron.core.datasets.indexed_dataset import IndexedDataset
datasets = [IndexedDataset(path.removesuffix(".idx")) for path in sys.argv[1:]]
found = [[dataset[int(first)].tolist() for first in dataset.document_indices[:-1]] for dataset in datasets]
"""


@pytest.mark.peers
def test_megatron_core_returns_our_documents(built, wide, tmp_path):
    cases = [(built, "train"), (built, "validation"), (built, "test"), (wide, "train")]
    paths = [next(project.output.glob(f"megatron/{split}-*.idx")) for project, split in cases]
    assert peer(tmp_path, MEGATRON, *paths) == [project.records("shards", split) for project, split in cases]


DATATROVE = """
import humanize
from datatrove.utils.dataset import DatatroveFileDataset, DatatroveFolderDataset
found = []
for folder in sys.argv[1:]:
    first, count, spelled = open(f"{folder}/train.ds.metadata").read().split("\\n")
    assert spelled == humanize.metric(int(count), unit="T")
    options = {"token_size": int(first.split("|")[1]), "return_positions": True}
    whole = DatatroveFileDataset(f"{folder}/train.ds", int(count) - 1, **options)[0]
    windows = DatatroveFolderDataset(folder, 3, filename_pattern="*.ds", **options)
    ids = [windows[number]["input_ids"].tolist() for number in range(len(windows))]
    found.append([whole["input_ids"].tolist(), whole["positions"].tolist(), sum(ids, [])])
"""


@pytest.mark.peers
def test_datatrove_returns_our_documents(built, wide, tmp_path):
    (tmp_path / "built").symlink_to(built.output)  # datatrove takes brackets in a path for a pattern
    found = peer(tmp_path, DATATROVE, tmp_path / "built/nanotron/train", wide.output / "nanotron/train")
    for project, (ids, positions, windows) in zip((built, wide), found, strict=True):
        records = project.records("shards")
        assert (ids, positions) == (flat(records), flat(range(len(record)) for record in records))
        assert windows == ids[: len(ids) // 4 * 4]


OLMO = """
from olmo_core.data.utils import iter_document_indices
dataset = dataset_config.build()
dataset.prepare()
items = [dataset[number] for number in range(len(dataset))]
found = {key: [item[key].tolist() for item in items] for key in ("input_ids", "label_mask") if key in items[0]}
scan = {"eos_token_id": dataset.eos_token_id, "dtype": dataset.dtype}
for key, options in (("listed", {}), ("scanned", scan)):
    found[key] = [int(end - start) for start, end in iter_document_indices(dataset.paths[0], **options)]
"""


@pytest.mark.peers
def test_olmo_core_returns_our_documents(built, wide, tmp_path):
    for project, length in ((built, 64), (wide, 4)):
        found, records = peer(tmp_path, config_lines(project, "olmo") + OLMO), project.records("shards")
        assert found["listed"] == found["scanned"] == [len(record) for record in records]
        assert flat(found["input_ids"]) == flat(records)[: len(flat(records)) // length * length]


@pytest.mark.peers
def test_olmo_core_trains_on_our_targets_only(built, tmp_path):
    found, (ids, labels) = peer(tmp_path, config_lines(built, "sft_olmo") + OLMO), conversations(built)
    assert found["listed"] == [len(each) for each in ids]
    pairs = zip(found["input_ids"], found["label_mask"], strict=True)
    rows = [" ".join(str(token if kept else -100) for token, kept in zip(*pair, strict=True)) for pair in pairs]
    assert all(any(" ".join(map(str, each)) in row for row in rows) for each in labels)
    assert sum(flat(found["label_mask"])) == sum(label != -100 for label in flat(labels))


@pytest.mark.parametrize("name", ["sft_parquet", pytest.param("parquet", marks=pytest.mark.slow)])
def test_trls_trainer_takes_a_step(built, name, tmp_path, monkeypatch):
    import datasets
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    pasted = {}
    exec(config_lines(built, name), pasted)
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=500, **size))
    before = model.lm_head.weight.detach().clone()
    trainer = SFTTrainer(
        model,
        SFTConfig(tmp_path, max_steps=1, use_cpu=True, bf16=False, save_strategy="no", **pasted["sft_settings"]),
        train_dataset=pasted["dataset"]["train"],
        processing_class=AutoTokenizer.from_pretrained(pasted["tokenizer_folder"]),
    )
    assert 5 < trainer.train().training_loss < 7  # about ln 500
    assert not model.lm_head.weight.equal(before)
    if name == "sft_parquet":
        batch, (ids, labels) = trainer.data_collator([trainer.train_dataset[0]]), conversations(built)
        count = len(trainer.train_dataset[0]["seq_lengths"])
        assert count > 1
        assert batch["labels"][0].tolist() == flat(labels[:count])
        assert batch["position_ids"][0].tolist() == flat(range(len(each)) for each in ids[:count])
