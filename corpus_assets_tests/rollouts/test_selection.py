"""Rollout tables as a source of `sft_pack`."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

from corpus_assets.rollouts import DumpReader
from corpus_assets_tests.project import Project, documents
from corpus_assets_tests.rollouts.dumps import aged, edited
from data.make_dump import Ranks, text_sample, write_demo, write_rollout, write_step

SPLITS = ("train", "validation", "test")


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    """Two small tokenizers of one size: the run's, and another."""
    made = Project(tmp_path_factory.mktemp("tokenizers"))
    for name, texts in (("run", documents(100)), ("other", [text.upper() for text in documents(100)])):
        made.jsonl(f"{name}.jsonl", texts)
    made.recipe(
        **{f"{name}_text": {"kind": "source", "files": f"{name}.jsonl"} for name in ("run", "other")},
        **{name: {"kind": "tokenizer", "train_on": [f"{name}_text"], "vocab_size": 400} for name in ("run", "other")},
    )
    made.build()
    return made.output


@pytest.fixture
def tokenizer(tokenizers):
    return Tokenizer.from_file(str(tokenizers / "run/tokenizer.json"))


@pytest.fixture
def dump(project, tokenizers):
    project.recipe(
        rl={"kind": "rollout_tables", "path": "dump", "validation": 0, "test": 0},
        tok={"kind": "tokenizer", "pretrained": str(tokenizers / "run")},
        best={"kind": "sft_pack", "sources": ["rl"], "tokenizer": "tok", "min_reward": 0.5, "sequence_length": 256},
    )
    return project.root / "dump"


def said(tokenizer, index, **keys):
    return text_sample(tokenizer, index, index // 2, f"Question {index // 2}?", f"the café {index}", reward=1.0) | keys


def packed(project, split="train"):
    """Each packed sample's ids and mask, by file and row."""
    ids = np.fromfile(project.output / f"best/{split}.input_ids.bin", "<u2").tolist()
    mask = np.fromfile(project.output / f"best/{split}.loss_mask.bin", np.uint8).tolist()
    index = project.table(f"best/{split}.documents.parquet")
    spans = {(row["file"], row["row"]): slice(row["start"], row["start"] + row["length"]) for row in index}
    return {place: (ids[span], mask[span]) for place, span in spans.items()}


def dropped(project):
    return {(row["file"], row["row"]): row["reason"] for row in project.table("best/dropped.parquet")}


def test_the_best_samples_are_packed_with_their_own_tokens_and_masks(project, dump, tokenizer):
    cases = [
        ("low_reward", {"reward": 0.4}),
        (None, {"reward": 0.5}),
        (None, {"reward": 0.0, "metadata": {"raw_reward": 0.9}}),
        ("low_reward", {"metadata": {"raw_reward": 0.1}}),
        (None, {"reward": {"score": 0.7}}),
        (None, {"multimodal_inputs": {"images": [], "videos": None}}),
        ("removed", {"remove_sample": True}),
        ("not_completed", {"status": "truncated"}),
        ("not_completed", {"status": "aborted"}),
        ("multimodal", {"multimodal_inputs": {"images": ["cat.png"]}}),
    ]
    first = [said(tokenizer, index, **keys) for index, (_, keys) in enumerate(cases)]
    first[1]["loss_mask"] = [position % 2 for position in range(first[1]["response_length"])]
    write_step(dump, 0, first, Ranks(context=2))
    # No train files: the samples' own rewards count.
    second = [
        first[0] | {"reward": 1.0},  # its equal in the first step was dropped, so it is no duplicate
        first[1],
        said(tokenizer, 20, reward={"score": 1.0}),
        said(tokenizer, 21, loss_mask=[1]),
        said(tokenizer, 22, loss_mask=[0] * said(tokenizer, 22)["response_length"]),
        text_sample(tokenizer, 23, 11, "Long?", "é" * 200, reward=1.0),
    ]
    write_rollout(dump, 1, second)
    write_rollout(dump, 0, [said(tokenizer, 30)], evaluation=True)
    aged(dump)
    stats = project.build()["best"].stats
    reasons = [None, "duplicate", "no_reward", "bad_row", "no_target", "overlong"]
    verdicts = {("dump/rollout_data/0.pt", row): reason for row, (reason, _) in enumerate(cases)}
    verdicts |= {("dump/rollout_data/1.pt", row): reason for row, reason in enumerate(reasons)}
    kept = {place: saved for (place, reason), saved in zip(verdicts.items(), first + second, strict=True) if not reason}
    verdicts["dump/rollout_data/eval_0.pt", 0] = "evaluation"
    assert dropped(project) == {place: reason for place, reason in verdicts.items() if reason}
    assert (stats["rows_read"], stats["rows_kept"]) == (17, 5)
    assert packed(project) == {
        place: (
            saved["tokens"],
            [0] * (len(saved["tokens"]) - saved["response_length"])
            + (saved["loss_mask"] or [1] * saved["response_length"]),
        )
        for place, saved in kept.items()
    }
    assert project.verify("best").status == "passed"


def test_samples_are_split_by_prompt_as_conversations_are(project, dump, tokenizer):
    project.edit("rl", validation=0.3, test=0.3)
    samples = [said(tokenizer, index) for index in range(40)]
    for saved in samples[::2]:
        saved["prompt"] = f"<|im_start|>user\n{saved['prompt'][0]['content'].upper()}<|im_end|>\n"
    write_step(dump, 0, samples)
    project.build()
    found = {row: split for split in SPLITS for _, row in packed(project, split)}
    buckets = [int(hashlib.sha256(f"question {row // 2}?".encode()).hexdigest(), 16) % 1000 for row in range(40)]
    assert found == {
        row: "validation" if at < 300 else "test" if at < 600 else "train" for row, at in enumerate(buckets)
    }
    assert set(found.values()) == set(SPLITS)


def test_a_question_that_another_source_holds_out_is_not_trained_on(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, index) for index in range(4)])
    project.jsonl("exam.jsonl", [{"question": "question  1?", "answer": "Yes."}])
    project.edit("exam", kind="source", files="exam.jsonl", split="test")
    project.edit("best", sources=["rl", "exam"])
    project.build()
    assert dropped(project) == {("dump/rollout_data/0.pt", row): "leak" for row in (2, 3)}
    assert list(packed(project, "test")) == [("exam.jsonl", 0)]


