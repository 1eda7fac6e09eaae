"""Rewriting, paragraphs, and the export of rows."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.core.arrays import strings
from corpus_assets.sources.text.redaction import EMAIL, IPV4, IPV6, KEY, redacted, redacted_texts
from corpus_assets_tests.curation.prose import curate, kept_rows, messages_of, page, reasons
from corpus_assets_tests.project import Project
from corpus_assets_tests.sft.chats import TOOLS, A, T, U, call, chat
from corpus_assets_tests.sources.files import dropped, kept_texts, source

PRIVATE = {
    "ann.lee+news@mail.example.co.uk": EMAIL,
    "josé@correo.es": EMAIL,
    "8.8.8.8": IPV4,
    "151.101.1.69": IPV4,
    "2606:4700:4700::1111": IPV6,
    "AKIA" + "IOSFODNN7EXAMPLE": KEY,
    "ghp_" + "a1B2" * 9: KEY,
    "hf_" + "aB" * 17: KEY,
    "sk-proj-" + "x_Y9" * 10: KEY,
    "xoxb-" + "1234567890-abcdefghij": KEY,
    "eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxIn0.c2lnbmF0dXJl": KEY,
    "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEow\nIBAAK\n-----END RSA PRIVATE KEY-----": KEY,
}
LOOK_ALIKES = [
    *(
        "version 1.2.3.4",
        "sections 8.2.4.44",
        "v4.8.15.16",
        "numpy==1.26.4.1",
        "1.2.3.4.5",
        "10.0.19041.1",
        "linux-5.4.0.42",
        "1.2.3",
    ),
    *(
        "10.0.0.1",
        "192.168.1.20",
        "172.16.5.4",
        "127.0.0.1",
        "0.0.0.0",
        "255.255.255.0",
        "::1",
        "fe80::1",
        "2024:12:30",
    ),
    *("@app.route('/')", "@pytest.mark.slow", "x@self.weight", "react@18.2.0", "logo@2x.png", "git@github.com:a/b.git"),
    *(
        "da39a3ee5e6b4b0d3255bfef95601890afd80709",
        "123e4567-e89b-12d3-a456-426614174000",
        "task-" + "a" * 40,
        "sk-learn",
    ),
]


@pytest.mark.parametrize("frame", ["{}", "Write to {}.", "请联系{}谢谢", "<{}>,\n", 'key="{}"'])
def test_what_is_private_goes_and_its_look_alikes_stay(frame):
    texts = [frame.format(text) for text in [*PRIVATE, *LOOK_ALIKES]]
    assert redacted_texts(strings(texts)).to_pylist() == [
        frame.format(text) for text in [*PRIVATE.values(), *LOOK_ALIKES]
    ]


@given(st.lists(st.lists(st.sampled_from([*PRIVATE, *LOOK_ALIKES, *" \n\n.:é"]), max_size=6).map("".join), max_size=4))
def test_the_quick_search_misses_nothing(texts):
    assert redacted_texts(strings(texts)).to_pylist() == list(map(redacted, texts))


def test_steps_run_in_order(project):
    project.write("own.py", "def tag(row, mark):\n    return None if row['n'] == 3 else mark + row['text']\n")
    texts = [
        "Menu\nThe cafÃ© is “open”[1].\r\n\n\nWe use cookies on this site.\nIt closes at six.",
        "Home",
        "a b c",
        "d e f",
    ]
    rows = [{"text": text, "n": n} for n, text in enumerate(texts)]
    curate(project, rows, "rewrite", steps=["fix_unicode", "c4_lines", "own.py:tag"], params={"mark": "> "})
    assert kept_texts(project, "out") == ["> The café is “open”.\n\nIt closes at six.", "> a b c"]
    assert reasons(project) == {1: ("empty", None), 3: ("tag", None)}
    project.write("own.py", "def tag(row, mark):\n    return 7\n")
    assert "row 0: own.py:tag returned what is not a string or None: it is of type int" in project.error()


def test_redacted_text_shows_nowhere_downstream(project):
    secret = "ann@mail.org"
    rows = [
        {"text": f"{page(n // 2)} Ask {secret} now.{'!' * (n % 2)}", "id": secret, "by": {"to": [secret]}, "n": n}
        for n in range(20)
    ]
    project.write("own.py", "def drop(row):\n    return None if row['n'] % 5 == 0 else row['text']\n")
    curate(project, rows, "filter", {"validation": 0.4}, where="n < 18")
    project.edit("tidy", kind="rewrite", sources="out", steps=["own.py:drop", "redact_pii"])
    project.edit("unique", kind="near_dedup", sources="tidy")
    project.edit("bpe", kind="tokenizer", train_on="web", vocab_size=300)
    for name, rows_from in (("before", "web"), ("shards", "unique")):
        project.edit(name, kind="token_shards", sources=rows_from, tokenizer="bpe")
    for name, fields in {"kept": {"input": "unique"}, "gone": {"input": "tidy", "dropped": True}}.items():
        project.edit(name, kind="export", format="jsonl", **fields)
    assert project.cli("build").returncode == 0
    shown = project.cli("show", "shards", "0").stdout
    assert (shown.count(EMAIL), secret in shown) == (2, False)
    gone = [json.loads(line) for path in project.output.glob("gone/*.jsonl") for line in path.read_text().splitlines()]
    assert {(row["n"], row["reason"], row["by"]["to"][0]) for row in gone} == {
        (n, "drop", EMAIL) for n in (0, 5, 10, 15)
    }
    folders = ("tidy", "unique", "shards", "kept", "gone", ".dagster")
    files = [project.output / "report.html", *(path for name in folders for path in (project.output / name).rglob("*"))]
    leaking = [path.name for path in files if path.is_file() and secret.encode() in path.read_bytes()]
    assert [name for name in leaking if not name.startswith("events.db")] == []  # `before` has a preview there


def test_a_conversation_keeps_its_flags_through_redaction(project):
    parts = [{"type": "text", "text": "Try ann@mail.org. ", "weight": 0}, {"type": "text", "text": "Sent."}]
    turns = [U("To\nann@mail.org"), A(None, tool_calls=[call(to="ann@mail.org")]), T("8.8.8.8"), A(parts)]
    [messages] = messages_of(
        curate(project, [chat(*turns)], "rewrite", steps=["fix_unicode", "c4_lines", "redact_pii"])
    )
    assert [turn["content"] for turn in messages] == [f"To\n{EMAIL}", "", IPV4, f"Try {EMAIL}. Sent."]
    assert messages[1]["tool_calls"] == [call(to=EMAIL)]
    assert messages[3]["untrained"] == {"content": [[0, len(f"Try {EMAIL}. ")]]}


def test_rows_that_rewriting_makes_equal_are_deduplicated_and_cannot_leak(project):
    rows = [{"text": f"Mail {name}@mail.org", "split": split} for name, split in (("a", "train"), ("b", "test"))]
    curate(
        project,
        [*rows, {"text": "Other", "split": "train"}],
        "rewrite",
        {"validation": 0, "test": 0},
        steps="redact_pii",
    )
    project.edit("bpe", kind="tokenizer", train_on="out", vocab_size=270)
    project.edit("shards", kind="token_shards", sources=["out", "web"], tokenizer="bpe")
    project.build()
    assert [
        [row["row"] for row in project.table(f"shards/{split}.documents.parquet")] for split in ("train", "test")
    ] == [[2], [1]]


def test_a_paragraph_stays_where_it_first_appears_and_held_out_rows_come_first(project, small_pieces):
    one, two, three, four = (page(seed, 2) for seed in range(4))
    texts = [
        f"Title\n\n{one}\n\n{two}",
        f"{one}\r\n \r\nTitle\n\n{three}\n\n{three}",
        one.replace("\n", " "),
        f"{four}\n\n\n{two}",
    ]
    rows = [{"text": text, "split": "test" if n == 3 else "train"} for n, text in enumerate(texts)]
    curate(project, rows, "paragraph_dedup", {"validation": 0, "test": 0})
    project.jsonl("raw/z.jsonl", [chat(U(one), A(one))])
    shutil.copy(project.root / "raw/web.jsonl", project.root / "raw/x.jsonl")
    *documents, conversation = kept_texts(project, "out")
    assert documents == [f"Title\n\n{one}", f"Title\n\n{three}", texts[3], "Title", "Title"]
    assert json.loads(conversation) == chat(U(one), A(one))
    assert {reason for _, reason in dropped(project, "out")} == {"duplicate_paragraphs"}
    project.edit("again", kind="rewrite", sources="out", steps="c4_lines")
    assert kept_texts(project, "again")[:3] == [one, three, f"{four}\n\n{two}"]


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_an_export_loads_in_its_splits_and_is_a_source_again(project, tmp_path, small_pieces, format):
    from datasets import load_dataset

    rows = [
        {
            "body": f"{page(n % 38, 1)} a@b.org",
            "source": "crawl",
            "odd": n if n < 30 else "x",
            "meta": {f"k{n // 20}": n},
        }
        for n in range(40)
    ]
    curate(project, rows, "rewrite", {"text": "body", "validation": 0.2, "test": 0.2}, steps="redact_pii")
    project.jsonl("test.jsonl", [rows[1]["body"]])
    project.edit("bench", kind="source", files="test.jsonl")
    project.edit("public", kind="export", input="out", format=format)
    stats = project.build()["public"].stats
    assert stats["dropped"] == {"duplicate": 2, "leak": 1}
    loaded = load_dataset(str(project.output / "public"), cache_dir=str(tmp_path / "cache"))
    assert {split: len(found) for split, found in loaded.items()} == stats["splits"]
    for row in loaded["train"]:
        given = rows[row["row"]]
        assert (row["text"], row["original_source"], row["odd"]) == (
            redacted(given["body"]),
            "crawl",
            str(given["odd"]),
        )
        assert ({key: n for key, n in row["meta"].items() if n is not None}, row["source"]) == (given["meta"], "web")
    again = source(Project(tmp_path / "again"), str(project.output / "public"), validation=0, test=0)
    assert again.build()["web"].stats["splits"] == stats["splits"]


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_exported_conversations_read_back_as_they_were(project, tmp_path, format):
    parts = [{"type": "text", "text": "No. ", "weight": 0}, {"type": "text", "text": "Yes."}]
    rows = [
        {"question": "Q", "context": "C", "answer": "A", "topic": "t", "label": False},
        chat(U("P"), A(None, tool_calls=[call(city="Oslo")]), T("5"), A("B", weight=0), U("R"), A(parts), tools=TOOLS),
    ]
    curate(project, rows, "filter", where="true").edit("public", kind="export", input="out", format=format)
    project.build()
    again = source(Project(tmp_path / "again"), str(project.output / "public"))
    assert list(map(json.loads, kept_texts(again))) == list(map(json.loads, kept_texts(project)))
    assert kept_rows(project) == [0, 1]


def test_redaction_alone_also_covers_withheld_rows(project):
    project.jsonl("web.jsonl", ["Write to ann@mail.org about the first one", "Ask bob@mail.org"])
    project.recipe(
        web={"kind": "source", "files": "web.jsonl", "split": "test"},
        long={"kind": "filter", "sources": "web", "where": "length(text) > 20"},
        tidy={"kind": "rewrite", "sources": "long", "steps": ["redact_pii"]},
    )
    project.build()
    for name in ("rows", "withheld"):
        [before], [after] = (project.table(f"{asset}/{name}.parquet") for asset in ("long", "tidy"))
        assert after["bytes"] == before["bytes"] - len("ann@mail.org") + len("email@example.com")
