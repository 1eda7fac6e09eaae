import hashlib
import json
import os
import shutil
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from corpus_assets.core.arrays import offsets_of
from corpus_assets.core.parallel import workers
from corpus_assets.core.tables import Frame, Table
from corpus_assets.rows.results import ItemFile, ItemFiles
from corpus_assets.shards import assembly
from corpus_assets.shards.format import read_spans, write_index
from corpus_assets.shards.survey import Surveyor
from corpus_assets.sources.format import read_files
from corpus_assets.tokenizer.format import TokenizerInfo
from corpus_assets_tests.project import Project, documents, shard_project, small_tables

SPLITS = ("train", "validation", "test")


def decoded(project, split="train"):
    tokenizer = Tokenizer.from_file(str(project.output / "bpe/tokenizer.json"))
    return [tokenizer.decode(ids[:-1], skip_special_tokens=False) for ids in project.records("shards", split)]


def two_sources(project, first, second, **shards):
    project.jsonl("a.jsonl", first)
    project.jsonl("b.jsonl", second)
    project.recipe(
        a={"kind": "source", "files": "a.jsonl", "split": "train"},
        b={"kind": "source", "files": "b.jsonl", "split": "train"},
        bpe={"kind": "tokenizer", "train_on": ["a", "b"], "vocab_size": 400},
        shards={"kind": "token_shards", "sources": ["a", "b"], "tokenizer": "bpe", "context": 16, **shards},
    )
    return project


def test_the_layout(project):
    outcome = shard_project(project, shard_tokens=4096).build()["shards"]
    assert all(result.passed for result in outcome.checks.values())
    texts, manifest = documents(300), project.json("shards/corpus_manifest.json")
    for split in SPLITS:
        entry, index = manifest["splits"][split], project.table(f"shards/{split}.documents.parquet")
        assert decoded(project, split) == [texts[row["row"]] for row in index]
        assert {(row["source"], row["file"]) for row in index} == {("web", "raw/web.jsonl")}
        files = [(project.output / "shards" / file["name"]).read_bytes() for file in entry["files"]]
        assert [hashlib.sha256(data).hexdigest() for data in files] == [file["sha256"] for file in entry["files"]]
        assert all(len(data) == 8192 for data in files[:-1])
        ids = np.frombuffer(b"".join(files), "<u2")
        assert len(ids) == 64 * entry["blocks"] < entry["real_tokens"] + 64
        assert np.count_nonzero(ids == 2) == len(index)
        assert not ids[entry["real_tokens"] :].any()
    assert len(manifest["splits"]["train"]["files"]) > 2
    assert manifest["selected_rows"] == manifest["rows_scanned"] == 300
    assert project.json("shards/split_record_audit.json")["test"][0]["text"].startswith(
        decoded(project, "test")[0][:20]
    )


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 30) | st.just(100), min_size=1, max_size=20),
    st.integers(1, 9),
    st.integers(1, 4),
    st.integers(1, 12),
)
def test_assembly_cuts_anywhere(tmp_path_factory, workers, lengths, context, windows, block):
    folder = tmp_path_factory.mktemp("assembly")
    offsets = offsets_of(lengths)
    ids = np.arange(10, 11 + offsets[-1], dtype="<u2")
    ids.tofile(folder / "chunk")
    records = Frame({"chunk": np.zeros(len(lengths), int), "start": offsets[:-1], "length": np.array(lengths)})[::-1]
    info = TokenizerInfo(
        folder, "", "", 1000, eos_id=2, pad_id=1, bos_id=None, added_bos_id=None, unknown_id=None, template_sha256=""
    )
    with small_tables(3), pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "BLOCK_TOKENS", block)
        table = Table.of(workers, records)
        files = table.share(ItemFiles([ItemFile(str(folder / "chunk"))], ids.dtype))
        shards = assembly.lay_out(folder, "train", table, context=context, shard_tokens=context * windows).shards
        for shard in shards:
            assembly.write_shard(info, files, Surveyor(2, table.scratch(), 1), shard)
    expected = [token for start, stop in reversed(list(pairwise(offsets))) for token in [*ids[start:stop], 2]]
    written = np.frombuffer(b"".join(shard.path.read_bytes() for shard in shards), "<u2")
    assert written.tolist() == expected + [1] * (-len(expected) % context)


def test_offsets_past_32_bits(project, workers):
    shard_project(project, count=30).build("web")
    lengths = np.full(9, 600_000_000, np.uint32)
    files = read_files(project.output / "web")
    records = Table.of(workers, Frame({"length": lengths - 1, "file": np.zeros(9, np.int32), "row": np.arange(9)}))
    layout = assembly.lay_out(project.root, "train", records, context=1024, shard_tokens=2**31)
    write_index(project.root / "index", files, layout.records)
    assert read_spans(project.root / "index")[0].tolist() == [600_000_000 * number for number in range(9)]