def test_a_prompt_of_an_eval_step_is_not_trained_on(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, index) for index in range(4)])
    project.jsonl("chat.jsonl", [{"question": f"QUESTION {number}?", "answer": "Yes."} for number in (8, 9)])
    project.edit("chat", kind="source", files="chat.jsonl", split="train")
    project.edit("best", sources=["rl", "chat"])
    write_rollout(dump, 0, [said(tokenizer, 3, reward=0.0), said(tokenizer, 18)], evaluation=True)
    aged(dump)
    project.build()
    assert set(packed(project)) == {("dump/rollout_data/0.pt", 0), ("dump/rollout_data/0.pt", 1), ("chat.jsonl", 0)}
    leaks = [row for row in project.table("best/dropped.parquet") if row["reason"] == "leak"]
    assert [(row["row"], row["matched_row"]) for row in leaks] == [(1, 1), (2, 0), (3, 0)]
    assert {row["matched_file"] for row in leaks} == {"dump/rollout_data/eval_0.pt"}


def test_a_held_out_prompt_stays_so_whatever_its_rewards(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, 0, reward=0.0)])
    project.jsonl("chat.jsonl", [{"question": f"Question {number}?", "answer": "Yes."} for number in range(2)])
    project.edit("chat", kind="source", files="chat.jsonl", split="train")
    project.edit("rl", test=1)
    project.edit("best", sources=["rl", "chat"])
    project.build()
    assert dropped(project) == {("dump/rollout_data/0.pt", 0): "low_reward", ("chat.jsonl", 0): "leak"}


def test_a_run_that_has_no_step_yet_adds_nothing(project, dump, tokenizer):
    dump.mkdir()
    assert "No training rows are left in rl (0 rows read)" in project.error()


def test_without_a_saved_tokenizer_ours_must_decode_the_responses(project, dump, tokenizer, tokenizers):
    samples = [said(tokenizer, index) for index in range(4)]
    samples[0]["response"] = samples[0]["response"].removesuffix("<|im_end|>") + "\n"
    write_step(dump, 0, samples)
    project.build()
    project.edit("tok", pretrained=str(tokenizers / "other"))
    assert "does not decode the response of dump/rollout_data/0.pt row 0" in project.error()


def test_a_saved_tokenizer_decides_alone(project, dump, tokenizer, tokenizers):
    write_step(dump, 0, [said(tokenizer, index, response="not the text") for index in range(2)])
    resaved = json.loads(tokenizer.to_str()) | {"post_processor": None}
    resaved["model"]["merges"] = [" ".join(pair) for pair in resaved["model"]["merges"]]
    project.write("dump/tokenizer/tokenizer.json", json.dumps(resaved))
    project.build()
    resaved["model"]["merges"].reverse()
    project.write("dump/tokenizer/tokenizer.json", json.dumps(resaved))
    assert "their merges differ" in project.error()
    shutil.copy(tokenizers / "other/tokenizer.json", dump / "tokenizer")
    assert "tok differs from dump/tokenizer/tokenizer.json: id " in project.error()


