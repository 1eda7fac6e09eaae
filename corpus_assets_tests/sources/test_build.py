"""The source asset: its account, its checks, what a rebuild redoes, and what a failure leaves."""

import hashlib
import json
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from corpus_assets.core.errors import InputChanged
from corpus_assets.rows.units import units_of
from corpus_assets.sources import parsed, scanned, survey
from corpus_assets.sources.format import read_index
from corpus_assets.sources.reading import RowSelection, read_selection
from corpus_assets.sources.row_set import open_rows
from corpus_assets_tests.project import Project, documents, shard_project
from corpus_assets_tests.sources.files import WRITERS, file_records, json_lines, kept_texts, source, stats


@pytest.fixture
def built(project):
    project.jsonl("raw/a.jsonl", [*documents(30), ""])
    project.jsonl("raw/b.jsonl", documents(30, seed=1))
    source(project).build()
    return project


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_every_row_is_kept_or_listed(project):
    first = project.write("raw/a.jsonl", '{"text": "é"}\n\n{"text": " "}\nbroken\n{"text": "é"}\n')
    project.jsonl("raw/b.jsonl", [{"id": 1}, "bb"])
    assert kept_texts(source(project, max_bad_rows=3)) == ["é", "é", "bb"]
    counts = {"rows_read": 6, "rows_kept": 3, "dropped": {"empty": 2, "bad_row": 1}, "text_bytes": 6, "files": 2}
    assert stats(project).items() >= counts.items()
    assert ["broken JSON" in (row["message"] or "") for row in project.table("web/dropped.parquet")] == [0, 1, 0]
    assert [tuple(row.values())[:6] for row in project.table("web/dropped.parquet")] == [
        ("web", "raw/a.jsonl", 1, "empty", None, None),
        ("web", "raw/a.jsonl", 2, "bad_row", None, None),
        ("web", "raw/b.jsonl", 0, "empty", None, None),
    ]
    assert [(row["file"], row["row"]) for row in project.table("web/rows.parquet")] == [(0, 0), (0, 3), (1, 1)]
    assert file_records(project)[0]["content"]["sha256"] == hashlib.sha256(first.read_bytes()).hexdigest()


def test_the_allowance_is_for_the_whole_source(project):
    for name in "ab":
        project.write(f"raw/{name}.jsonl", '{"text": "x"}\nbroken\n')
    assert "Bad rows: 2; allowed: 1" in source(project, max_bad_rows=1).error()


def test_two_candidate_columns(project):
    project.jsonl("raw/a.jsonl", [{"content": "a", "question": "b", "answer": "c"}])
    assert "`text: content` or `prompt: question, answer: answer`" in source(project).error()


def test_all_checks_pass(built):
    assert built.failed_checks("web") == {}


@pytest.mark.parametrize("name", ["rows.parquet", "dropped.parquet"])
def test_rows_balance_sees_a_lost_row(built, name):
    path = built.output / "web" / name
    pq.write_table(pq.read_table(path)[1:], path)
    failed = built.failed_checks("web")
    assert "unaccounted for" in failed["rows_balance"]
    assert name in failed["files_match_manifest"]
    assert built.build()["web"].status == "built"
    assert built.failed_checks("web") == {}


def test_rows_balance_sees_wrong_stats(built):
    manifest = built.json("web/asset.json")
    manifest["stats"]["dropped"] = {"bad_row": 1}
    built.write("build/web/asset.json", json.dumps(manifest))
    assert list(built.failed_checks("web")) == ["rows_balance"]


@pytest.mark.parametrize(("rows", "message"), [(["a", "", ""], "Only 1 of 3"), ([], "no rows")])
def test_most_rows_are_usable_warns(project, rows, message):
    project.jsonl("raw/a.jsonl", rows)
    source(project).build()
    assert message in project.failed_checks("web")["most_rows_are_usable"]


def test_inputs_unchanged_warns(built):
    built.jsonl("raw/a.jsonl", ["other"])
    assert "changed: raw/a.jsonl" in built.failed_checks("web")["inputs_unchanged"]
    shutil.rmtree(built.root / "raw")
    assert "matches no file" in built.failed_checks("web")["inputs_unchanged"]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda project: project.edit("web", files=["raw", "row/c.jsonl"]), ["row/c.jsonl", "relative to the recipe"]),
        (
            lambda project: project.write("raw/c.jsonl", '{"text": "a"}\n{"text"\n'),
            ["raw/c.jsonl line 2", "max_bad_rows"],
        ),
        (lambda project: project.edit("web", text="txt"), ["raw/a.jsonl", "'txt'", "`text: text`"]),
    ],
    ids=["missing_file", "broken_line", "wrong_column"],
)
def test_a_mistake_gives_one_message_and_leaves_the_last_build(built, mistake, words):
    before = snapshot(built.output / "web")
    mistake(built)
    message = built.error()
    assert all(word in message for word in words), message
    assert snapshot(built.output / "web") == before
    shutil.rmtree(built.output)
    assert built.error() == message
    assert not (built.output / "web").exists()


def test_the_command_prints_that_message_once_and_no_traceback(built):
    built.write("raw/c.jsonl", '{"text": "a"}\n{"text"\n')
    result = built.cli("build")
    assert result.returncode == 1
    assert (result.stdout + result.stderr).count("raw/c.jsonl line 2") == 1
    assert "Traceback" not in result.stderr


