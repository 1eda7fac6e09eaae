"""`show --step`, against what the loaders give to each rank."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer
from torch.utils.data import DataLoader
from typer.testing import CliRunner

from corpus_assets.cli.app import app
from corpus_assets.cli.tracing import Step, trace_step
from corpus_assets.core.errors import RecipeError
from corpus_assets.loaders import DocumentPackDataset, PreferenceDataset, SFTPackedDataset, TokenShardDataset
from corpus_assets.shards import format as shard_format
from corpus_assets.sources.formats import base
from corpus_assets_tests.packs.made_elsewhere import write_pack
from corpus_assets_tests.project import Project, documents

BATCH, RANKS, SEED = 3, 2, 5


def rows_of(name, count, seed):
    return [{"id": f"{name}-{n}", "text": text} for n, text in enumerate(documents(count, seed, words=15))]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tracing"))
    project.jsonl("web.jsonl", rows_of("web", 60, 0))
    project.jsonl("books.jsonl", rows_of("books", 40, 1))
    pairs = [
        {"id": f"chat-{n}", "prompt": f"Q{n}", "chosen": "yes " * (1 + n % 5), "rejected": "no"} for n in range(40)
    ]
    project.jsonl("chat.jsonl", pairs)
    tokens = {"tokenizer": "bpe", "context": 64, "shard_tokens": 1024}
    project.recipe(
        **{name: {"kind": "source", "files": f"{name}.jsonl", "validation": 0.1} for name in ("web", "books", "chat")},
        bpe={"kind": "tokenizer", "train_on": "web", "vocab_size": 400},
        shards={"kind": "token_shards", "sources": "web", "bos": True, **tokens},
        more={"kind": "token_shards", "sources": "books", "bos": True, **tokens},
        pack={"kind": "document_pack", "shards": "shards", "max_seq_len": 64, "epochs": 1},
        second={"kind": "document_pack", "shards": "more", "max_seq_len": 64, "epochs": 1},
        merged={"kind": "merged_pack", "packs": ["pack", "second"], "epochs": 1},
        sft={"kind": "sft_pack", "sources": "chat", "tokenizer": "bpe", "sequence_length": 128},
        pairs={"kind": "preference_pack", "sources": "chat", "tokenizer": "bpe"},
    )
    with pytest.MonkeyPatch.context() as patch:  # Files of many pieces and blocks, and indexes of many row groups.
        patch.setattr(base, "PIECE_BYTES", 1500)
        patch.setattr(base, "BLOCK_BYTES", 500)
        patch.setattr(shard_format, "ROW_GROUP", 7)
        project.build()
        assert pq.read_metadata(project.output / "shards/train.documents.parquet").num_row_groups > 5
        yield project


@pytest.fixture
def copy(built, tmp_path):
    return Project(shutil.copytree(built.root, tmp_path / "copy"))


def traced(project, name, number, version=None, seed=SEED):
    return trace_step(project.engine().job(name), Step(number, BATCH, RANKS, seed), version).documents


def decode(project, ids):
    return Tokenizer.from_file(str(project.output / "bpe/tokenizer.json")).decode(list(ids), skip_special_tokens=False)


def original(project, document):
    return json.loads((project.root / document.file).read_text().splitlines()[document.row])


@pytest.mark.parametrize("name", ["shards", "pack", "merged", "sft"])
def test_each_rank_gets_the_documents_of_its_own_batch(built, name):
    opened = {"shards": TokenShardDataset, "sft": lambda path: SFTPackedDataset(path / "train")}
    dataset = opened.get(name, DocumentPackDataset)(built.output / name)
    for number in (0, 1, len(dataset) // (BATCH * RANKS), 977):  # the third spans two epochs
        found = traced(built, name, number)
        for rank in range(RANKS):
            batch = dataset.training_batch(
                micro_step=number, batch_size=BATCH, rank=rank, world_size=RANKS, seed=SEED, position_ids=True
            )
            ids, labels, positions = (tensor.numpy().reshape(-1) for tensor in batch)
            cuts = np.flatnonzero(positions == 0)[1:]
            parts = zip(np.split(ids, cuts), np.split(labels, cuts), strict=True)
            # Padding has no labels. Nor has a document's first token, with which a window of shards may end.
            expected = [part for part, own in parts if (own != -100).any() or (name, len(part)) == ("shards", 1)]
            own = [document for document in found if document.rank == rank]
            assert [(each.text_in_step, each.tokens_in_step) for each in own] == [
                (decode(built, part), len(part)) for part in expected
            ]
        for document in found:
            row = original(built, document)
            assert (document.id, document.source) == (row["id"], row["id"].partition("-")[0])
            assert document.text == row["text"] if "text" in row else f"{row['prompt']}<" in document.text
            assert document.text_in_step.strip("\ufffd") in f"<|bos|>{document.text}<|eos|>"


def test_a_preference_pack_is_traced_as_an_unshuffled_loader_reads_it(built):
    batches = list(DataLoader(PreferenceDataset(built.output / "pairs"), BATCH * RANKS, collate_fn=list))
    for number, batch in enumerate(batches * 2):
        for slot, (example, document) in enumerate(zip(batch, traced(built, "pairs", number, seed=0), strict=True)):
            assert all(decode(built, ids) in document.text for ids in example.values())
            assert f"{original(built, document)['prompt']}<" in decode(built, example["prompt_ids"])
            assert (document.rank, document.id) == (slot // BATCH, original(built, document)["id"])
    with pytest.raises(RecipeError, match="Remove --seed"):
        traced(built, "pairs", 0)


@pytest.mark.slow
def test_an_imported_pack_gives_ids_until_the_recipe_has_its_tokenizer(copy):
    write_pack(copy.root / "theirs", [[10 + n, 50, 2] for n in range(9)])
    shutil.copytree(copy.output / "pack", copy.root / "ours", ignore=shutil.ignore_patterns("asset.json"))
    for name in ("theirs", "ours"):
        copy.edit(name, kind="imported_pack", path=name)
    copy.build("theirs", "ours")
    for name, spell in (("theirs", lambda ids: " ".join(map(str, ids))), ("ours", lambda ids: decode(copy, ids))):
        ids, labels = DocumentPackDataset(copy.output / name).training_batch(micro_step=1, batch_size=6, seed=SEED)
        assert [(each.file, each.row, each.text) for each in traced(copy, name, 1)] == [
            (f"{name}/tokens.npy", None, spell(row[own != -100].tolist())) for row, own in zip(ids, labels, strict=True)
        ]


def test_an_earlier_version_is_traced_after_its_file_has_changed(copy):
    before, version = traced(copy, "shards", 2), copy.json("shards/asset.json")["sha256"]
    TokenShardDataset(copy.output / "shards").training_batch(micro_step=0, batch_size=1)
    rows = rows_of("web", 70, 0)
    rows[before[0].row] = {"id": "another", "text": "Another row stands here now."}
    copy.jsonl("web.jsonl", rows)
    copy.build("shards")
    assert traced(copy, "shards", 2) != before
    assert f"Runs have also trained on {version[:12]}" in copy.notes[-1]
    for document in before:
        document.id = None if document.row == before[0].row else document.id
    assert traced(copy, "shards", 2, version[:8]) == before
    assert "their files have changed" in copy.notes[-1]
    assert [path.stem for path in copy.output.glob(".versions/shards/*.trained")] == [version[:12]]


def test_ids_and_texts_stay_redacted(copy):
    copy.jsonl("web.jsonl", [{"id": f"ann{n}@mail.org", "text": f"{n} write to bob@mail.org"} for n in range(30)])
    copy.edit("tidy", kind="rewrite", sources="web", steps="redact_pii")
    copy.edit("shards", sources="tidy")
    copy.build("shards")
    found = traced(copy, "shards", 0)
    assert {each.id for each in found} == {"email@example.com"}
    assert "mail.org" not in repr(found)


@pytest.mark.slow
def test_the_command(built):
    arguments = ["shards", "--step", "4", "--batch-size", str(BATCH), "--world-size", str(RANKS), "--seed", str(SEED)]
    expected = traced(built, "shards", 4)
    printed = json.loads(built.cli("show", *arguments, "--json").stdout)["documents"]
    keys = ("source", "file", "row", "id", "rank", "text")
    assert [[each[key] for key in keys] for each in printed] == [[getattr(e, key) for key in keys] for e in expected]
    last = expected[-1]
    heading = f"rank 1  record {last.record}  source web  file web.jsonl  row {last.row}  id {last.id}"
    assert heading in built.cli("show", *arguments).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("shards --step 1", "needs --batch-size"),
        ("shards 3 --step 1 --batch-size 2", "no INDEX"),
        ("shards --version abc", "go with --step"),
        ("shards --step 1 --batch-size 2 --version abc", "no version that is kept"),
        ("bpe --step 1 --batch-size 2", "Choose from: shards, more, pack"),
    ],
)
def test_mistakes_are_explained(built, arguments, message, monkeypatch):
    monkeypatch.setattr("corpus_assets.cli.show.Terminal", lambda: nullcontext(built))
    assert message in str(CliRunner().invoke(app, ["show", str(built.path), *arguments.split()]).exception)
