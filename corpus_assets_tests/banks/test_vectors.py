"""Rows against sentence-transformers, and against a plain loop over transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from corpus_assets.banks.model.encoder import Encoder
from corpus_assets.banks.reader import FeatureBank
from corpus_assets.banks.settings import FeatureBank as Settings
from corpus_assets_tests.banks.samples import (
    bank_project,
    edit_json,
    least_cosine,
    plain_loop,
    save_model,
    write_episodes,
)
from corpus_assets_tests.project import documents

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
AWKWARD = ["hi", "café 🦊 naïve", "line\u2028break\nand\ttab", "UPPER case", " ".join(["many words"] * 200)]


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine torch's threads spin while they wait for one another."""
    torch.set_num_threads(1)


def built(project, model, texts, **fields):
    bank_project(project, model, **fields)
    write_episodes(project, "episodes", texts)
    project.build()
    return FeatureBank(project.output / "bank").lookup(texts)


def lengths(project):
    return np.fromfile(project.output / "bank/lengths.i32", "<i4").tolist()


def test_minilm_matches_sentence_transformers(project):
    texts = [*AWKWARD, *documents(10, words=10)]
    theirs = SentenceTransformer(MINILM, device="cpu").encode(texts)
    for precision, least in (("float32", 0.9999), ("bfloat16", 0.999)):
        ours = built(project, MINILM, texts, precision=precision)
        assert least_cosine(ours, theirs) >= least
        assert np.allclose(np.linalg.norm(ours.astype("f4"), axis=1), 1, atol=1e-3)
    assert (lengths(project)[0], lengths(project)[4]) == (3, 256)


def test_distilgpt2_matches_a_plain_loop(project):
    texts = [*AWKWARD, "one two", "two one"]
    ours = built(project, "distilbert/distilgpt2", texts, max_key_tokens=32)
    assert least_cosine(ours, plain_loop("distilbert/distilgpt2", texts, 32)) >= 0.99999


@pytest.mark.parametrize("architecture", ["bert", "roberta", "llama", "gpt2", "t5", "bart"])
def test_any_architecture_matches_a_plain_loop_however_its_tokenizer_pads(project, architecture):
    model = save_model(project.root / "model", architecture, padding_side="left")
    texts = [*AWKWARD, *documents(20, words=2)]
    limit = 40 if architecture == "roberta" else 256
    assert least_cosine(built(project, "model", texts), plain_loop(model, texts, limit)) >= 0.99999
    assert max(lengths(project)) == limit
    assert any("takes 40 tokens at most" in note for note in project.notes) == (limit == 40)


@pytest.mark.parametrize(("pooling", "pool"), [("lasttoken", lambda s: s[-1]), ("max", lambda s: s.amax(0))])
def test_pooling(project, model, pooling, pool):
    assert least_cosine(built(project, model, AWKWARD, pooling=pooling), plain_loop(model, AWKWARD, pool=pool)) > 0.9999


@pytest.mark.parametrize("mode", ["cls", "lasttoken", "weightedmean", ("max", "mean_sqrt_len_tokens")])
def test_a_sentence_transformers_model_runs_as_its_config_says(project, model, mode):
    torch.manual_seed(0)
    pooling = modules.Pooling(32, mode, include_prompt=mode == "cls")
    later = [
        modules.Normalize(),
        modules.Dense(pooling.get_embedding_dimension(), 24, use_residual=True),
        modules.Dropout(),
        modules.LayerNorm(24),
    ]
    peer = SentenceTransformer(
        modules=[modules.Transformer(str(model), max_seq_length=50), pooling, *later],
        prompts={"query": "find: "},
        default_prompt_name="query",
        truncate_dim=20,
        device="cpu",
    )
    peer.save(str(project.root / "model"), create_model_card=False, safe_serialization=mode != "cls")
    assert least_cosine(built(project, "model", AWKWARD), peer.encode(AWKWARD)) >= 0.99999

    edit_json(project.root / "model/sentence_bert_config.json", processing_kwargs={"text": {"max_length": 5}})
    assert "processing_kwargs" in project.error()
    listed = json.loads((project.root / "model/modules.json").read_text())
    project.write("model/modules.json", json.dumps([*listed, {"type": "their_code.Router", "path": ""}]))
    assert "their_code.Router" in project.error()


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_large_model_gives_the_same_rows_without_a_copy_of_its_weights(project, monkeypatch, architecture):
    monkeypatch.setattr("corpus_assets.banks.model.encoder.SMALL_MODEL_PARAMETERS", 0)
    model = save_model(project.root / "model", architecture, seed=2)
    assert least_cosine(built(project, "model", AWKWARD), plain_loop(model, AWKWARD)) >= 0.99999


def test_odd_texts_get_rows(project, model):
    long = "x y " * 300
    texts = ["\u200b", "[SEP]", "a\ud83db", long, long + "z " * 500_000, "a" + " " * 100_000 + "b", "a b"]
    rows = built(project, model, texts)
    assert lengths(project) == [1, 5, 3, 256, 256, 2, 2]  # the spelling of a special token stays text
    assert least_cosine(rows[[3, 5]], rows[[4, 6]]) > 0.99999


