"""Every format and compression gives the same rows, however the file is cut."""

import bz2
import codecs
import gzip
import json
import lzma

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from corpus_assets.sources.files.handles import open_handle
from corpus_assets.sources.files.listing import ListedFile
from corpus_assets.sources.formats import base
from corpus_assets.sources.formats.streams import zstd
from corpus_assets.sources.reading import FileRange, WorkUnit, read_batches
from corpus_assets.sources.survey import survey
from corpus_assets_tests.project import documents
from corpus_assets_tests.sources.files import (
    WRITERS,
    arrow,
    dropped,
    error_of,
    file_records,
    json_lines,
    kept_texts,
    parquet,
    source,
    stats,
    texts_of,
)

AWKWARD = [
    "a\u2028b\x85c\x00d",
    'say "hi", \\"ok\\\\"',
    "two\nlines\r\n",
    "2024-01-02",
    "NaN",
    "null",
    "007",
    "},{",
    "é🦊",
]
TEXTS = [*documents(150, words=20), *AWKWARD]
ROWS = [{"id": number, "text": text, "note": "[{,"} for number, text in enumerate(TEXTS)]
COMPRESSORS = {".gz": gzip.compress, ".zst": zstd.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
TEXTUAL = [name for name in WRITERS if name.endswith(("json", "jsonl", "sv"))]
CHATS = [
    {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo", "weight": 0}]},
    {"messages": None},
    {"messages": [{"role": "user", "content": "é"}, {"role": "assistant", "content": "ok"}]},
]


@pytest.mark.parametrize("name", WRITERS)
def test_whole_files(project, name):
    assert texts_of(project, name.upper(), WRITERS[name](ROWS)) == TEXTS


@pytest.mark.parametrize("name", WRITERS)
def test_large_files_are_cut_into_several_tasks(project, small_pieces, name):
    assert texts_of(project, name, WRITERS[name](ROWS)) == TEXTS
    assert len(file_records(project)[0]["pieces"]) > 1


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json", "commas.csv", "groups.parquet", "stream.arrow"])
@pytest.mark.parametrize("ending", COMPRESSORS)
def test_compressed_files_of_several_members(project, small_pieces, name, ending):
    data, compress = WRITERS[name](ROWS), COMPRESSORS[ending]
    assert texts_of(project, name + ending, compress(data[:1001]) + compress(data[1001:])) == TEXTS


@pytest.mark.parametrize("level", [0, 9], ids=["smaller_than_guessed", "as_guessed"])
def test_a_large_gzip_file_is_several_tasks(project, small_pieces, level):
    assert texts_of(project, "a.json.gz", gzip.compress(json_lines(ROWS), level)) == TEXTS
    assert len(file_records(project)[0]["pieces"]) > 1


def test_zstd_with_the_longest_window(project):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    data = compressor.compress(json_lines(ROWS)) + compressor.flush()
    with pytest.raises(zstd.ZstdError):
        zstd.decompress(data)
    assert texts_of(project, "a.jsonl.zst", data) == TEXTS


def test_parquet_named_after_its_codec(project):
    assert texts_of(project, "a.parquet.gzip", parquet(ROWS, compression="gzip")) == TEXTS


@pytest.mark.parametrize("name", TEXTUAL)
@pytest.mark.parametrize(
    "resave",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n") + b" \n\n",
        lambda data: data.rstrip(),
        lambda data: data.replace(b"text", b"TEXT"),
    ],
    ids=["bom", "crlf", "blank_lines", "no_final_newline", "capitals"],
)
def test_files_as_editors_save_them(project, name, resave):
    rows = [{"id": 1, "text": "one"}, {"id": 2, "text": "two, é"}]
    assert texts_of(project, name, resave(WRITERS[name](rows))) == ["one", "two, é"]
    assert stats(project)["rows_read"] == 2


@pytest.mark.parametrize("name", ["raw.ndjson", "array.json", "commas.csv"])
def test_another_encoding_is_named_in_the_error_and_read_once_set(project, name):
    data = WRITERS[name](ROWS).decode().encode("utf-16")
    assert "`encoding`" in error_of(project, name, data)
    assert texts_of(project, name, data, encoding="utf-16") == TEXTS
    assert f"{name} is not ascii" in error_of(project, name, data, encoding="ascii")


@pytest.mark.parametrize(
    "name", ["array.json", "objects.json", "groups.parquet", "stream.arrow", "file.feather", *COMPRESSORS]
)
@pytest.mark.parametrize("lost", [8, 700])
def test_a_file_cut_short_is_refused_whatever_the_allowance(project, name, lost):
    if name in COMPRESSORS:
        name, data = f"a.jsonl{name}", COMPRESSORS[name](json_lines(ROWS))
    else:
        data = WRITERS[name](ROWS)
    assert f"{name} is cut short" in error_of(project, name, data[:-lost], max_bad_rows=1000)
    assert not (project.output / "web").exists()


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet", "a.arrow"])
@pytest.mark.parametrize("data", [b"", b"<html>Not found</html>"])
def test_a_failed_download(project, name, data):
    assert f"{name} is cut short" in error_of(project, name, data)


@pytest.mark.parametrize("name", WRITERS)
def test_empty_blank_and_null_text_is_dropped(project, name):
    rows = [{"id": number, "text": text} for number, text in enumerate(["a", "", " \n\u3000", None, "b"])]
    assert texts_of(project, name, WRITERS[name](rows)) == ["a", "b"]
    assert dropped(project) == [(1, "empty"), (2, "empty"), (3, "empty")]


@pytest.mark.parametrize("name", WRITERS)
def test_a_wrong_column_lists_those_there(project, name):
    data = WRITERS[name]([{"id": 1, "body": "a"}])
    assert "'id', 'body'" in error_of(project, name, data)
    assert "`text: body`" in error_of(project, name, data, text="bodi")
    assert texts_of(project, name, data, text="Body") == ["a"]


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith("sv")])
def test_nested_columns(project, name):
    rows = [
        {"doc": {"body": {"text": "a"}, "x.y": "p"}, "doc.id": 1},
        {"doc": None, "doc.id": 2},
        {"doc": {"body": {"text": "b"}, "x.y": "q"}, "doc.id": 1},
    ]
    data = WRITERS[name](rows)
    assert texts_of(project, name, data, text="doc.body.text", split_by="doc.id") == ["a", "b"]
    assert len({row["key_hash"] for row in project.table("web/rows.parquet")}) == 1
    assert texts_of(project, name, data, text="doc.x.y") == ["p", "q"]
    assert "'doc.body.text'" in error_of(project, name, data)


