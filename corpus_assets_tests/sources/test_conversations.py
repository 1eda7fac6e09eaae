import json
from decimal import Decimal

import pytest

from corpus_assets.sources.batches import conversation_batch
from corpus_assets.sources.conversations import BadRow, split_key
from corpus_assets.sources.format import Columns, Content
from corpus_assets.sources.formats.base import Block
from corpus_assets_tests.sft.chats import TOOLS, A, S, T, U, chat
from corpus_assets_tests.sft.packs import built_tokenizer, conversations, sft_project, targets

PLAIN = chat(U("a"), A("b"))
CALL = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": {"x": 1}}}
CALLING = chat(U("a"), A("", tool_calls=[CALL], null_content=True), T("b", tool_call_id="call00001"), tools=TOOLS)


def to_conversation(row):
    block = Block(1, {name: [value] for name, value in row.items()})
    text = conversation_batch(block, Content("", "jsonl", None, "utf-8", Columns()), [0]).texts[0].as_py()
    if block.problems:
        raise BadRow(block.problems[0])
    return json.loads(text or "null")


def said(*turns):
    return [{"from": who, "value": value} for who, value in turns]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (chat({"content": "a", "role": "USER"}, A("b", weight=1, tool_calls=None, id=7)), PLAIN),
        (chat(U([{"type": "text", "text": "a"}]), A([{"type": "text", "value": "b"}])), PLAIN),
        ({"messages": json.dumps(PLAIN["messages"]), "tools": "[]"}, PLAIN),
        ({"messages": said(("human", "a"), ("gpt", "b")), "system": "s"}, chat(S("s"), U("a"), A("b"))),
        (chat({"from": "human", "content": "a"}, {"role": "assistant", "value": "b"}), PLAIN),
        ({"prompt": "a", "input": "", "answer": "b"}, PLAIN),
        ({"prompt": "a", "input": "c", "answer": 0}, chat(U("a\n\nc"), A("0"))),
        ({"prompt": "a", "think": "c", "answer": "b"}, chat(U("a"), A("<think>c</think>b"))),
        ({"prompt": [U("a"), A("b"), U("c")], "answer": [A("d")]}, chat(U("a"), A("b", weight=0), U("c"), A("d"))),
        (
            chat(U("a", weight=0), A("b", weight=0.0, thinking="c")),
            chat(U("a"), A("b", reasoning_content="c", weight=0)),
        ),
        (chat(U("a"), A(None, function_call={"name": "f", "arguments": '{"x":1}'}), T("b"), tools=TOOLS), CALLING),
        (
            {
                "messages": said(("human", "a"), ("function_call", json.dumps(CALL["function"])), ("observation", "b")),
                "tools": json.dumps(TOOLS),
            },
            CALLING,
        ),
        ({"messages": None}, None),
        ({"messages": " "}, None),
        ({"messages": float("nan")}, None),
        (PLAIN | {"tools": " ", "system": " "}, PLAIN),
        (chat(U([{"type": "text", "text": "a", "image": None}, {"type": "text", "text": None}]), A("b")), PLAIN),
        (chat(U(" "), A(None)), None),
        ({"prompt": "a", "answer": None}, None),
    ],
)
def test_every_shape_becomes_one(row, expected):
    assert to_conversation(row) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": "hello"}, "does not hold JSON"),
        ({"messages": "[" * 100_000}, "does not hold JSON"),
        ({"messages": {"role": "user"}}, "not a list"),
        (chat("hello"), "not an object"),
        (chat({"speaker": "a"}), "no `role` or `from`, only 'speaker'"),
        (chat({"role": "narrator", "content": "a"}), "'narrator'"),
        (chat(U([{"type": "image_url"}])), "'image_url'"),
        (chat(U([{"image": "cat.png"}, {"text": "a"}])), "a part with no `text`, only 'image'"),
        (chat(U([{"type": "text", "content": "a"}])), "a part with no `text`, only 'content'"),
        (chat(U("a"), {"role": "model", "parts": [{"text": "b"}]}), "no `content` or `value`, only 'role', 'parts'"),
        (chat({"role": "user", "Content": "a"}, A("b")), "no `content` or `value`"),
        (chat(U({"a": 1})), "of type dict"),
        (chat(A("b", weight=0.5)), "weight 0.5"),
        (chat(A("b", weight="0")), "weight '0'"),
        (chat(A("", tool_calls=[{"function": {}}])), "no `name`"),
        (chat(U("a"), tools=["1"]), "not a list of objects"),
    ],
)
def test_bad_rows_say_why(row, message):
    with pytest.raises(BadRow, match=message):
        to_conversation(row)


def test_the_split_key_is_the_first_user_turn_that_says_something():
    assert split_key(chat(S("s"), U(" "), A("a"), U("b"), U("c"))) == "b"
    assert split_key(chat(U(""), A("a"), A("b"))) == "a"


@pytest.mark.parametrize(
    "row",
    [
        {"Conversations": said(("human", "a"), ("gpt", "b"))},
        {"instruction": "a", "input": "c", "output": "b"},
        {"question": "a", "answer": "b"},
    ],
)
def test_shapes_are_recognised_from_their_columns(project, row):
    sft_project(project, [row]).build()
    assert targets(project) == [["b<|im_end|>"]]


@pytest.mark.parametrize("named", [{}, {"prompt": "instruction", "answer": "response"}])
def test_a_context_joins_its_instruction_as_an_input_does(project, named):
    rows = [{"instruction": "a", "Context": text, "response": "b", "category": "qa"} for text in ("", "the passage")]
    sft_project(project, rows, source=named).build()
    texts = [built_tokenizer(project).decode(ids.tolist()) for ids, _ in conversations(project).values()]
    assert texts == ["user\na\nassistant\nb\n", "user\na\n\nthe passage\nassistant\nb\n"]


def test_of_an_input_and_a_context_neither_is_lost_unsaid(project):
    sft_project(project, [{"instruction": "a", "input": "c", "context": "d", "output": "b"}])
    project.build()
    assert "a\n\nc\n\nd" in built_tokenizer(project).decode(conversations(project)[0][0].tolist())


def test_nan_is_a_missing_value_and_a_decimal_is_its_digits():
    gaps = dict.fromkeys(("input", "think", "system", "tools"), float("nan"))
    assert to_conversation({"prompt": "q", "answer": Decimal("1.50"), **gaps}) == {
        "messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "1.50"}]
    }
    assert to_conversation({"prompt": "q", "answer": float("nan")}) is None