def test_touching_or_moving_redoes_nothing(built, tmp_path):
    (built.root / "raw/a.jsonl").touch()
    moved = Project(built.root.rename(tmp_path / "moved"))
    assert moved.build()["web"].status == "reused"


def test_only_a_new_file_is_opened(built, monkeypatch):
    opened, original = [], survey.open_input
    monkeypatch.setattr(
        survey, "open_input", lambda handle, *rest: opened.append(handle.name) or original(handle, *rest)
    )
    added = built.jsonl("raw/0.jsonl", ["new"])
    assert built.status()["web"].reasons == ["added: raw/0.jsonl"]
    outcome = built.build()["web"]
    assert (outcome.work["bytes_scanned"], opened) == (added.stat().st_size, ["raw/0.jsonl"])
    shutil.rmtree(built.output)
    assert built.build()["web"].sha256 == outcome.sha256


def test_renaming_removing_and_new_shares_scan_nothing(built):
    (built.root / "raw/a.jsonl").rename(built.root / "raw/test.jsonl")
    (built.root / "raw/b.jsonl").unlink()
    built.edit("web", validation=0.5)
    outcome = built.build()["web"]
    assert (outcome.work["bytes_scanned"], outcome.stats["splits"]["test"], outcome.stats["rows_kept"]) == (0, 30, 30)


def test_an_edit_that_keeps_size_and_mtime_is_seen(project):
    path = project.jsonl("raw/a.jsonl", ["cat"])
    assert kept_texts(source(project)) == ["cat"]
    before = path.stat()
    project.jsonl("raw/a.jsonl", ["dog"])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert kept_texts(project) == ["dog"]


def test_another_column_is_not_answered_from_the_cache(project):
    project.jsonl("raw/a.jsonl", [{"a": "one", "b": ""}])
    assert kept_texts(source(project, text="a")) == ["one"]
    assert kept_texts(source(project, text="b")) == []


def test_a_damaged_cache_changes_nothing(built):
    sha256 = built.json("web/asset.json")["sha256"]
    for path in [*built.output.glob(".cache/rows/*"), *built.output.glob(".cache/surveys/*")]:
        path.write_bytes(b"\xff" + path.read_bytes()[1:-1] + b"\0")
    shutil.rmtree(built.output / "web")
    assert built.build()["web"].sha256 == sha256


def test_a_file_that_changes_during_the_scan(built, monkeypatch):
    original = scanned.scan

    def scan_then_change(*task):
        summary = original(*task)
        built.jsonl("raw/a.jsonl", ["changed"])
        return summary

    built.jsonl("raw/c.jsonl", ["new"])
    monkeypatch.setattr(scanned, "scan", scan_then_change)
    assert "raw/a.jsonl has changed since it was scanned" in built.error()


def test_a_file_that_changes_while_a_dependant_reads_it(built):
    with built.engine() as engine:
        job, asset = engine.as_published("web")
        rows = open_rows(job.workers, asset.folder)
        task, *_ = units_of(job, rows, rows.table).tasks
        part = RowSelection(task.unit, np.arange(3))
        batches = read_selection(part)
        next(batches)
        built.jsonl("raw/a.jsonl", ["changed"])
        with pytest.raises(InputChanged):
            next(batches)
        with pytest.raises(InputChanged):
            units_of(job, rows, rows.table)


def test_workers_give_the_same_bytes(project, monkeypatch):
    for number, (name, write) in enumerate(WRITERS.items()):
        project.write(f"raw/{name}", write([{"text": text} for text in documents(20, seed=number)]))
    sha256 = source(project).build()["web"].sha256
    shutil.rmtree(project.output)
    monkeypatch.setattr("corpus_assets.core.parallel.workers.INLINE_COST", 0)
    project.recipe({"workers": 2}, web={"kind": "source", "files": "raw"})
    assert project.build()["web"].sha256 == sha256


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json", "commas.csv", "a.txt"])
def test_very_long_rows(project, name):
    text = "a" + " " * 5_000_000 + 'b"\\' + "ACGT" * 500_000
    project.write(name, text if name == "a.txt" else WRITERS[name]([{"id": 1, "text": text}]))
    assert kept_texts(source(project, name)) == [text]


def test_kinds_are_labels_of_rows(project):
    project.write("raw/a.jsonl", json_lines([{"text": "a", "kind": "code"}, {"text": "b"}, {"text": "c", "kind": 1}]))
    source(project).build()
    kinds = read_index(project.output / "web").kinds
    assert [kinds.get(row["kind"]) for row in project.table("web/rows.parquet")] == ["code", None, "1"]


def test_a_cold_build_parses_a_file_once_and_keeps_no_copy(project, small_pieces, monkeypatch):
    """Only the checks read the file again. The second build has no scan to take its texts from."""
    monkeypatch.setattr(parsed, "SMALL_BYTES", 0)
    shard_project(project, count=60, sources=["tidy"]).jsonl(
        "raw/web.jsonl", ["", *documents(60), "ann@mail.org wrote"] * 2
    )
    project.edit("tidy", kind="rewrite", sources=["web"], steps=["redact_pii"])
    with monkeypatch.context() as patch:
        patch.setattr(parsed, "read_selection", None)
        first = project.build()["shards"].sha256
    assert not list((project.output / ".staging").iterdir())
    for folder in ("shards", "tidy", ".cache/tokens", ".cache/mapped"):
        shutil.rmtree(project.output / folder)
    assert project.build()["shards"].sha256 == first