@pytest.mark.parametrize("write", [parquet, arrow])
@pytest.mark.parametrize(
    "kind",
    [pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.dictionary(pa.int32(), pa.string())],
)
def test_text_of_any_arrow_type(project, small_pieces, write, kind):
    table = pa.table({"text": pa.array([*TEXTS, None]).cast(kind)})
    assert texts_of(project, f"a.{write.__name__}", write(table)) == TEXTS


@pytest.mark.parametrize("write", [parquet, arrow])
@pytest.mark.parametrize("kind", [pa.binary(), pa.string()])
def test_invalid_utf8_in_a_column_is_one_bad_row(project, write, kind):
    name, data = f"a.{write.__name__}", write(pa.table({"text": pa.array([b"a", b"\xff", b"c"]).view(kind)}))
    assert f"{name} row 1: the text is not UTF-8" in error_of(project, name, data)
    assert texts_of(project, name, data, max_bad_rows=1) == ["a", "c"]


def test_other_columns_may_change_type(project, small_pieces):
    others = [1, "x", None, [1], {"a": 2}, float("nan"), 10**30]
    project.jsonl("raw/a.jsonl", [{"text": text, "id": others[n % 7]} for n, text in enumerate(TEXTS)])
    project.write("raw/b.parquet", parquet([{"id": 1.5, "text": "b"}]))
    project.write("raw/c.parquet", parquet([{"Text": "c", "id": "x"}]))
    assert kept_texts(source(project)) == [*TEXTS, "b", "c"]