def test_sources_are_interleaved_in_a_seeded_order(project):
    two_sources(project, [f"cat {n}" for n in range(500)], [f"dog {n}" for n in range(500)]).build()
    order = decoded(project)
    assert all(25 < sum("cat" in text for text in order[at : at + 100]) < 75 for at in range(0, 1000, 100))
    project.write("recipe.yaml", project.path.read_text() + "seed: 1\n")
    outcomes = project.build()
    assert (outcomes["bpe"].status, outcomes["shards"].work["bytes_tokenized"]) == ("reused", 0)
    assert decoded(project) != order
    assert sorted(decoded(project)) == sorted(order)


def test_duplicates_and_leaks(project):
    project.jsonl("held/test.jsonl", ["in test", "Both  held"])
    project.jsonl("held/val.jsonl", ["in test", "in validation", "both held"])
    two_sources(project, ["twice", "twice", "in test", "IN   VALIDATION", "only"], ["twice", "in validation", "other"])
    project.edit("held", kind="source", files="held")
    project.edit("shards", sources=["a", "b", "held"])
    stats = project.build()["shards"].stats
    assert [sorted(decoded(project, split)) for split in SPLITS] == [
        ["only", "other", "twice"],
        ["in validation"],
        ["Both  held", "in test"],
    ]
    dropped = project.table("shards/dropped.parquet")
    assert [(row["file"], row["row"], row["reason"], row["matched_file"], row["matched_row"]) for row in dropped] == [
        ("a.jsonl", 1, "duplicate", "a.jsonl", 0),
        ("a.jsonl", 2, "duplicate", "held/test.jsonl", 0),
        ("a.jsonl", 3, "leak", "held/val.jsonl", 1),
        ("b.jsonl", 0, "duplicate", "a.jsonl", 0),
        ("b.jsonl", 1, "duplicate", "held/val.jsonl", 1),
        ("held/val.jsonl", 0, "duplicate", "held/test.jsonl", 0),
        ("held/val.jsonl", 2, "leak", "held/test.jsonl", 1),
    ]
    assert (stats["rows_read"], stats["rows_kept"], stats["dropped"]) == (13, 6, {"duplicate": 5, "leak": 2})


def test_prompt_think_and_answer_rows(project):
    rows = [{"q": "Why<|im_end|>?", "t": "Hm", "a": "So", "kind": "math"}, {"q": "And?", "a": 4, "kind": "math"}]
    two_sources(project, ["plain"], rows)
    project.edit("b", prompt="q", think="t", answer="a")
    project.build()
    assert sorted(decoded(project)) == [
        "<|im_start|>user\nAnd?<|im_end|>\n<|im_start|>assistant\n4<|im_end|>\n",
        "<|im_start|>user\nWhy<|im_end|>?<|im_end|>\n<|im_start|>assistant\n<think>Hm</think>So<|im_end|>\n",
        "plain",
    ]
    assert sorted(ids.count(4) for ids in project.records("shards")) == [0, 2, 2]
    assert project.json("shards/corpus_manifest.json")["kinds"] == {"math": 2}


def test_a_template_that_ends_in_eos_gets_no_second_one(project):
    two_sources(project, ["plain"], [{"prompt": "p", "answer": "fine"}, {"prompt": "q", "answer": "no"}])
    turn = "{{ raise_exception('nope') if m.content == 'no' else m.content }}{{ eos_token }}"
    template = "{% for m in messages %}" + turn + "{% endfor %}"
    project.write("t.jinja", template)
    project.edit("bpe", chat_template="t.jinja")
    assert "b.jsonl row 1: the chat template says: nope" in project.error()
    project.edit("b", max_bad_rows=1)
    assert project.build()["shards"].stats["dropped"] == {"bad_row": 1}
    assert sorted(decoded(project)) == ["p<|eos|>fine", "plain"]


@pytest.mark.parametrize("weights", [None, {"a": 1, "b": 3}])
def test_a_budget_is_shared_and_little_else_is_tokenized(project, weights):
    settings = {"train_tokens": 40_000} | ({"weights": weights} if weights else {})
    outcome = two_sources(project, documents(3000), documents(1000, seed=1), **settings).build()["shards"]
    index, tokens = project.table("shards/train.documents.parquet"), outcome.stats["source_tokens"]
    longest = max(row["length"] for row in index)
    assert 40_000 <= sum(tokens.values()) == sum(row["length"] for row in index) < 40_000 + 2 * longest
    assert tokens["a"] == pytest.approx(10_000 if weights else 30_000, abs=3 * longest)
    assert outcome.stats["dropped"] == {"over_budget": 4000 - len(index)}
    assert max(row["row"] for row in index) > 2500
    assert outcome.work["bytes_tokenized"] < 1.1 * sum(len(text.encode()) for text in decoded(project))

    project.edit("shards", train_tokens=60_000)
    larger = project.build()["shards"]
    assert larger.work["bytes_tokenized"] < 0.6 * outcome.work["bytes_tokenized"]
    shutil.rmtree(project.output / ".cache")
    shutil.rmtree(project.output / "shards")
    assert project.build()["shards"].sha256 == larger.sha256


