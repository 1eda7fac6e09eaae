"""A pretrained tokenizer gives the ids that the model will be given later."""

import base64
import json
import shutil

import numpy as np
import pytest
import sentencepiece
import tiktoken
from tokenizers import normalizers
from transformers import AutoTokenizer

from corpus_assets.tokenizer.engines.byte_level import EXACT_PATTERNS
from corpus_assets.tokenizer.loading import pretrained
from corpus_assets_tests.project import documents, hub_tokenizer, shard_project
from corpus_assets_tests.sft.chats import A, U, chat, source_of
from corpus_assets_tests.sft.packs import CHATML, conversations, dialogues, sft_project, targets, tokenizer_for
from corpus_assets_tests.tokenizer.test_pretrained import shards_with
from corpus_assets_tests.tokenizer.zoo import GPT2, MISTRAL

TEXT = "Hello, wörld 1234 東京\n\tdef f(x): 🦊"


def edit_config(project, **fields):
    path = project.root / "model/tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_mistrals_sentencepiece_file_converts_and_its_records_open_with_bos(project):
    model = project.write("model/tokenizer.model", (MISTRAL / "tokenizer.model.v1").read_bytes())
    project.write(
        "model/tokenizer_config.json", json.dumps({"tokenizer_class": "LlamaTokenizer", "add_bos_token": True})
    )
    shards_with(project, [TEXT], pretrained="model").edit("llmc", kind="export", input="shards", format="llmc")
    project.build()
    ids = AutoTokenizer.from_pretrained(model.parent).encode(TEXT)
    assert ids == sentencepiece.SentencePieceProcessor(str(model)).encode(TEXT, add_bos=True)
    assert project.records("shards") == [[*ids, 2]]
    assert np.fromfile(project.output / "llmc/train-000000.bin", "<u2", offset=1024).tolist() == [*ids, 2]


def test_mistrals_tekken_file_converts(project):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    tekken = json.loads((MISTRAL / "tekken_240911.json").read_text())
    tekken["config"]["default_vocab_size"] = 9000  # the whole of it takes seconds to convert
    path = project.write("model/tekken.json", json.dumps(tekken | {"vocab": tekken["vocab"][:8000]}))
    project.write("model/config.json", json.dumps({"model_type": "mistral"}))
    shards_with(project, [TEXT], pretrained="model").build()
    assert project.records("shards") == [Tekkenizer.from_file(path).encode(TEXT, bos=True, eos=True)]


def test_a_tiktoken_file_converts(project):
    tokens = [bytes([byte]) for byte in range(256)] + [b"ll", b"He", b"Hell", b"12", b"123", b"1234", b" w"]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    project.write("own.tiktoken", b"".join(b"%s %d\n" % (base64.b64encode(token), ranks[token]) for token in tokens))
    shards_with(project, [TEXT], pretrained="own.tiktoken").build()
    theirs = tiktoken.Encoding("own", pat_str=EXACT_PATTERNS["llama3"], mergeable_ranks=ranks, special_tokens={})
    assert project.records("shards") == [[*theirs.encode(TEXT), len(tokens)]]


def tiny_llama(project):
    """Its file puts a space after each special token, and its class does not."""
    tokenizer, rows = tokenizer_for("", "pieces"), dialogues(3)
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    sft_project(project, rows, source_of("tinyllama"), tokenizer)
    edit_config(project, tokenizer_class="LlamaTokenizer", legacy=False)
    return rows


def test_a_class_that_builds_its_own_pipeline_is_followed(project):
    rows = tiny_llama(project)
    project.build()
    original = AutoTokenizer.from_pretrained(project.root / "model")
    expected = [original.apply_chat_template(row["messages"], return_dict=False) for row in rows]
    assert [ids.tolist() for ids, _ in conversations(project).values()] == expected


def test_a_difference_that_the_builder_overlooks_is_not_published(project, monkeypatch):
    monkeypatch.setattr(pretrained, "differences", lambda *_: [])
    tiny_llama(project)
    assert "ids_match_transformers failed" in project.error()


@pytest.mark.parametrize("key", ["additional_special_tokens", "extra_special_tokens"])
def test_special_tokens_that_only_the_config_has_are_added(project, key):
    sft_project(project, [chat(U("Q"), A("A"))], CHATML, tokenizer_for(""))
    edit_config(project, **{key: ["<|im_start|>", "<|im_end|>"]})
    project.build()
    original, saved = (AutoTokenizer.from_pretrained(path) for path in (project.root / "model", project.output / "tok"))
    assert conversations(project)[0][0].tolist() == original.apply_chat_template([U("Q"), A("A")], return_dict=False)
    assert sorted(saved.all_special_ids) == sorted(original.all_special_ids)


def test_sft_with_gpt2_needs_tokens_to_stop_at(project):
    sft_project(project, [chat(U("Q"), A("A"))]).edit("tok", pretrained=hub_tokenizer(GPT2))
    assert all(field in project.error() for field in ("special_tokens", "chat_template"))
    project.edit("tok", special_tokens=["<|im_start|>", "<|im_end|>"])
    project.build()
    assert "".join(targets(project)[0]).startswith("A<|im_end|>")
    assert targets(project)[0][-1].endswith("<|endoftext|>")
    assert any("resize_token_embeddings(50259)" in note for note in project.notes)


def test_too_many_unknown_ids_fail_the_build(project):
    shards_with(project, ["def f(x): return {x: 東京}"], pretrained=hub_tokenizer("google-t5/t5-small"))
    assert "max_unknown" in project.error()
    assert not (project.output / "shards").exists()


def test_packs_with_and_without_bos_do_not_merge(project):
    shard_project(project, count=30).edit("opened", kind="token_shards", sources=["web"], tokenizer="bpe", bos=True)
    for name in ("shards", "opened"):
        project.edit(f"{name}_pack", kind="document_pack", shards=name)
    project.edit("both", kind="merged_pack", packs=["shards_pack", "opened_pack"])
    assert "BOS" in project.error()
    assert project.records("opened") == [[1, *ids] for ids in project.records("shards")]


def test_a_trained_tokenizer_is_fit_to_publish(project):
    shard_project(project, count=60).build("bpe")
    folder = shutil.copytree(project.output / "bpe", project.root / "published")
    assert sorted(AutoTokenizer.from_pretrained(folder).all_special_ids) == [0, 1, 2, 3, 4]
    held_out = [documents(60)[row["row"]] for row in project.table("web/rows.parquet") if row["split"]]
    everything = "".join(path.read_text() for path in folder.iterdir())
    assert held_out
    assert [text for text in held_out if json.dumps(text[:20])[1:-1] in everything] == []
