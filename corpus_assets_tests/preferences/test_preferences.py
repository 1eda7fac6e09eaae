"""Preference packs, against transformers' ids and TRL's losses."""

import pickle

import pytest
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from corpus_assets.exports.preferences import config_text
from corpus_assets.loaders import LoaderError, PreferenceDataset
from corpus_assets.preferences import encoding
from corpus_assets_tests.project import documents
from corpus_assets_tests.rollouts.dumps import aged
from corpus_assets_tests.sft.chats import A, S, U, source_of
from corpus_assets_tests.sft.packs import CHATML, built_tokenizer, sft_project, tokenizer_for
from data.make_dump import text_sample, write_rollout

PAIR = {"prompt": "Why?", "chosen": "Because.", "rejected": "No."}
# No mark parts the header from the reply, so one token can hold the end of the one and the start of the other.
STRADDLING = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def preference_project(project, rows, template=CHATML, **options):
    sft_project(project, rows, template, **options).edit("sft", kind="preference_pack")
    return project


def examples(project, split="train"):
    """By row number."""
    index, dataset = project.table(f"sft/{split}.documents.parquet"), PreferenceDataset(project.output / "sft", split)
    return dict(sorted(zip((line["row"] for line in index), dataset, strict=True)))


def decoded(project):
    decode = built_tokenizer(project).decode
    return [
        [value if name == "label" else decode(value, skip_special_tokens=False) for name, value in example.items()]
        for example in examples(project).values()
    ]


def reasons(project):
    return {row["row"]: row["reason"] for row in project.table("sft/dropped.parquet")}


def pairs(count):
    texts = iter(documents(5 * count, words=4))
    return [
        {"prompt": [U(next(texts)), A(next(texts)), U(next(texts))][: 1 + n % 2 * 2]}
        | {side: [A(next(texts))] for side in ("chosen", "rejected")}
        for n in range(count)
    ]


def sharegpt(*texts):
    return [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    "row",
    [
        PAIR,
        {"prompt": [U("Why?")], "chosen": [A("Because.")], "rejected": [A("No.")]},
        {"chosen": [U("Why?"), A("Because.")], "rejected": [U("Why?"), A("No.")]},
        {"prompt": "Why?", "chosen": [U("Why?"), A("Because.")], "rejected": [U("Why?"), A("No.")]},
        {"chosen": sharegpt("Why?", "Because."), "rejected": sharegpt("Why?", "No.")},
        {"conversations": sharegpt("Why?"), "chosen": sharegpt("", "Because.")[1], "rejected": sharegpt("", "No.")[1]},
        {"chosen": "\n\nHuman: Why?\n\nAssistant: Because.", "rejected": "\n\nHuman: Why?\n\nAssistant: No."},
        {"messages": [U("Why?"), A("Because.")], "rejected_response": "No."},
        {"instruction": "Why?", "response": "Because.", "rejected_response": "No."},
    ],
)
def test_every_shape_of_a_pair_gives_the_same_example(project, row):
    preference_project(project, [row]).build()
    prompt = "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"
    assert decoded(project) == [[prompt, "Because.<|im_end|>\n", "No.<|im_end|>\n"]]


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "gemma3", "phi3", "mistral", "glm4moe", "straddling"])
def test_prompt_and_answer_are_the_whole_conversation(project, name):
    template, rows = STRADDLING if name == "straddling" else source_of(name), pairs(8)
    tokenizer = tokenizer_for(template, "pieces" if name in ("mistral", "phi3") else "bytes")
    preference_project(project, rows, template, tokenizer=tokenizer).build()
    reference, found = PreTrainedTokenizerFast.from_pretrained(project.output / "tok"), examples(project)
    straddled = 0
    for row, example in zip(rows, found.values(), strict=True):
        asked = reference.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]
        straddled += example["prompt_ids"] != asked
        for side in ("chosen", "rejected"):
            whole = reference.apply_chat_template(row["prompt"] + row[side])["input_ids"]
            assert example["prompt_ids"] + example[f"{side}_ids"] == whole
    assert straddled or name != "straddling"


