"""Joining, deduplicating and finding rows, against plain Python."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.sources import selection
from corpus_assets.sources.format import ROW, Columns, Content, RowFinder, Rows, SourceFile
from corpus_assets.sources.ledger import DropLedger
from corpus_assets.sources.parts import read_texts
from corpus_assets_tests.project import documents
from corpus_assets_tests.sources.files import source

SMALL = st.integers(0, 4)


def rows_of(triples):
    """Rows of one file, from (text, key, split)."""
    table = np.array([(0, n, text, 0, key, 1, 0, split, 0) for n, (text, key, split) in enumerate(triples)], ROW)
    content = Content("", "jsonl", None, "utf-8", Columns(text="text"))
    return Rows([SourceFile("web", "a", 0, content, [(0, 1, len(table))], False, 0)], table, table[:0], {})


@given(st.lists(st.tuples(SMALL, SMALL, st.integers(0, 2)), max_size=12))
def test_duplicates_and_leaks(triples):
    ledger = DropLedger(rows_of(triples))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "LOOKUP_ROWS", 2)
        selection.drop_duplicates_and_leaks(SimpleNamespace(input_hashes={}), ledger)

    def stays(number):
        text, key, split = triples[number]
        first = next(n for n, other in enumerate(triples) if (other[0], other[2]) == (text, split))
        return first == number and not any(s > split and (t == text or k == key) for t, k, s in triples)

    assert ledger.kept.tolist() == [stays(number) for number in range(len(triples))]


def test_a_dropped_held_out_row_still_bars_training():
    rows = rows_of([(1, 7, 2), (2, 7, 0), (3, 8, 0)])
    ledger = DropLedger(rows.narrowed(np.array([False, True, True])))
    selection.drop_leaks(ledger, ledger.rows)
    assert ledger.kept.tolist() == [False, True]


def test_a_row_keeps_its_first_reason_and_match(tmp_path):
    rows = rows_of([(n, n, 0) for n in range(4)])
    ledger = DropLedger(rows)
    ledger.drop(np.array([3]), "duplicate", rows.table[[0]])
    ledger.drop(np.array([3, 1]), "leak", rows.table[[2, 2]])
    assert ledger.write(tmp_path) == {"rows_read": 4, "rows_kept": 2, "dropped": {"duplicate": 1, "leak": 1}}
    listed = pq.read_table(tmp_path / "dropped.parquet").to_pylist()
    assert [(row["row"], row["reason"], row["matched_row"]) for row in listed] == [(1, "leak", 2), (3, "duplicate", 0)]


def test_rows_are_found_by_origin():
    finder = RowFinder(rows_of([(n, n, 0) for n in range(3)]).narrowed(np.array([True, False, True])))
    origins = {"source": ["web"] * 6, "file": [*"aaaaab"], "row": [2, 0, 1, 3, -1, 0]}
    assert finder.positions(pa.record_batch(origins)).tolist() == [1, 0, -1, -1, -1, -1]


def test_rows_of_several_inputs_are_read_in_any_order(project, small_pieces):
    texts = documents(120, words=10)
    project.jsonl("raw/a.jsonl", texts[:60])
    project.jsonl("b.jsonl", ["", *texts[60:]])
    source(project).edit("more", kind="source", files="b.jsonl")
    project.edit("bpe", kind="tokenizer", train_on=["web", "more"])
    project.build("web", "more")
    with project.engine() as engine:
        job = engine.job("bpe")
        rows, inputs = selection.input_rows(job, ["web", "more"])
        assert inputs.tolist() == [0] * 60 + [1] * 60
        positions = np.random.default_rng(0).integers(0, 120, 200)
        assert read_texts(job, rows, positions) == [texts[position] for position in positions]
        sample = selection.spot_sample(rows, np.arange(0, 120, 2), seed=0, count=8)
        assert set(inputs[sample]) == {0, 1}
        assert not np.any(sample % 2)
