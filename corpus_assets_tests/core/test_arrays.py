import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.core.arrays import order_of, positions_in, string_buffers, strings

HASHES = st.lists(st.sampled_from([0, 1, 1 << 40, 2**64 - 1]) | st.integers(0, 2**64 - 1))


@given(HASHES, HASHES)
def test_positions_in(present, wanted):
    found = positions_in(np.array(present, np.uint64), np.array(wanted, np.uint64))
    assert found.tolist() == [present.index(value) if value in present else -1 for value in wanted]


@given(HASHES)
def test_order_of_is_stable(keys):
    assert order_of(np.array(keys, np.uint64)).tolist() == sorted(range(len(keys)), key=keys.__getitem__)


@given(st.lists(st.text()), st.integers(0, 3))
def test_the_buffers_of_a_slice_start_at_its_first_string(texts, skipped):
    offsets, data = string_buffers(strings(texts)[skipped:])
    assert data.tobytes().decode() == "".join(texts[skipped:])
    assert np.diff(offsets).tolist() == [len(text.encode()) for text in texts[skipped:]]