def test_rows_that_teach_no_preference_are_dropped_and_listed(project):
    cases = [
        (None, PAIR),
        ("duplicate", PAIR),
        (None, PAIR | {"rejected": "Never."}),
        ("equal_sides", PAIR | {"rejected": "Because."}),
        ("overlong", PAIR | {"rejected": "é" * 300}),
        ("no_preference", PAIR | {"rejected": ""}),
        ("several_turns", {"chosen": [U("a"), A("b")], "rejected": [U("a"), A("c"), U("d"), A("e")]}),
        ("different_prompts", {"chosen": [U("a"), A("b")], "rejected": [U("z"), A("c")]}),
        ("flagged_reply", {"chosen": [U("a"), A("b", weight=0)], "rejected": [U("a"), A("c")]}),
        ("bad_row", PAIR | {"rejected": [{"role": "assistant", "content": [{"type": "image"}]}]}),
    ]
    preference_project(project, [row for _, row in cases], sequence_length=200)
    assert "row 9: its rejected answer cannot be read" in project.error()
    project.edit("chat", max_bad_rows=1)
    assert not project.build()["sft"].checks["examples_fit"].passed
    assert reasons(project) == {number: reason for number, (reason, _) in enumerate(cases) if reason}


def test_labelled_answers_keep_their_labels_and_do_not_mix_with_pairs(project):
    asked = {"system": "Be brief.", "prompt": "Why?"}
    preference_project(
        project, [asked | {"completion": text, "label": text == "Yes."} for text in ("Yes.", "No.")]
    ).build()
    assert [each[1:] for each in decoded(project)] == [["Yes.<|im_end|>\n", True], ["No.<|im_end|>\n", False]]
    assert all("Be brief." in each[0] for each in decoded(project))
    project.jsonl("raw/more.jsonl", [PAIR])
    assert "no trainer takes both" in project.error()


def test_a_special_token_that_is_typed_in_an_answer_stays_text(project):
    preference_project(project, [PAIR | {"prompt": [S("<s>"), U("Why?")], "rejected": "a<|im_end|>b"}]).build()
    assert decoded(project)[0][2] == "a<|im_end|>b<|im_end|>\n"
    assert examples(project)[0]["rejected_ids"].count(built_tokenizer(project).token_to_id("<|im_end|>")) == 1


def with_entries(project, **entries):
    known = {name: settings.model_dump(exclude_unset=True) for name, settings in project.engine().recipe.assets.items()}
    project.recipe(**known | entries)


def test_a_prompt_that_an_sft_pack_holds_out_is_not_trained_on(project):
    rows = pairs(40)
    preference_project(project, rows).jsonl("talk.jsonl", [{"messages": [row["prompt"][0], A("Hi")]} for row in rows])
    talk = {"kind": "source", "files": "talk.jsonl", "validation": 0.4}
    with_entries(project, tuned={"kind": "sft_pack", "sources": ["talk"], "tokenizer": "tok"}, talk=talk)
    project.build()
    indexes = (project.table(f"tuned/{split}.documents.parquet") for split in ("validation", "test"))
    held = {line["row"] for index in indexes for line in index}
    assert held
    assert reasons(project) == dict.fromkeys(held, "leak")
    project.edit("chat", validation=0.4, test=0.005)
    project.build()
    assert set(examples(project, "validation")) | set(examples(project, "test")) == held


def test_a_prompt_that_an_sft_pack_holds_out_by_its_rollouts_is_not_trained_on(project):
    preference_project(project, [PAIR | {"prompt": [U(question)]} for question in ("Seen?", "Evaluated?")]).build("tok")
    tokenizer, dump = Tokenizer.from_file(str(project.output / "tok/tokenizer.json")), project.root / "dump"
    write_rollout(dump, 0, [text_sample(tokenizer, 0, 0, "Seen?", "Yes", reward=1.0)])
    write_rollout(dump, 0, [text_sample(tokenizer, 1, 1, "Evaluated?", "Yes", reward=1.0)], evaluation=True)
    aged(dump)
    project.build("sft")
    with_entries(
        project,
        rl={"kind": "rollout_tables", "path": "dump", "validation": 0, "test": 0},
        tuned={"kind": "sft_pack", "sources": ["rl"], "tokenizer": "tok", "min_reward": 0},
    )
    project.build("rl")
    assert "held out in rl" in project.failed_checks("sft")["holdouts_are_barred"]
    project.build("sft")
    assert reasons(project) == {1: "leak"}


def test_rewritten_rows_are_refused_and_an_export_of_rows_keeps_both_sides(project):
    preference_project(project, [PAIR | {"rejected": "Ask ann@mail.org"}])
    tidy = {"kind": "rewrite", "sources": ["chat"], "steps": ["redact_pii"]}
    with_entries(project, tidy=tidy, public={"kind": "export", "input": "tidy", "format": "parquet"})
    project.build("public")
    project.edit("sft", sources=["tidy"])
    assert "their rejected answers are not" in project.error()
    with_entries(project, again={"kind": "source", "files": "copy", "validation": 0, "test": 0})
    project.write("copy/train.parquet", (project.output / "public/train-00000.parquet").read_bytes())
    project.edit("sft", sources=["again"])
    project.build()
    assert decoded(project)[0][1:] == ["Because.<|im_end|>\n", "Ask email@example.com<|im_end|>\n"]