def test_an_id_outside_the_vocabulary_is_refused(project, dump, tokenizer):
    saved = said(tokenizer, 0)
    saved["tokens"][0] = 65536 + 5
    write_step(dump, 0, [saved])
    assert "row 0 has the token id 65541" in project.error()


def test_a_dump_that_changed_after_the_tables_were_built_is_not_read(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, index) for index in range(2)])
    project.build("rl", "tok")
    with edited(dump / "rollout_data/0.pt") as saved:
        saved["samples"].reverse()
    with project.engine() as engine:
        assert "dump/rollout_data/0.pt has changed" in engine.build("best").error


def test_a_reward_that_nothing_reaches_is_explained(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, index, reward=0.0) for index in range(2)])
    assert "2 dropped as low_reward" in project.error()


def test_the_demo_run_passes_every_check(project, dump, tokenizer):
    write_demo(dump, [(f"What is {n}?", text) for n, text in enumerate(documents(48, words=5))], tokenizer, steps=2)
    outcomes = project.build()
    assert all(result.passed for result in outcomes["rl"].checks.values())
    assert 0 < outcomes["best"].stats["rows_kept"] <= 48


def test_a_new_step_is_added_to_the_pack(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, index) for index in range(2)])
    project.build()
    before = packed(project)
    write_step(dump, 1, [said(tokenizer, index) for index in range(2, 4)])
    project.build()
    assert len(packed(project)) == 4
    assert before.items() <= packed(project).items()


def test_a_damaged_token_fails_the_check_against_the_dump(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, index) for index in range(2)])
    project.build()
    np.memmap(project.output / "best/train.input_ids.bin", "<u2")[3] ^= 1
    assert "rollouts_match_dump" in project.failed_checks("best")


def test_a_pack_outlives_its_dump(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, index) for index in range(2)])
    project.write("dump/tokenizer/tokenizer.json", tokenizer.to_str())
    project.build()
    shutil.rmtree(dump)
    assert project.verify("best").status == "passed"


def test_a_reward_that_was_rounded_to_float32_still_reaches_its_own_value(project, dump, tokenizer):
    rewards = [0.7, float(np.float32(0.7)), 0.6999999]
    write_step(dump, 0, [said(tokenizer, index, reward=reward) for index, reward in enumerate(rewards)])
    project.edit("best", min_reward=0.7)
    project.build()
    assert dropped(project) == {("dump/rollout_data/0.pt", 2): "low_reward"}


def test_a_samples_tokens_stand_beside_its_mask_and_log_probabilities(project, dump, tokenizer):
    samples = [said(tokenizer, index) for index in range(4)]
    length = samples[3]["response_length"]
    samples[3]["loss_mask"] = [0] + [1] * (length - 1)
    train = write_step(dump, 0, samples, Ranks(context=2))[3]
    tokens = DumpReader(dump).tokens(0, 3, start=-length - 2, tokenizer=tokenizer)
    assert tokens["token_id"].tolist() == samples[3]["tokens"][-length - 2 :]
    assert "".join(tokens["text"][2:]).startswith("the caf")
    assert tokens["trained"].tolist() == [False] * 3 + [True] * (length - 1)
    assert tokens["log_prob_diff"][:2].isna().all()
    assert np.allclose(tokens["train_log_prob"][2:], train["log_probs"])
    assert np.allclose(
        tokens["log_prob_diff"][2:], np.asarray(train["log_probs"]) - np.asarray(train["rollout_log_probs"])
    )
    with pytest.raises(KeyError, match="no sample 9"):
        DumpReader(dump).tokens(0, 9)

    project.write("dump/tokenizer/tokenizer.json", tokenizer.to_str())
    project.build("rl")
    last = project.cli("show", "rl", "3").stdout.splitlines()[-1]
    assert f"{tokens['log_prob_diff'].iloc[-1]:.4f}" in last
    assert last.endswith(f"⟦{tokens['text'].iloc[-1]!r}⟧")


def test_rollouts_keep_their_own_masks_whatever_turns_is(project, dump, tokenizer):
    write_step(dump, 0, [said(tokenizer, index) for index in range(4)])
    project.build()
    before = packed(project)
    project.edit("best", turns="each")
    project.build()
    assert packed(project) == before
