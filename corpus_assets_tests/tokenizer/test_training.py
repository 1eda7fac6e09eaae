import json
import random
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from corpus_assets.tokenizer.settings import OWN_SPECIAL_TOKENS
from corpus_assets.tokenizer.training import bpe as training
from corpus_assets.tokenizer.training import thinning
from corpus_assets.tokenizer.training.sample import SEPARATOR
from corpus_assets_tests.project import documents, shard_project


def plain_bpe(texts, vocab_size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=list(OWN_SPECIAL_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return json.loads(tokenizer.to_str())["model"]


def train_on(project, texts, **settings):
    project.jsonl("raw/a.jsonl", texts)
    project.recipe(
        web={"kind": "source", "files": "raw", "split": "train"},
        bpe={"kind": "tokenizer", "train_on": "web", **settings},
    )
    return project.build()["bpe"]


def model_of(project):
    return project.json("bpe/tokenizer.json")["model"]


@pytest.mark.parametrize(
    ("count", "vocab_size", "trainer"), [(1, 300, "tokenizers"), (200, 1000, "tokenizers"), (2500, 1000, "gigatoken")]
)
def test_merges_are_those_of_bpe_trainer(project, count, vocab_size, trainer):
    texts = [text + " naïve 東京" for text in documents(count)]
    outcome = train_on(project, texts, vocab_size=vocab_size)
    expected = plain_bpe(texts, vocab_size)
    assert f"bytes_trained_by_{trainer}" in outcome.work
    assert model_of(project)["merges"] == expected["merges"]
    assert expected["vocab"].items() <= model_of(project)["vocab"].items()


@pytest.mark.parametrize("extra", [b"qz qx zx", "\u088f".encode()], ids=["pairs seen once", "a newer letter"])
def test_gigatoken_steps_aside_where_it_could_differ(tmp_path, extra):
    sample = tmp_path / "sample"
    sample.write_bytes(b"hello hello" + SEPARATOR + extra + SEPARATOR)
    assert (training.fast_merges([sample], 4) is None) == (extra != b"qz qx zx")
    assert training.fast_merges([sample], 7) is None


def test_a_short_vocabulary_is_filled_and_says_so(project):
    outcome = train_on(project, ["tiny tiny text"], vocab_size=400, special_tokens=["<tool>"])
    vocab = model_of(project)["vocab"]
    assert sorted(vocab.values()) == list(range(400))
    assert [token for token, number in vocab.items() if number < 6] == [*OWN_SPECIAL_TOKENS, "<tool>"]
    reserved = sum(token.startswith("<|reserved_") for token in vocab)
    assert outcome.checks["vocabulary_is_full"].message.startswith(f"{reserved} of 400")
    assert not outcome.checks["vocabulary_is_full"].passed


def test_no_merge_is_spent_on_markers_or_held_out_text(project):
    project.jsonl("raw/test.jsonl", ["zyzzyva " * 500])
    project.jsonl("raw/leak.jsonl", ["ZYZZYVA " * 500])
    project.jsonl("raw/a.jsonl", [f"<|im_start|>{text}<|im_end|>" for text in documents(50)])
    project.recipe(
        web={"kind": "source", "files": "raw"}, bpe={"kind": "tokenizer", "train_on": "web", "vocab_size": 900}
    )
    project.build()
    assert not [pair for pair in model_of(project)["merges"] if "<|" in "".join(pair) or "zy" in "".join(pair).lower()]


def test_files_share_the_sample_equally_and_small_ones_give_up_the_rest(project):
    project.write("raw/small.jsonl", json.dumps({"text": "x" * 100}))
    project.jsonl("raw/huge.jsonl", ["y z " * 50_000])
    train_on(project, documents(300), vocab_size=300, sample_bytes=10_100)
    sizes = project.json("bpe/tokenizer_audit.json")["sample_utf8_bytes_by_file"]
    assert sizes == {"raw/a.jsonl": 5000, "raw/huge.jsonl": 5000, "raw/small.jsonl": 100}


def test_very_long_words_are_cut(project):
    train_on(project, ["".join(random.Random(0).choices("ACGT", k=300_000)), "a" + " " * 300_000 + "b"], vocab_size=400)
    assert max(map(len, model_of(project)["vocab"])) <= 256


def phrases(count):
    rng = random.Random(0)
    characters = [chr(code) for code in range(0x4E00, 0x4E40)]
    return ["\uff0c".join("".join(rng.choices(characters, k=12)) for _ in range(4)) for _ in range(count)]


def write_sample(path, texts):
    path.write_bytes(b"".join(text.encode() + SEPARATOR for text in texts))
    return path


def test_distinct_phrases_are_thinned_to_the_limit_however_the_sample_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(thinning, "MOST_PHRASE_BYTES", 100_000)
    texts = phrases(4000)
    whole = [write_sample(tmp_path / "whole", texts)]
    parts = [write_sample(tmp_path / str(number), texts[number::3]) for number in range(3)]
    trained = [training.train(training.Training(sample, 600, []))[0] for sample in (whole, parts)]
    kept = [text.decode() for text in thinning.thinned(whole)[0].read_bytes().split(SEPARATOR)[:-1]]
    assert set(kept) < set(texts)
    assert 80_000 < sum(len(text.encode()) for text in kept) < 130_000
    assert trained[0] == trained[1]
    assert json.loads(trained[0])["model"]["merges"] == plain_bpe(kept, 600 + len(OWN_SPECIAL_TOKENS))["merges"]


def test_thinning_cuts_a_long_text_between_characters(tmp_path):
    text = "a" + "".join(phrases(2000))
    kept = thinning.share_of(write_sample(tmp_path / "sample", [text]), 0.5).split(SEPARATOR)
    assert all(passage.decode() in text for passage in kept)
    assert 0.3 < sum(map(len, kept)) / len(text.encode()) < 0.7


def test_text_with_spaces_is_not_thinned(tmp_path, monkeypatch):
    monkeypatch.setattr(thinning, "MOST_PHRASE_BYTES", 100_000)
    texts = [" ".join(text[start : start + 4] for start in range(0, len(text), 4)) for text in phrases(4000)]
    sample = [write_sample(tmp_path / "sample", texts)]
    assert thinning.thinned(sample) == sample


def test_auto_tokenizer_loads_it(project):
    from transformers import AutoTokenizer

    train_on(project, documents(50), vocab_size=400, context=77)
    loaded = AutoTokenizer.from_pretrained(project.output / "bpe")
    assert (loaded.pad_token_id, loaded.bos_token_id, loaded.eos_token_id) == (0, 1, 2)
    assert (len(loaded), loaded.model_max_length, loaded.unk_token) == (400, 77, None)
    assert loaded.decode(loaded.encode("a , b  🦊")) == "a , b  🦊"
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]
    expected = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nYes<|im_end|>\n"
    assert loaded.apply_chat_template(turns, tokenize=False) == expected


def test_new_data_never_retrains(project):
    first = shard_project(project).build()["bpe"]
    vocabulary = model_of(project)
    project.jsonl("raw/more.jsonl", ["quokka " * 900])
    assert project.status()["bpe"].status == "fresh"
    kept = project.build()["bpe"]
    assert (kept.status, kept.sha256) == ("reused", first.sha256)
    assert "outdated" in kept.checks["sample_is_current"].message
    assert not project.json("bpe/asset.json")["checks"]["sample_is_current"]["passed"]

    (project.output / "bpe/tokenizer.json").write_text("{}")
    assert project.build()["bpe"].sha256 == first.sha256
    shutil.rmtree(project.output / "bpe")
    assert project.build()["bpe"].sha256 == first.sha256
    project.write("t.jinja", "{{ messages[0].content }}")
    project.edit("bpe", chat_template="t.jinja", context=5)
    assert project.build()["bpe"].sha256 != first.sha256
    assert model_of(project) == vocabulary

    retrained = project.build(retrain=True)
    assert "Ġquokka" in model_of(project)["vocab"]
    assert retrained["bpe"].checks["sample_is_current"].passed
    assert retrained["shards"].work["bytes_tokenized"] > 0
    assert (project.output / ".kept/bpe" / first.sha256[:16] / "tokenizer.json").exists()


def test_new_settings_retrain_and_status_warns_first(project):
    shard_project(project).build("bpe")
    project.edit("bpe", vocab_size=600)
    assert project.status()["bpe"].reasons[0].startswith("ids will change")
    assert project.build("bpe")["bpe"].stats["vocab_size"] == 600


def test_a_tokenizer_that_does_not_round_trip_fails_its_check(project):
    shard_project(project).build("bpe")
    damaged = project.json("bpe/tokenizer.json") | {"normalizer": {"type": "Lowercase"}}
    project.write("build/bpe/tokenizer.json", json.dumps(damaged))
    result = project.verify("bpe").checks["round_trips"]
    assert (result.passed, result.blocking) == (False, True)


def test_no_training_rows_is_an_error(project):
    project.jsonl("raw/test.jsonl", documents(5))
    project.recipe(web={"kind": "source", "files": "raw"}, bpe={"kind": "tokenizer", "train_on": "web"})
    assert "No training rows" in project.error()
