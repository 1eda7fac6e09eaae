"""Chat templates, and conversations in trained tokenizers and token shards."""

import pytest
from tokenizers import Tokenizer

from corpus_assets.core.errors import CorpusError
from corpus_assets.sources.conversations import BadRow
from corpus_assets.tokenizer.template import ChatTemplate, default_template
from corpus_assets_tests.sft.chats import A, T, U, call, chat
from corpus_assets_tests.sft.packs import dialogues, targets


def test_the_default_template():
    turns = [U("a"), A("b", reasoning_content="c", tool_calls=[call("f", x=1)]), T("d")]
    assert ChatTemplate(default_template(), {}).render(chat(*turns, tools=[{"name": "f"}])) == (
        '<|im_start|>system\n<tools>\n{"name": "f"}\n</tools><|im_end|>\n<|im_start|>user\na<|im_end|>\n'
        '<|im_start|>assistant\n<think>c</think>b<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>'
        "<|im_end|>\n<|im_start|>tool\nd<|im_end|>\n"
    )


@pytest.mark.parametrize("code", ["messages[0].__class__.__name__", "messages[0].clear()", "messages.append(1)"])
def test_templates_run_in_the_sandbox(code):
    with pytest.raises(BadRow, match="unsafe"):
        ChatTemplate(f"{{{{ {code} }}}}", {}).render(chat(U("a")))


def test_a_template_with_a_syntax_error():
    with pytest.raises(CorpusError, match=r"mine\.jinja, line 2"):
        ChatTemplate("a\n{% if %}", {}, "mine.jinja")


def test_conversations_train_a_tokenizer_and_fill_shards_and_packs(project):
    project.jsonl("chat.jsonl", [chat(U("a<|im_end|>b"), A("c", reasoning_content="d")), *dialogues(30)])
    project.recipe(
        chat={"kind": "source", "files": "chat.jsonl", "split": "train"},
        tok={"kind": "tokenizer", "train_on": ["chat"], "vocab_size": 400},
        shards={"kind": "token_shards", "sources": ["chat"], "tokenizer": "tok"},
        sft={"kind": "sft_pack", "sources": ["chat"], "tokenizer": "tok"},
    )
    project.build()
    tokenizer = Tokenizer.from_file(str(project.output / "tok/tokenizer.json"))
    rows = [document["row"] for document in project.table("shards/train.documents.parquet")]
    ids = project.records("shards")[rows.index(0)]
    expected = "<|im_start|>user\na<|im_end|>b<|im_end|>\n<|im_start|>assistant\n<think>d</think>c<|im_end|>\n"
    assert tokenizer.decode(ids[:-1], skip_special_tokens=False) == expected
    assert (ids.count(tokenizer.token_to_id("<|im_end|>")), ids[-1]) == (2, 2)
    assert targets(project)[0] == ["<think>d</think>c<|im_end|>"]