@pytest.mark.parametrize("name", ["array.json", "one_group.parquet", "stream.arrow", "commas.csv"])
def test_conversations_are_the_same_in_every_format(project, name):
    rows = CHATS
    if name.endswith("csv"):
        rows = [{"messages": row["messages"] and json.dumps(row["messages"])} for row in CHATS]
    expected = texts_of(project, "a.jsonl", json_lines(CHATS))
    assert len(expected) == 2
    assert texts_of(project, name, WRITERS[name](rows)) == expected


def test_messages_stored_as_arrow_json(project):
    messages = CHATS[0]["messages"]
    turns = pa.array([json.dumps(message) for message in messages], pa.json_())
    table = pa.table({"messages": pa.ListArray.from_arrays([0, 2], turns)})
    assert [json.loads(text) for text in texts_of(project, "a.arrow", arrow(table))] == [CHATS[0]]


def test_text_files_are_a_document_each(project):
    project.write("raw/a.txt", "\ufeffone\r\n\r\ntwo\r\n")
    project.write("raw/b/README.MD", "# Title\n")
    project.write("raw/c.markdown.gz", gzip.compress(b"zipped"))
    project.write("raw/d.txt", "")
    assert kept_texts(source(project)) == ["one\n\ntwo\n", "# Title\n", "zipped"]
    assert stats(project)["dropped"] == {"empty": 1}
    project.write("raw/e.txt", b"fine\ncaf\xe9")
    assert "raw/e.txt line 2: byte 9 is not UTF-8" in project.error()
    assert "raw/a.txt is a text file" in source(project, split_by="id").error()


@pytest.mark.parametrize("name", [*WRITERS, "a.txt"])
def test_the_row_size_limit(project, small_pieces, monkeypatch, name):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 20_000)

    def data(size):
        return b"x" * size if name == "a.txt" else WRITERS[name]([{"id": 0, "text": t} for t in ("a", "x" * size, "b")])

    assert "x" * 19_000 in texts_of(project, name, data(19_000))
    message = error_of(project, name, data(50_000))
    assert name in message
    assert "20,000 bytes" in message


CHARACTERS = st.sampled_from([*'"\\,;\t\n\r{}[]: a', "é", "\ufeff", "\x00", '""', "\\\\", "x" * 60])


@pytest.mark.parametrize("name", TEXTUAL)
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(st.lists(CHARACTERS, max_size=12).map("".join), min_size=1, max_size=25), cut=st.integers(24, 300)
)
def test_any_text_survives_any_cut(project, small_pieces, monkeypatch, name, texts, cut):
    monkeypatch.setattr(base, "BLOCK_BYTES", cut)
    monkeypatch.setattr(base, "PIECE_BYTES", 2 * cut)
    project.write(name, WRITERS[name]([{"a": text[::-1], "text": text} for text in texts]))
    recipe = source(project, name).engine().recipe
    handle = open_handle(recipe, ListedFile(name, ""))
    content, ranges = survey(recipe.assets["web"], (handle, ""))
    units = [WorkUnit("", [FileRange(handle, content, start, stop)], [0]) for start, stop in ranges]
    batches = [batch for unit in units for batch in read_batches(unit)]
    assert not any(batch.block.problems for batch in batches)
    assert [text for batch in batches for text in batch.texts.to_pylist()] == texts


def test_rows_that_name_their_text_otherwise_late_in_a_file(project, small_pieces):
    rows = [{"text": f"early {number}"} for number in range(300)] + [{"content": "late"}]
    for ordered in (rows, rows[::-1]):
        assert sorted(texts_of(project, "a.jsonl", json_lines(ordered))) == sorted(v for r in rows for v in r.values())


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_separator_cuts_a_text_file_into_documents(project, small_pieces, ending):
    stories = [f"Story {number}.\nThe end." for number in range(200)]
    content = "".join(f"{story}\n<|endoftext|>\n" for story in stories).replace("\n", ending)
    assert texts_of(project, "a.txt", content, separator="<|endoftext|>") == stories
