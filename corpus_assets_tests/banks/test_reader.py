import json
import pickle
import re
import subprocess
import sys
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.banks import format as layout
from corpus_assets.banks.keys import KEY, KeyIndex, keys_of
from corpus_assets.banks.reader import FeatureBank
from corpus_assets.core.errors import CorpusError
from corpus_assets_tests.banks.samples import edit_json, key, set_row, vector, write_foreign

TEXTS = ["one", "two", "three", "four", "a\ud83db"]
# Few heads and few tails, with zero bytes, which NumPy's strings treat as padding.
KEYS = st.lists(st.builds(lambda a, b, c: bytes([a] * 7 + [b * 5] + [c] * 12), *[st.integers(0, 3)] * 3))
HALVES = st.sampled_from([0.0, -0.0, 6e-8, 1.0, -1.0, 65504.0, -65504.0, np.inf, -np.inf, np.nan, -np.nan])


@pytest.fixture
def folder(project):
    project.recipe(old=write_foreign(project, "old", TEXTS), merged={"kind": "merged_bank", "banks": ["old"]})
    return project.root / "old"


def test_lookup(folder):
    bank = FeatureBank(folder)
    wanted = ["three", " one\n", "three", "a?b"]
    found = bank.lookup(wanted)
    assert (found.dtype, type(found), type(bank.features)) == (np.float16, np.ndarray, np.memmap)
    assert np.array_equal(found, [vector(text) for text in wanted])
    assert (len(bank), bank.hidden_size, bank.lookup([]).shape) == (5, 8, (0, 8))
    assert ("two" in bank, "five" in bank, bank.rows(iter(["two"])).tolist()) == (True, False, [1])
    with pytest.raises(TypeError, match="list"):
        bank.lookup("one")


def test_texts_without_a_row_are_named(folder):
    set_row(folder, 1, 0)
    with pytest.raises(KeyError, match="'five', 'six'") as caught:
        FeatureBank(folder).lookup(["five", "one", "six", "five"])
    assert pickle.loads(pickle.dumps(caught.value)).texts == ["five", "six"]
    with pytest.raises(CorpusError, match="'two'"):
        FeatureBank(folder).lookup(["one", "two"])


def test_an_imports_folder_opens_the_bank_that_it_records(project, folder):
    project.build("old")
    bank = pickle.loads(pickle.dumps(FeatureBank(project.output / "old")))
    assert bank.path == folder.resolve()
    assert np.array_equal(bank.lookup(["two"]), [vector("two")])


def test_what_is_no_whole_bank_is_refused(project, folder):
    with pytest.raises(CorpusError, match="not a feature bank"):
        FeatureBank(project.root / "nothing")
    edit_json(folder / "index.json", **{key("five"): 5})
    with pytest.raises(CorpusError, match="5 rows but 6 index entries"):
        FeatureBank(folder)


def test_an_open_bank_keeps_its_version_and_its_workers_fail_clearly(project, folder):
    project.build()
    bank = FeatureBank(project.output / "merged")
    sent = pickle.dumps(bank)
    assert np.array_equal(pickle.loads(sent).lookup(TEXTS), bank.lookup(TEXTS))
    write_foreign(project, "old", TEXTS[::-1])
    project.build()
    assert np.array_equal(bank.lookup(["one"])[0], vector("one"))
    with pytest.raises(CorpusError, match="built again"):
        pickle.loads(sent)


def test_the_reader_imports_nothing_heavy():
    script = "import sys, corpus_assets.banks.reader; print({'torch', 'dagster', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@given(KEYS, KEYS)
def test_keys_that_start_alike_are_told_apart(present, wanted):
    index = KeyIndex(np.frombuffer(b"".join(present), KEY))
    expected = [present.index(each) if each in present else -1 for each in wanted]
    assert index.positions(np.frombuffer(b"".join(wanted), KEY)).tolist() == expected
    repeats = [(at, present.index(each)) for at, each in enumerate(present) if present.index(each) != at]
    assert list(zip(*index.repeats(), strict=True)) == repeats


@given(st.integers(0, 120), st.integers(100, 700), st.sampled_from([None, 0, 3]))
def test_the_index_round_trips_in_blocks_of_any_size(count, block, indent):
    texts = [str(number) for number in range(count)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "INDEX_BLOCK_BYTES", block)
        patch.setattr(layout, "INDEX_BLOCK_KEYS", block // 50)
        written = b"".join(layout.index_blocks(keys_of(texts)))
        assert json.loads(written) == {key(text): row for row, text in enumerate(texts)}
        for data in (written, *(json.dumps(json.loads(written), indent=indent, sort_keys=s).encode() for s in (0, 1))):
            assert np.array_equal(layout.read_index(BytesIO(data), Path("index.json")), keys_of(texts))


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_an_index_with_any_one_byte_changed_is_read_as_json_reads_it(separators, monkeypatch):
    monkeypatch.setattr(layout, "INDEX_BLOCK_BYTES", 150)
    whole = json.dumps({key(str(row)): row for row in range(17)}, separators=separators).encode()
    for at, byte in product(range(len(whole) - 330, len(whole)), b' ",:}01aA-.'):
        data = whole[:at] + bytes([byte]) + whole[at + 1 :]
        try:
            index = json.loads(data)
            sound = all(re.fullmatch("[0-9a-f]{40}", each) for each in index) and sorted(index.values()) == [*range(17)]
        except ValueError:
            sound = False
        if sound:
            assert layout.read_index(BytesIO(data), Path("i")).tobytes().hex() == "".join(sorted(index, key=index.get))
        else:
            with pytest.raises(CorpusError):
                layout.read_index(BytesIO(data), Path("i"))


@given(st.lists(st.tuples(HALVES, HALVES), max_size=3))
def test_unusable_rows_are_those_of_plain_arithmetic(values):
    rows = np.array(values, layout.HALF).reshape(-1, 2)
    assert np.array_equal(layout.unusable(rows), ~np.isfinite(rows).all(axis=1) | ~rows.any(axis=1))


@pytest.mark.parametrize(
    "text",
    [
        '["A": 0]',
        '{"A" 0}',
        '{0"A":}',
        '{"A": 0"B":, 1}',
        '{"A": 0, 1}',
        '{"A": 0 "B": 1}',
        '{"A": 0.5}',
        '{"A":: 0}',
        '{"A", 0: "B": 1}',
        '{"U": 0}',
        '{"A": 0, "A": 0}',
        '{"a": 0}',
        "{",
    ],
)
def test_a_broken_index_is_refused(text):
    text = text.replace("A", key("a")).replace("B", key("b")).replace("U", key("a").upper())
    with pytest.raises(CorpusError, match="not one JSON object of keys"):
        layout.read_index(BytesIO(text.encode()), Path("index.json"))
