"""Every query of a table, against plain Python, with partitions of a few rows."""

import os
import pickle
from collections import Counter
from itertools import accumulate
from operator import itemgetter

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_assets.core.tables import Frame, RowMask, Table
from corpus_assets_tests.project import small_tables

VALUES = st.lists(st.integers(0, 9), max_size=25)
SIZES = st.sampled_from([1, 4, 100])
VALUE = itemgetter("value")
quickly = settings(max_examples=30)


def table_of(workers, values):
    names = pa.array([f"n{value}" if value else None for value in values], pa.string())
    return Table.of(workers, Frame({"value": np.array(values, np.uint64), "name": names})).numbered("position")


@quickly
@given(VALUES, SIZES)
def test_sorting_is_stable_and_keeps_rows_whole(workers, values, size):
    with small_tables(size):
        found = table_of(workers, values).filter(lambda frame: frame["value"] != 3).sorted("value", 10).read()
    expected = sorted((value, position) for position, value in enumerate(values) if value != 3)
    assert list(zip(found["value"].tolist(), found["position"].tolist(), strict=True)) == expected
    assert found["name"].tolist() == [f"n{value}" if value else None for value, _ in expected]


@quickly
@given(VALUES, VALUES, SIZES)
def test_a_join_brings_equal_values_together(workers, ours, theirs, size):
    def with_counts(frame, other):
        return frame | {"count": np.array([other["value"].tolist().count(value) for value in frame["value"]])}

    with small_tables(size):
        joined = table_of(workers, ours).join(table_of(workers, theirs), "value", with_counts, limit=10)
        assert joined.sorted("position", 25).read()["count"].tolist() == list(map(theirs.count, ours))


@quickly
@given(VALUES, SIZES)
def test_totals(workers, values, size):
    with small_tables(size):
        table = table_of(workers, values)
        assert table.totals(VALUE) == Counter(values)
        assert table.total(VALUE) == sum(values)
        assert table.with_total_before("sum", VALUE).read()["sum"].tolist() == [*accumulate(values, initial=0)][:-1]
        by_value = table.with_total_before("sum", VALUE, VALUE).read()["sum"].tolist()
        assert by_value == [value * values[:position].count(value) for position, value in enumerate(values)]
        assert table.first("value", 3)["value"].tolist() == sorted(values)[:3]


@quickly
@given(VALUES, SIZES, st.integers(1, 7), st.randoms())
def test_rows_are_read_in_order_and_by_number(workers, values, size, step, random):
    numbers = random.choices(range(len(values)), k=8) if values else []
    with small_tables(size):
        table = table_of(workers, values).cut(VALUE, 12).stored()
        on_a_worker = pickle.loads(cloudpickle.dumps(table))
        frames = [frame["value"].tolist() for frame in on_a_worker.frames(step)]
        assert frames == [values[start : start + step] for start in range(0, len(values), step)]
        assert on_a_worker.take(np.array(numbers, int), "value")["value"].tolist() == [values[n] for n in numbers]


@quickly
@given(VALUES, SIZES)
def test_a_mask_tells_of_the_marks_that_it_had_when_asked(workers, values, size):
    with small_tables(size):
        table = table_of(workers, values)
        mask = RowMask(table, len(values))
        mask.mark(table.filter(lambda frame: frame["value"] < 4))
        earlier = mask.test()
        mask.mark(table)
        assert table.filter(earlier).read()["value"].tolist() == [value for value in values if value < 4]
        assert table.filter(mask.test()).count() == len(values)


def test_parquet_is_read_by_row_group(workers, tmp_path):
    pq.write_table(pa.table({"a": range(10), "b": list("xyxyxyxyxy")}), tmp_path / "t.parquet", 4)
    with small_tables(3):
        frames = list(Table.of_parquet(workers, tmp_path / "t.parquet").frames())
    assert [frame["a"].tolist() for frame in frames] == [[0, 1, 2], [3], [4, 5, 6], [7], [8, 9]]
    assert [(frame["number"][0], frame["b"].to_pylist()[0]) for frame in frames[:2]] == [(0, "x"), (3, "y")]


def test_scratch_files_are_not_held_open_and_go_with_their_table(workers):
    before, descriptors = set(workers.staging.glob("*")), len(os.listdir("/dev/fd"))
    with small_tables(10):
        table = table_of(workers, [1] * 500).grouped(VALUE, 2)
    frame = table.partitions[1].read().loaded()
    [folder] = set(workers.staging.glob("*")) - before
    assert (len(frame), len(os.listdir(folder))) == (500, 50)
    assert len(os.listdir("/dev/fd")) <= descriptors
    del table
    assert not folder.exists()
