import json
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from corpus_assets.tokenizer.loading import locating
from corpus_assets_tests.project import hub_tokenizer
from corpus_assets_tests.tokenizer.zoo import GPT2, SMOLLM2, XLMR, reference, tokenizer_json


def shards_with(project, texts, source=None, **tokenizer):
    project.jsonl("raw/a.jsonl", texts)
    project.recipe(
        web={"kind": "source", "files": "raw", "split": "train", **(source or {})},
        tok={"kind": "tokenizer", **tokenizer},
        shards={"kind": "token_shards", "sources": "web", "tokenizer": "tok", "context": 8},
    )
    return project


@pytest.mark.parametrize(("name", "eos"), [(GPT2, 50256), (SMOLLM2, 2), (XLMR, 2)])
def test_hub_tokenizers_load_back_and_give_their_own_ids(project, name, eos):
    from transformers import AutoTokenizer

    text = "Hello,  wörld 1234 東京"
    outcomes = shards_with(project, [text], pretrained=name).build()
    original, saved = (AutoTokenizer.from_pretrained(path) for path in (hub_tokenizer(name), project.output / "tok"))
    assert project.records("shards") == [original.encode(text) + ([] if name == XLMR else [eos])]
    assert (saved.encode(text), saved.eos_token_id, len(saved)) == (original.encode(text), eos, len(original))
    assert original.chat_template in (None, saved.chat_template)
    round_trips = outcomes["tok"].checks["round_trips"]
    assert (round_trips.passed, round_trips.blocking) == (name != XLMR, False)
    assert outcomes["shards"].stats["dtype"] == ("uint32" if name == XLMR else "uint16")


def test_a_hub_tokenizer_keeps_its_first_commit(project, monkeypatch):
    asked = []
    monkeypatch.setattr(locating, "_download", lambda _, revision: asked.append(revision) or Path(hub_tokenizer(GPT2)))
    commit = shards_with(project, ["text"], pretrained=GPT2).build("tok")["tok"].stats["commit"]
    shutil.rmtree(project.output / "tok")
    project.build("tok")
    project.build("tok", retrain=True)
    assert asked == [None, commit, None]


def test_a_special_tokens_spelling_stays_text_unless_allowed(project):
    project.write("tok.json", tokenizer_json("qwen2"))
    text, eos = "a<|endoftext|>b", reference("qwen2").token_to_id("<|endoftext|>")
    shards_with(project, [text], pretrained="tok.json").build()
    assert project.records("shards") == [[*reference("qwen2").encode(text).ids, eos]]
    assert project.records("shards")[0].count(eos) == 1
    project.edit("web", allow_special_tokens=True)
    project.build()
    assert project.records("shards")[0].count(eos) == 2


@pytest.mark.parametrize("unknown", ["<unk>", "[UNK]"])
def test_a_row_that_still_yields_a_control_id_is_dropped(project, unknown):
    pieces = [[unknown, 0.0], ["</s>", 0.0], ["a", -1.0], ["b", -1.0]]
    tokenizer = Tokenizer.from_str(json.dumps({"model": {"type": "Unigram", "unk_id": 0, "vocab": pieces}}))
    tokenizer.add_special_tokens([unknown, "</s>"])
    project.write("tok.json", tokenizer.to_str())
    shards_with(project, ["a</s>b", "ab?"], pretrained="tok.json").edit("shards", max_unknown=0.5)
    outcome = project.build()["shards"]
    assert outcome.stats["dropped"] == {"special_token": 1}
    assert project.records("shards") == [[2, 3, 0, 1]]


def test_saved_truncation_padding_and_dropout_are_ignored(project):
    tokenizer = Tokenizer.from_buffer(tokenizer_json("own_pattern"))
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=4)
    tokenizer.model.dropout = 0.9
    project.write("tok.json", tokenizer.to_str())
    texts = ["a", "one two three four five six"]
    shards_with(project, texts, pretrained="tok.json").build()
    expected = [reference("own_pattern").encode(text).ids for text in texts]
    assert sorted(ids[:-1] for ids in project.records("shards")) == sorted(expected)
    assert project.json("tok/tokenizer.json")["truncation"] is None


@pytest.mark.parametrize(("entries", "dtype"), [(65_535, "uint16"), (65_536, "uint32"), (70_001, "uint32")])
def test_ids_never_wrap(project, entries, dtype):
    model = {"type": "WordLevel", "vocab": {f"w{number}": number for number in range(entries)}, "unk_token": "w0"}
    tokenizer = Tokenizer.from_str(json.dumps({"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}))
    tokenizer.add_special_tokens(["</s>"])
    project.write("tok.json", tokenizer.to_str())
    shards_with(project, [f"w7 w{entries - 1}"], pretrained="tok.json").build()
    assert project.json("shards/corpus_manifest.json")["dtype"] == f"little-endian {dtype}"
    assert project.records("shards") == [[7, entries - 1, entries]]


def test_one_changed_character_of_a_tokenizer_rebuilds_its_dependants(project):
    path = project.write("tok.json", tokenizer_json("trained"))
    shards_with(project, ["some text"], pretrained="tok.json").build()
    path.write_bytes(path.read_bytes().replace(b"<|bos|>", b"<|bot|>"))
    assert [outcome.status for outcome in project.build().values()].count("built") == 2


def test_a_folder_without_tokenizer_json_is_converted(project):
    folder = project.root / "old"
    folder.mkdir(parents=True)
    shutil.copy(f"{hub_tokenizer(GPT2)}/config.json", folder)
    reference("gpt2").model.save(str(folder))
    shards_with(project, ["Hello world"], pretrained="old").build()
    assert project.records("shards") == [[15496, 995, 50256]]


def test_lost_bytes_are_a_warning(project):
    outcome = shards_with(project, ["a\x04b", "fine"], pretrained=hub_tokenizer(SMOLLM2)).build()["shards"]
    assert outcome.checks["no_bytes_lost"].message.startswith("1 row holds a byte")
    assert not outcome.checks["no_bytes_lost"].passed


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pretrained": "missing/tokenizer.json"}, "does not exist"),
        ({"pretrained": "raw/a.jsonl"}, "is not a tokenizer.json"),
        ({"pretrained": "raw"}, "has no tokenizer.json"),
        ({"pretrained": "odd"}, "config.json does not hold a JSON object"),
        ({"pretrained": "tok.json", "eos_token": "<end>"}, "Set `eos_token` to one of: <|pad|>"),
        ({"pretrained": "tok.json", "chat_template": "none.jinja"}, "is no file"),
        ({"pretrained": "tok.json", "chat_template": "bad.jinja"}, "bad.jinja, line 2"),
    ],
)
def test_mistakes_name_their_fix(project, settings, expected):
    project.write("tok.json", tokenizer_json("trained"))
    project.write("odd/config.json", "[]")
    project.write("bad.jinja", "fine\n{% if %}")
    assert expected in shards_with(project, ["text"], **settings).error()


def test_a_plain_entry_that_is_spelled_unk_stays_plain(project):
    config = json.loads(tokenizer_json("trained"))
    config["model"]["vocab"]["<unk>"] = len(config["model"]["vocab"])
    given = project.write("tok.json", json.dumps(config))
    shards_with(project, ["text"], pretrained="tok.json").build("tok")
    assert (project.output / "tok/tokenizer.json").read_bytes() == given.read_bytes()