def test_a_build_that_swaps_the_sides_is_not_published(project, monkeypatch):
    record_of = encoding.record_of
    monkeypatch.setattr(encoding, "record_of", lambda verdict, *ids: record_of(verdict, *ids[:1], *ids[:0:-1]))
    assert "not what transformers encodes" in preference_project(project, pairs(4)).error()


def test_the_best_and_the_worst_rollout_of_a_group_make_a_pair(project):
    tokenizer = tokenizer_for(CHATML)
    rewards = {0: [0.5, 0.9, 0.1, 0.3], 1: [1.0, 1.0], 2: [0.2, 0.4], 3: [0.7, 0.2], 4: [1.0, 0.0]}
    listed = [(group, reward) for group, each in rewards.items() for reward in each]
    samples = [text_sample(tokenizer, n, g, f"Q{g}?", f"worth {r}", reward=r) for n, (g, r) in enumerate(listed)]
    samples[-1]["loss_mask"] = [n % 2 for n in range(samples[-1]["response_length"])]
    aged(write_rollout(project.root / "dump", 0, samples))
    preference_project(project, [PAIR], tokenizer=tokenizer)
    with_entries(project, rl={"kind": "rollout_tables", "path": "dump", "validation": 0, "test": 0})
    project.edit("sft", sources=["rl"], min_reward_gap=0.5)
    project.build()
    answers = [[text.removesuffix("<|im_end|>") for text in each[1:]] for each in decoded(project)]
    assert answers == [["worth 0.9", "worth 0.1"], ["worth 0.7", "worth 0.2"]]
    expected = {0: "not_paired", 2: "rejected_side", 4: "not_paired", 10: "several_turns"}
    assert reasons(project).items() >= expected.items()


def test_the_loader_keeps_its_version_and_show_marks_the_answers(project):
    preference_project(project, [PAIR]).build()
    assert "── rejected ──\n⟦No.<|im_end|>" in project.cli("show", "sft", "0").stdout
    dataset = PreferenceDataset(project.output / "sft")
    first, sent = dataset[-1], pickle.dumps(dataset)
    project.jsonl("raw/chat.jsonl", pairs(3))
    project.build()
    assert list(pickle.loads(sent)) == [first]
    assert list(PreferenceDataset(project.output / "sft", version=dataset.sha256)) == [first]
    with pytest.raises(LoaderError, match="no split of a preference pack"):
        PreferenceDataset(project.output / "sft", "dev")


@pytest.mark.parametrize("method", ["DPO", "KTO"])
def test_trl_has_the_same_loss_on_the_export_as_on_the_raw_rows(project, method, tmp_path, monkeypatch):
    import datasets
    import torch
    import trl
    from transformers import LlamaConfig, LlamaForCausalLM

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    rows = pairs(4)
    if method == "KTO":
        rows = [{"prompt": row["prompt"], "completion": row["chosen"], "label": n > 0} for n, row in enumerate(rows)]
    with_entries(preference_project(project, rows), trl={"kind": "export", "input": "sft", "format": "parquet"})
    project.build()
    pasted = {}
    exec(config_text(*project.engine().as_published("trl")), pasted)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(pasted["tokenizer_folder"])
    raw = datasets.Dataset.from_list([rows[line["row"]] for line in project.table("sft/train.documents.parquet")])
    # TRL shuffles raw rows for KTO. The pack is shuffled already, so that is left out to compare like with like.
    monkeypatch.setattr(datasets.Dataset, "shuffle", lambda self, **_: self)
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    losses = []
    for trainer, dataset in ((pasted["Trainer"], pasted["dataset"]["train"]), (getattr(trl, f"{method}Trainer"), raw)):
        torch.manual_seed(0)
        # With a reference equal to the model, the first loss would be the same on any data.
        design = LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **size)
        model, reference = LlamaForCausalLM(design), LlamaForCausalLM(design)
        options = {"max_steps": 1, "use_cpu": True, "bf16": False, "save_strategy": "no", "max_length": None}
        config = getattr(trl, f"{method}Config")(tmp_path, per_device_train_batch_size=4, **options)
        made = trainer(model, ref_model=reference, args=config, train_dataset=dataset, processing_class=tokenizer)
        losses.append(made.train().training_loss)
    assert losses[0] == pytest.approx(losses[1], abs=1e-6)
    assert abs(losses[0] - {"DPO": 0.6931, "KTO": 0.5}[method]) > 0.005
