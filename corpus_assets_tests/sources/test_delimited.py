import pytest

from corpus_assets_tests.sources.files import dropped, error_of, stats, texts_of


@pytest.mark.parametrize(
    "data",
    [
        'id,text\n1,"a, b"\n2,c 5" d\n',
        'id;text\r\n1;a, b\r\n2;"c 5"" d"',
        'id|text\r1|a, b\r2|c 5" d\r',
        'sep=;\n"id";"text"\n1;a, b\n2;c 5" d\n',
        'Exported rows,\n\nid,text\n1,"a, b"\n2,c 5" d\n',
        'id, Text \n1,"a, b",,\n2,c 5" d\n',
        'id, text\n1, "a, b"\n2, c 5" d\n',
        ',text,\n0,"a, b",\n1,c 5" d,\n',
        'text\na, b\n"c 5"" d"\n',
    ],
    ids=[
        "plain",
        "european",
        "bars_and_cr",
        "excel_hint",
        "title",
        "padded",
        "spaced",
        "unnamed_columns",
        "one_column",
    ],
)
@pytest.mark.parametrize("arrow", [False, True])
def test_dialects(project, request, data, arrow):
    if arrow:
        request.getfixturevalue("small_pieces")
    assert texts_of(project, "a.csv", data) == ["a, b", 'c 5" d']
    assert stats(project)["rows_read"] == 2


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"2,b, and more", "3 fields and the header 2"),
        (b"2", "1 fields and the header 2"),
        (b'2,"never closed', "starts with a quote"),
        (b'2,"Well," he said', "starts with a quote"),
        (b"2,caf\xe9", "`encoding`"),
    ],
)
def test_a_bad_row_costs_only_itself(project, small_pieces, row, reason):
    before = b"id,text\n" + b'1,"two\nlines"\n' * 300
    data = before + row + b'\n3,"c"\n'
    message = error_of(project, "a.csv", data)
    assert message.startswith("a.csv line 602: ")
    assert reason in message
    assert texts_of(project, "a.csv", data, max_bad_rows=1) == ["two\nlines"] * 300 + ["c"]
    assert dropped(project) == [(300, "bad_row")]


def test_a_file_that_ends_inside_quotes(project):
    assert "a.csv line 3" in error_of(project, "a.csv", 'id,text\n1,"a"\n2,"b')


def test_tsv_that_quotes_nothing(project, small_pieces):
    data = 'id\ttext\n1\t"Well," he said\n2\t"Yes"\n'
    assert "`quoted: false`" in error_of(project, "a.tsv", data)
    assert texts_of(project, "a.tsv", data, quoted=False) == ['"Well," he said', '"Yes"']


def test_a_delimiter_and_format_of_ones_own(project):
    assert texts_of(project, "a.dat", "id^text\n1^a,b\n", format="csv", delimiter="^") == ["a,b"]


def test_a_file_without_a_header_says_what_was_taken_for_one(project):
    assert "first row is taken as the header): '1', 'hello'" in error_of(project, "a.csv", "1,hello\n2,text\n3,x\n")


def test_a_column_named_twice(project):
    assert "more than one column named 'text'" in error_of(project, "a.csv", "text,text\na,b\n")


@pytest.mark.parametrize("data", ["", "\n", "id,text", "id,text\n"])
def test_a_file_without_rows(project, data):
    assert texts_of(project, "a.csv", data) == []
    assert stats(project)["rows_read"] == 0
