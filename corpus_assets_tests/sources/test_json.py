import json

import pytest

from corpus_assets.sources.formats.base import MAX_NESTING
from corpus_assets_tests.project import documents
from corpus_assets_tests.sources.files import WRITERS, dropped, error_of, json_lines, stats, texts_of

GOOD = json_lines({"text": text} for text in documents(200, words=10))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"text": "caf\xe9"}', "is not UTF-8"),
        (b'{"text": "b", "other": "\xff"}', "is not UTF-8"),
        (b'{"text": "b', "broken JSON"),
        (b'{"text": "b"}{"text": "b"}', "broken JSON"),
        (b'["b"]', "not a JSON object"),
        (b'{"text": 7}', "of type int"),
        (b'{"text": ["b"]}', "of type list"),
    ],
)
def test_a_bad_line(project, small_pieces, line, reason):
    data = b'{"text": "a"}\n' + line + b'\n{"text": "c"}\n'
    message = error_of(project, "a.jsonl", data)
    assert message.startswith("a.jsonl line 2: ")
    assert reason in message
    assert "`max_bad_rows: 1`" in message
    assert texts_of(project, "a.jsonl", data, max_bad_rows=1) == ["a", "c"]
    assert dropped(project) == [(1, "bad_row")]


def test_lines_count_blank_ones_and_rows_do_not_across_pieces(project, small_pieces):
    data = b"\n\n" + GOOD + b"\nbroken\n" + GOOD
    assert "a.jsonl line 204:" in error_of(project, "a.jsonl", data)
    assert len(texts_of(project, "a.jsonl", data, max_bad_rows=1)) == 400
    assert dropped(project) == [(200, "bad_row")]


def test_a_bad_row_of_an_array(project, small_pieces):
    rows = [json.dumps({"text": text}) for text in documents(200, words=10)]
    rows[150] = '{"text": oops}'
    data = "[\n" + ",\n".join(rows) + ",\n]\n"
    assert "a.json line 152 (row 150): broken JSON" in error_of(project, "a.json", data)
    assert len(texts_of(project, "a.json", data, max_bad_rows=1)) == 199


def test_nothing_may_follow_an_array(project):
    assert "after its array has closed" in error_of(project, "a.json", '[{"text": "a"}]\n[{"text": "b"}]\n')


@pytest.mark.parametrize("data", ['[{"text": "a"}]', '{\n"text": "a"\n}', '{"id": 1,\r\n "text": "a"}'])
def test_other_json_named_jsonl(project, data):
    assert texts_of(project, "a.jsonl", data) == ["a"]
    assert "a.jsonl line 1" in error_of(project, "a.jsonl", data, format="jsonl")


def test_bare_carriage_returns_are_named(project):
    assert "bare carriage return" in error_of(project, "a.jsonl", '{"text": "a"}\r{"text": "b"}\r')


@pytest.mark.parametrize("first", ['{"text": "b', "{", '{"text": "b"},', "[1]", "oops"])
def test_a_bad_first_line_does_not_hide_the_rest(project, first):
    assert texts_of(project, "a.jsonl", first + '\n{"text": "a"}\n', max_bad_rows=1) == ["a"]


@pytest.mark.parametrize(("name", "data"), [("a.jsonl", ""), ("a.jsonl", "\n \n"), ("a.json", "[ ]"), ("a.json", "")])
def test_a_file_without_rows(project, name, data):
    assert texts_of(project, name, data) == []
    assert stats(project)["rows_read"] == 0
    assert project.notes == [f"No rows in {name}."]


def test_a_file_of_only_bad_lines_within_the_allowance(project):
    assert "No row can be read" in error_of(project, "a.jsonl", "oops\n{\n")
    assert texts_of(project, "a.jsonl", "oops\n{\n", max_bad_rows=2) == []
    assert dropped(project) == [(0, "bad_row"), (1, "bad_row")]


def test_a_large_file_of_something_else_is_refused_from_its_start(project, small_pieces):
    assert "a.jsonl line 1: broken JSON" in error_of(project, "a.jsonl", "a,b\n" * 5000)
    assert not (project.output / ".cache/rows").exists()


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json"])
def test_half_a_surrogate_pair_is_repaired(project, small_pieces, name):
    data = WRITERS[name]([{"text": "aXb"}, {"text": "aYb"}, {"text": "c"}])
    data = data.replace(b"X", rb"\ud83d").replace(b"Y", rb"\udc00")
    assert texts_of(project, name, data) == ["a\ufffdb", "a\ufffdb", "c"]
    assert stats(project)["rows_repaired"] == 2


def test_rows_may_spell_a_column_in_any_case(project, small_pieces):
    texts = documents(100, words=5)
    rows = [{["text", "Text", "TEXT "][n % 3 if n < 3 or n > 90 else 0]: text} for n, text in enumerate(texts)]
    assert texts_of(project, "a.jsonl", json_lines(rows)) == texts


def test_two_columns_that_differ_in_case_stay_two(project):
    data = json_lines([{"text": "a", "Text": "b"}, {"text": "c", "Text": None}])
    assert "`text: Text` or `text: text`" in error_of(project, "a.jsonl", data)
    assert texts_of(project, "a.jsonl", data, text="Text") == ["b", "c"]
    assert stats(project)["unread_columns"] == {"text": 1}


def test_the_column_may_first_appear_late(project, small_pieces):
    assert texts_of(project, "a.jsonl", json_lines([{"id": 1}] * 500 + [{"text": "a"}])) == ["a"]
    assert stats(project)["dropped"] == {"empty": 500}


def test_optional_columns_that_first_appear_late_are_not_lost(project, small_pieces):
    rows = [{"instruction": "do", "output": "done"}] * 100
    rows.append({"instruction": "add", "input": "1 1", "output": "2", "System": "be brief"})
    last = json.loads(texts_of(project, "a.jsonl", json_lines(rows))[-1])
    assert [message["content"] for message in last["messages"]] == ["be brief", "add\n\n1 1", "2"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 200_000])
def test_the_nesting_limit(project, name, depth):
    def nested(levels):
        row = '{"question": "a", "answer": "b", "x": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"
        return row if name == "a.jsonl" else f"[{row}]"

    assert len(texts_of(project, name, nested(MAX_NESTING))) == 1
    assert f"more than {MAX_NESTING} levels" in error_of(project, name, nested(depth))


def test_deep_nesting_in_a_column_that_is_not_read_crashes_nothing(project):
    data = GOOD * 8 + b'{"text": "a", "x": ' + b"[" * 400_000 + b"]" * 400_000 + b"}\n"
    assert len(texts_of(project, "a.jsonl", data, max_bad_rows=1)) >= 1600
