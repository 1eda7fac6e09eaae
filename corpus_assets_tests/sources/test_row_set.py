"""Joining, deduplicating and finding rows, against plain Python."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.core.tables import Frame, Table
from corpus_assets.rows.holdout import drop_duplicates_and_leaks, drop_leaks, matched_with
from corpus_assets.rows.sampling import read_texts, spot_sample
from corpus_assets.sources.format import ROW, Columns, Content, SourceFile
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.row_set import RowSet, input_rows, joined_rows, open_rows
from corpus_assets_tests.project import documents, small_tables
from corpus_assets_tests.sources.files import source

SMALL = st.integers(0, 4)


def rows_of(workers, triples):
    """Rows of one file, from (text, key, split)."""
    lines = [(0, n, text << 61, 0, key << 61, 1, 0, split, 0) for n, (text, key, split) in enumerate(triples)]
    table = np.array(lines, list(ROW.items()))
    content = Content("", "jsonl", None, "utf-8", Columns(text="text"))
    file = SourceFile("web", "a", 0, content, [(0, 1, len(table))], False, 0)
    rows = RowSet.of([file], Table.of(workers, Frame({name: table[name] for name in ROW})))
    return joined_rows(workers, [rows])


@given(triples=st.lists(st.tuples(SMALL, SMALL, st.integers(0, 2)), max_size=12), size=st.sampled_from([3, 100]))
def test_duplicates_and_leaks(workers, triples, size):
    with small_tables(size):
        ledger = DropLedger(rows_of(workers, triples))
        drop_duplicates_and_leaks(SimpleNamespace(input_hashes={}), ledger)

    def stays(number):
        text, key, split = triples[number]
        first = next(n for n, other in enumerate(triples) if (other[0], other[2]) == (text, split))
        return first == number and not any(s > split and (t == text or k == key) for t, k, s in triples)

    assert ledger.kept.read()["row"].tolist() == list(filter(stays, range(len(triples))))


def without_row(rows, number, folder):
    ledger = DropLedger(rows)
    ledger.drop_where(lambda frame: frame["row"] == number, "gone")
    ledger.write_with_rows(folder)
    return open_rows(rows.table.workers, folder)


def test_a_dropped_held_out_row_still_bars_training(workers, tmp_path):
    ledger = DropLedger(without_row(rows_of(workers, [(1, 7, 2), (2, 7, 0), (3, 6, 0)]), 0, tmp_path))
    drop_leaks(ledger, ledger.rows)
    assert ledger.kept.read()["row"].tolist() == [2]


def test_a_row_keeps_its_first_reason_and_match(workers, tmp_path):
    ledger = DropLedger(rows_of(workers, [(n, n, 0) for n in range(4)]))
    rows = ledger.rows.table.read()
    for dropped, reason, matches in (([3], "duplicate", [0]), ([3, 1], "leak", [2, 2])):
        ledger.drop(Table.of(workers, matched_with(rows[np.array(dropped)], rows[np.array(matches)])), reason)
    assert ledger.write(tmp_path) == {"rows_read": 4, "rows_kept": 2, "dropped": {"duplicate": 1, "leak": 1}}
    listed = pq.read_table(tmp_path / "dropped.parquet").to_pylist()
    assert [(row["row"], row["reason"], row["matched_row"]) for row in listed] == [(1, "leak", 2), (3, "duplicate", 0)]


@pytest.mark.parametrize("size", [1, 100])
def test_rows_are_found_by_origin(workers, tmp_path, size):
    rows = without_row(rows_of(workers, [(n, n, 0) for n in range(3)]), 1, tmp_path)
    origins = {"source": pa.array(["web"] * 6), "file": pa.array("aaaaab"), "row": np.array([2, 0, 1, 3, -1, 0])}
    with small_tables(size):
        found = rows.find(Table.of(workers, Frame(origins)).numbered("number")).sorted("number", 6).read()
    assert found["position"].tolist() == [1, 0, -1, -1, -1, -1]


def test_rows_of_several_inputs_are_read_in_any_order(project, small_pieces):
    texts = documents(120, words=10)
    project.jsonl("raw/a.jsonl", texts[:60])
    project.jsonl("b.jsonl", ["", *texts[60:]])
    source(project).edit("more", kind="source", files="b.jsonl")
    project.edit("bpe", kind="tokenizer", train_on=["web", "more"])
    project.build("web", "more")
    with project.engine() as engine:
        job = engine.job("bpe")
        rows = input_rows(job, ["web", "more"])
        whole, positions = rows.table.read(), np.random.default_rng(0).integers(0, 120, 200)
        assert whole["input"].tolist() == [0] * 60 + [1] * 60
        assert read_texts(job, rows, whole[positions]) == [texts[position] for position in positions]
        sample = spot_sample(rows, rows.table.filter(lambda frame: frame["position"] % 2 == 0), seed=0, count=8)
        assert set(sample["input"]) == {0, 1}
        assert not np.any(sample["position"] % 2)