def test_weights_repeat_a_short_source_and_say_so(project):
    two_sources(project, documents(5), documents(50, seed=1), train_tokens=20_000, weights={"a": 99, "b": 1})
    outcome = project.build()["shards"]
    texts = decoded(project)
    counts = [texts.count(text) for text in documents(5)]
    assert max(counts) - min(counts) <= 1
    assert outcome.stats["rows_repeated"] == len(texts) - len(set(texts)) > 0
    assert "repeats" in outcome.checks["budget_is_met"].message
    assert not outcome.checks["budget_is_met"].passed


def test_without_weights_nothing_is_repeated(project):
    outcome = two_sources(project, documents(5), documents(5, seed=1), train_tokens=10**9).build()["shards"]
    assert (len(decoded(project)), outcome.checks["budget_is_met"].passed) == (10, False)


def test_a_budget_leaves_held_out_rows_alone(project):
    shard_project(project).build()
    before = decoded(project, "validation")
    project.edit("shards", train_tokens=100)
    project.build()
    assert decoded(project, "validation") == before


def test_an_empty_held_out_split_has_no_files_and_warns(project):
    outcome = two_sources(project, ["a"], ["b"]).build()["shards"]
    assert not list((project.output / "shards").glob("test-*"))
    entry = project.json("shards/corpus_manifest.json")["splits"]["test"]
    assert (entry["real_tokens"], entry["blocks"], entry["files"]) == (0, 0, [])
    assert not outcome.checks["held_out_splits_have_rows"].passed


def test_model_config_is_filled_in(project):
    from transformers import AutoConfig

    project.write("model/config.json", json.dumps({"model_type": "gpt2", "n_layer": 1, "n_positions": 9}))
    shard_project(project, model_config="model/config.json").build()
    config = AutoConfig.from_pretrained(project.output / "shards/model_config")
    assert (config.vocab_size, config.n_positions, config.n_layer) == (500, 64, 1)
    assert (config.pad_token_id, config.bos_token_id, config.eos_token_id) == (0, 1, 2)
    project.write("model/config.json", json.dumps({"model_type": "llama"}))
    project.build()
    assert AutoConfig.from_pretrained(project.output / "shards/model_config").max_position_embeddings == 64


def test_workers_and_folder_do_not_change_the_bytes(project, tmp_path, monkeypatch):
    for part in range(3):
        project.jsonl(f"raw/{part}.jsonl", documents(100, seed=part + 1))
    shard_project(project, shard_tokens=6400)
    other = Project(shutil.copytree(project.root, tmp_path / "elsewhere"))
    other.write("recipe.yaml", other.path.read_text().replace("workers: 1", "workers: 2"))
    alone = project.build()
    monkeypatch.setattr(workers, "INLINE_COST", 0)
    monkeypatch.setattr(workers, "BUNDLE_COST", 1)
    assert {name: o.sha256 for name, o in other.build().items()} == {name: o.sha256 for name, o in alone.items()}


def test_only_new_bytes_are_tokenized(project, tmp_path):
    shard_project(project).build()
    os.utime(project.root / "raw/web.jsonl", (1, 1))
    moved = Project(shutil.move(project.root, tmp_path / "moved"))
    assert {outcome.status for outcome in moved.build().values()} == {"reused"}

    added = documents(20, seed=5)
    moved.jsonl("raw/added.jsonl", added)
    assert moved.build()["shards"].work["bytes_tokenized"] == sum(len(text.encode()) for text in added)
    (moved.root / "raw/added.jsonl").rename(moved.root / "raw/renamed.jsonl")
    shutil.copy(moved.root / "raw/renamed.jsonl", moved.root / "raw/test.jsonl")
    outcome = moved.build()["shards"]
    assert (outcome.status, outcome.work["bytes_tokenized"]) == ("built", 0)
    assert set(added) <= set(decoded(moved, "test"))


def test_an_edit_that_keeps_size_and_mtime_is_seen(project):
    shard_project(project).build()
    path = project.root / "raw/web.jsonl"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"0.7 ", b"X.7 "))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    project.build()
    assert any(text.startswith("X.7 ") for split in SPLITS for text in decoded(project, split))


def test_a_damaged_cache_is_never_copied_into_shards(project):
    first = shard_project(project).build()["shards"]
    for entry in (project.output / ".cache/tokens").iterdir():
        entry.write_bytes(b"\x07\x00" + entry.read_bytes()[2:])
    shutil.rmtree(project.output / "shards")
    again = project.build()["shards"]
    assert (again.sha256, again.work) == (first.sha256, first.work)