def final_norm(weight, bias):
    def change(model):
        model.encoder.layer[-1].output.LayerNorm.weight.fill_(weight)
        model.encoder.layer[-1].output.LayerNorm.bias.fill_(bias)

    return change


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_states_beyond_float16_are_pooled_safely(project, precision):
    save_model(project.root / "model", change=final_norm(1, 70_000))
    assert np.allclose(built(project, "model", AWKWARD, precision=precision), 32**-0.5, atol=1e-3)


@pytest.mark.parametrize("value", [0, float("nan"), float("inf")])
def test_zero_and_non_finite_vectors_fail_the_check(project, value):
    bank_project(project, save_model(project.root / "model", change=final_norm(0, value)))
    assert "rows_are_usable failed: 30 rows are zero or not finite" in project.error()
    assert not (project.output / "bank").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=2), "would be random"),
        (lambda folder: edit_json(folder / "config.json", model_type="their_own"), "could not be run"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"version https://git-lfs"), "could not be run"),
        (lambda folder: edit_json(folder / "config.json", auto_map={"AutoModel": "own.Model"}), "auto_map"),
        (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "no tokenizer"),
    ],
)
def test_a_broken_model_is_refused(project, model, damage, message):
    bank_project(project, "model")
    damage(shutil.copytree(model, project.root / "model"))
    assert message in project.error()


def test_several_devices_each_get_a_copy_of_the_model(project, monkeypatch):
    monkeypatch.setattr("corpus_assets.banks.model.encoder.devices_for", lambda setting: ["cpu", "cpu"])
    model, texts = save_model(project.root / "model", seed=3), documents(40, words=3)
    assert least_cosine(built(project, "model", texts), plain_loop(model, texts)) >= 0.99999


def test_a_gpu_that_is_not_there_is_refused(project, model):
    bank_project(project, model, device="cuda:99")
    assert "`device: auto`" in project.error()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("precision", "least"), [("float32", 0.9999), ("bfloat16", 0.999)])
def test_cuda_matches_the_cpu_and_uses_every_gpu(project, model, precision, least):
    texts = documents(600, words=20)
    ours = built(project, model, texts, device="cuda", precision=precision)
    assert least_cosine(ours, plain_loop(model, texts)) >= least
    assert all(torch.cuda.max_memory_allocated(gpu) for gpu in range(torch.cuda.device_count()))


@pytest.mark.parametrize("side", ["left", "right"])
def test_long_texts_are_cut_as_their_tokenizer_cuts_them(side, tmp_path):
    settings = Settings(kind="feature_bank", sources=["web"], model=MINILM, max_key_tokens=20)
    SentenceTransformer(MINILM).save(str(tmp_path))
    encoder = Encoder(tmp_path, settings, framed=False)
    encoder._tokenizer.truncation_side = side
    texts = [*documents(60, words=200), "a" + " " * 5000 + "b " * 30, "[SEP] " * 30]
    expected = encoder._tokenizer(texts, truncation=True, max_length=20)["input_ids"]
    assert [ids.tolist() for ids in encoder.tokenize(texts, "")] == expected


def test_cls_pooling_of_a_plain_model_takes_the_cls_token(project, model):
    peer = SentenceTransformer(
        modules=[modules.Transformer(str(model), max_seq_length=256), modules.Pooling(32, "cls")], device="cpu"
    )
    assert least_cosine(built(project, model, AWKWARD, pooling="cls"), peer.encode(AWKWARD)) > 0.9999
    assert project.json("bank/asset.json")["stats"]["texts_cut"] == 1


@pytest.mark.parametrize("declared", [True, False])
def test_queries_and_documents_get_their_own_prompts(project, model, declared):
    prompts = {"query": "query: ", "document": "passage: "}
    layers = [modules.Transformer(str(model)), modules.Pooling(32, "mean")]
    SentenceTransformer(modules=layers, prompts=prompts if declared else None).save(
        str(project.root / "model"), create_model_card=False
    )
    bank_project(project, "model", **{} if declared else {"prompt": "passage: ", "query_prompt": "query: "})
    project.jsonl("episodes/train.jsonl", [{"query": "asked", "candidates": [{"text": "found"}, {"text": "both"}]}])
    project.jsonl("episodes/eval.jsonl", [{"query": "both", "candidates": []}])
    project.build()
    bank, peer = (
        FeatureBank(project.output / "bank"),
        SentenceTransformer(modules=layers, prompts=prompts, device="cpu"),
    )
    assert least_cosine(bank.lookup(["found", "both"]), peer.encode_document(["found", "both"])) > 0.9999
    assert least_cosine(bank.lookup(["asked", "both"], as_query=True), peer.encode_query(["asked", "both"])) > 0.9999


def test_a_row_is_kept_for_a_text_with_its_prompt(project, model):
    plain = built(project, model, AWKWARD)
    assert least_cosine(built(project, model, AWKWARD[:4], prompt="a long prompt "), plain[:4]) < 0.999
    project.edit("bank", prompt=None)
    assert project.build()["bank"].work["rows_encoded"] == 0
    assert FeatureBank(project.output / "bank").lookup(AWKWARD[:4]).tobytes() == plain[:4].tobytes()


def test_a_torch_without_onednns_operators_gives_the_same_vectors(project, model, monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    texts = documents(5, words=5)
    assert least_cosine(built(project, model, texts, device="cpu"), plain_loop(model, texts)) >= 0.99999
