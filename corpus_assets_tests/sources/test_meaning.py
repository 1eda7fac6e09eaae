"""Datasets as their authors publish them, built into an SFT pack and decoded again."""

import json
import random
import re

import pytest

from corpus_assets_tests.sft.chats import CITY, TOOLS, A, S, T, U, call, chat, source_of
from corpus_assets_tests.sft.packs import built_tokenizer, conversations, sft_project, targets, warnings_of
from corpus_assets_tests.sources.files import WRITERS, dropped, stats

# It prints all that a conversation can hold, in a form that is easy to read below.
PLAIN = (
    "{% if tools %}<|tools|>{{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def share(speaker, text, **more):
    return {"from": speaker, "value": text, **more}


def part(kind, value, **more):
    return {"type": kind, "value": value, **more}


def decoded(project):
    """For each kept row, its turns, with what is trained on in «»."""
    tokenizer, found = built_tokenizer(project), {}
    for row, (ids, mask) in conversations(project).items():
        text = "".join(
            f"«{piece}»" if trained else piece
            for piece, trained in zip((tokenizer.decode([id], False) for id in ids.tolist()), mask, strict=True)
        )
        text = text.replace("»«", "").replace("<|end|>", "").replace("«»", "").replace("<|tools|>", "tools\n")
        found[row] = " | ".join(turn.replace("\n", ": ", 1) for turn in text.split("<|turn|>") if turn)
    return found


def saved_as(project, name, rows):
    """CSV holds lists and objects as JSON, and a table gives each row every column."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    if name.endswith((".csv", ".parquet")):
        rows = [{name: row.get(name) for name in names} for row in rows]
    if name.endswith(".csv"):
        rows = [{key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in row.items()} for row in rows]
    project.write(f"formats/{name}", WRITERS[name](rows))
    project.edit("chat", files=f"formats/{name}")


WEATHER = 'weather{"city": "Oslo"}'
BARE = {"name": "weather", "description": "Looks outside", "parameters": CITY}
DEFINED = f"tools: {json.dumps(TOOLS)}"
PADDED = CITY | {"properties": CITY["properties"] | {"unit": None}}
ASKED = {"name": "weather", "parameters": {"city": "Oslo"}}
MEANINGS = {
    "context": ({"question": "Q", "context": "C", "answer": "A"}, "user: Q\n\nC | assistant: «A»"),
    "input": ({"prompt": "Q", "input": "C", "completion": "A"}, "user: Q\n\nC | assistant: «A»"),
    "system_prompt": ({"system_prompt": "S", "question": "Q", "response": "A"}, "system: S | user: Q | assistant: «A»"),
    "two systems": (chat(S("T"), U("Q"), A("A"), system="S"), "system: S\n\nT | user: Q | assistant: «A»"),
    "reasoning": (
        {"prompt": "Q", "reasoning_content": "R", "answer": "A"},
        "user: Q | assistant: «<think>R</think>A»",
    ),
    "history": (
        {"instruction": "Q", "output": "A", "history": [["P", "B"]]},
        "user: P | assistant: «B» | user: Q | assistant: «A»",
    ),
    **{
        f"flag {key}": (
            chat(U("P"), A("B", **{key: value}), U("Q"), A("A")),
            "user: P | assistant: B | user: Q | assistant: «A»",
        )
        for key, value in {"loss": False, "loss_weight": 0, "train": False, "weight": 0, "masked": True}.items()
    },
    "ShareGPT flag": (
        {"conversations": [share("human", "P"), share("gpt", "B", loss=False), share("human", "Q"), share("gpt", "A")]},
        "user: P | assistant: B | user: Q | assistant: «A»",
    ),
    "flagged part": (
        chat(U("Q"), A([part("text", "wrong\n", loss_weight=0), part("text", "A", loss_weight=1)])),
        "user: Q | assistant: wrong\n«A»",
    ),
    "desirable": ({"prompt": "Q", "completion": "A", "label": True}, "user: Q | assistant: «A»"),
    "class number": ({"prompt": "Q", "completion": "A", "label": 0}, "user: Q | assistant: «A»"),
    "pair": ({"prompt": "Q", "chosen": "A", "rejected": "B"}, "user: Q | assistant: «A»"),
    "ShareGPT pair": (
        {"conversations": [share("human", "Q")], "chosen": share("gpt", "A"), "rejected": share("gpt", "B")},
        "user: Q | assistant: «A»",
    ),
    "implied prompt": ({"chosen": [U("Q"), A("A")], "rejected": [U("Q"), A("B")]}, "user: Q | assistant: «A»"),
    "response": (chat(U("Q"), response="A"), "user: Q | assistant: «A»"),
    "functions": (
        chat(U("Q"), A(None, function_call=ASKED), functions=[BARE]),
        f"{DEFINED} | user: Q | assistant: «{WEATHER}»",
    ),
    "padded schema": (
        chat(U("Q"), A("A"), tools=[{"type": "function", "function": BARE | {"parameters": PADDED}}]),
        f"{DEFINED} | user: Q | assistant: «A»",
    ),
    "parts": (
        chat(U("Q"), A([part("reasoning", "R"), part("tool_call", json.dumps(ASKED))])),
        f"user: Q | assistant: «(R){WEATHER}»",
    ),
    "reasoning before a call": (
        {"conversations": [share("human", "Q"), share("function_call", f"<think>R</think>{json.dumps(ASKED)}")]},
        f"user: Q | assistant: «(R){WEATHER}»",
    ),
    "choices": (
        {"question": "Q", "choices": ["x", "y"], "answer": 1},
        "user: Q\n\nA. x\nB. y | assistant: «B. y»",
    ),
}


@pytest.mark.parametrize(("row", "expected"), MEANINGS.values(), ids=MEANINGS)
def test_a_row_is_trained_on_as_its_author_meant(project, row, expected):
    sft_project(project, [row], PLAIN).build()
    assert decoded(project) == {0: expected}
    assert stats(project, "chat")["unread_columns"] == (
        {"label": 1} if row.get("label") is not True and "label" in row else {}
    )
    saved_as(project, "commas.csv", [row])
    project.build()
    assert decoded(project) == {0: expected}


def test_named_columns_keep_their_neighbours(project):
    row = {"q": "Q", "a": "A", "think": "R", "doc": "C", "before": [["P", "B"]], "rules": "S", "fine": True}
    named = {"prompt": "q", "answer": "a", "context": "doc", "history": "before", "system": "rules", "label": "fine"}
    sft_project(project, [row, row | {"q": "Bad", "fine": False}], PLAIN, source=named).build()
    assert decoded(project) == {
        0: "system: S | user: P | assistant: «B» | user: Q\n\nC | assistant: «<think>R</think>A»"
    }


def test_a_column_that_first_appears_late(project):
    rows = [{"question": f"Q{number}", "answer": "A"} for number in range(1500)]
    sft_project(project, [*rows, {"question": "Q", "context": "C", "answer": "A", "late": 1}], PLAIN).build()
    assert decoded(project)[1500] == "user: Q\n\nC | assistant: «A»"
    assert stats(project, "chat")["unread_columns"] == {"late": 1}


@pytest.mark.parametrize("name", ["lines.jsonl", "commas.csv", "one_group.parquet"])
@pytest.mark.parametrize(
    "shape", [lambda text: chat(U("Q"), A(text)), lambda text: {"prompt": "Q", "completion": text}]
)
def test_undesirable_answers_are_not_trained_on(project, name, shape):
    sft_project(project, [], PLAIN).edit("shards", kind="token_shards", sources=["chat"], tokenizer="tok")
    saved_as(project, name, [shape("Bad") | {"label": False}, shape("Good") | {"label": True}])
    project.build()
    assert targets(project) == [["Good<|end|>"]]
    assert dropped(project, "sft") == dropped(project, "shards") == [(0, "undesirable")]


def test_shards_have_no_mask_so_a_flagged_reply_drops_its_row(project):
    sft_project(project, [chat(U("P"), A("B", weight=0), U("Q"), A("A")), chat(U("Q"), A("A"))], PLAIN)
    project.edit("shards", kind="token_shards", sources=["chat"], tokenizer="tok")
    project.build("shards")
    assert dropped(project, "shards") == [(0, "flagged_reply")]


@pytest.mark.parametrize("template", ["gemma4", "mistral_nemo", "qwen2_5"])
def test_sharegpt_tools_give_the_ids_of_the_openai_form(project, template):
    turns = [
        share("human", "Q"),
        share("function_call", json.dumps(ASKED)),
        share("observation", "5"),
        share("gpt", "A"),
    ]
    openai = chat(
        U("Q"), A(None, tool_calls=[call(city="Oslo")]), T("5", tool_call_id="call00001"), A("A"), tools=TOOLS
    )
    found = []
    for row in (openai, {"conversations": turns, "tools": json.dumps([BARE])}):
        warnings = warnings_of(sft_project(project, [row], source_of(template)).build()["sft"])
        # The test's vocabulary lacks the mark that ends Gemma 4's turns.
        assert ["<turn|>" in message for message in warnings.values()] == [True] * (template == "gemma4")
        found.append([array.tolist() for array in conversations(project)[0]])
    assert found[0] == found[1]
    assert "Oslo" in targets(project)[0][0]


@pytest.mark.parametrize(
    ("row", "name"),
    [
        (chat(U("<image> What?"), A("A cat."), images=["cat.png"]), "`images`"),
        (chat(U("What?", audio="a.wav"), A("A cat.")), "`messages.audio`"),
        (chat(U([{"type": "image_url", "image_url": {"url": "x"}}]), A("A cat.")), "'image_url'"),
    ],
)
def test_a_conversation_with_media_is_a_bad_row(project, row, name):
    assert name in sft_project(project, [chat(U("Q"), A("A"), images=[]), row], PLAIN).error()
    project.edit("chat", max_bad_rows=1)
    project.build("chat")
    [listed] = project.table("chat/dropped.parquet")
    assert (listed["row"], name in listed["message"]) == (1, True)


def test_unread_columns_and_keys_are_named_until_they_are_ignored(project):
    rows = [chat(U("Q", lang="en"), A("A", weight=0), U("P"), A("B"), id="r7", topic="t", system="S")]
    result = sft_project(project, rows, PLAIN).cli("build")
    assert stats(project, "chat")["unread_columns"] == {"messages.lang": 1, "topic": 1}
    for shown in (result.stdout + result.stderr, (project.output / "report.html").read_text()):
        assert "messages.lang" in shown
    assert "r7" in project.cli("show", "sft", "0").stdout
    project.edit("chat", ignore=["topic", "lang", "system", "weight"])
    project.build()
    assert stats(project, "chat")["unread_columns"] == {}
    assert decoded(project) == {0: "user: Q | assistant: «A» | user: P | assistant: «B»"}


class Words:
    """Makes rows of one shape, with a word of its own in each field, and remembers the field of each."""

    def __init__(self, seed):
        self.rng, self.fields, self.row = random.Random(seed), {}, 0

    def word(self, field):
        word = f"w{len(self.fields)}x"
        self.fields[word] = (self.row, field)
        return word

    def maybe(self, *keys, inside=""):
        return {key: self.word(inside + key) for key in keys if self.rng.random() < 0.3}

    def turns(self, column, role, content):
        turns = []
        for speaker in ("user", "assistant") * self.rng.randint(1, 2):
            extras = self.maybe("note", "reasoning_content", inside=f"{column}.")
            flags = {"loss": False} if speaker == "assistant" and self.rng.random() < 0.2 else {}
            turns.append({role: speaker, content: self.word(column)} | extras | flags)
        return turns

    def rows(self, shape, count):
        rows = []
        for self.row in range(count):
            if isinstance(shape, tuple):
                row = {key: self.word(key) for key in shape}
            else:
                row = {shape: self.turns(shape, *("role", "content") if shape == "messages" else ("from", "value"))}
            row |= self.maybe("system", "system_prompt", "input", "context", "thinking", "topic", "url")
            row |= {"history": [[self.word("history"), self.word("history")]]} if self.rng.random() < 0.3 else {}
            row |= {"tools": [{"name": self.word("tools")}]} if self.rng.random() < 0.2 else {}
            row |= {"images": [self.word("images")]} if self.rng.random() < 0.05 else {}
            rows.append(row | ({"label": self.rng.random() < 0.7} if self.rng.random() < 0.3 else {}))
        return rows

    def shuffled(self, value):
        if isinstance(value, dict):
            return {key: self.shuffled(value[key]) for key in self.rng.sample(list(value), len(value))}
        return [self.shuffled(item) for item in value] if isinstance(value, list) else value


SHAPES = ["messages", "conversations", ("instruction", "output"), ("question", "answer"), ("prompt", "chosen")]
FORMATS = ["lines.jsonl", "indented.json", "groups.parquet", "commas.csv"]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(("seed", "shape"), list(enumerate(SHAPES)))
def test_order_and_format_change_no_token_and_no_mask(project, seed, shape):
    words, built = Words(seed), set()
    rows = words.rows(shape, 40)
    sft_project(project, [], PLAIN, source={"max_bad_rows": 40, "validation": 0.2}, sequence_length=512)
    for name in FORMATS:
        saved_as(project, name, words.shuffled(words.rng.sample(rows, len(rows))))
        assert project.build()["sft"].stats["rows_kept"] > 15
        files = project.json("sft/asset.json")["files"]
        built.add(
            json.dumps([stats(project, "chat")["unread_columns"], [files[n] for n in files if n.endswith(".bin")]])
        )
    assert len(built) == 1


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("seed", "shape"), list(enumerate(SHAPES, 10)))
def test_every_word_is_in_the_output_or_accounted_for(project, name, seed, shape):
    words = Words(seed)
    saved_as(sft_project(project, [], PLAIN, source={"max_bad_rows": 60}), name, words.rows(shape, 60))
    project.build()
    output = {word for text in decoded(project).values() for word in re.findall(r"w\d+x", text)}
    gone = {row for asset in ("chat", "sft") for row, _ in dropped(project, asset)}
    lost = {(row, field) for word, (row, field) in words.fields.items() if word not in output and row not in gone}
    unread = stats(project, "chat")["unread_columns"]
    assert len(output) > len(words.fields) / 3
    assert {field for _, field in lost} <= unread.keys()
    for field, count in unread.items():
        assert count >= sum(field == each for _, each in lost)
