import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.sft.packing import place


def plain_best_fit(lengths, size):
    rooms = []
    for length in sorted(lengths, reverse=True):
        room = min((room for room in rooms if room >= length), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((size if room is None else room) - length)
    return sorted(rooms)


@given(st.lists(st.integers(1, 20), max_size=60), st.integers(0, 3))
def test_records_are_those_of_plain_best_fit_and_have_no_gaps(lengths, seed):
    starts, count = place(np.array(lengths, np.uint32), 20, seed, best_fit=True)
    used = np.zeros(count * 20, int)
    for start, length in zip(starts, lengths, strict=True):
        assert start // 20 == (start + length - 1) // 20
        used[start : start + length] += 1
    records = used.reshape(-1, 20)
    assert used.max(initial=1) == 1
    assert np.all(np.diff(records) <= 0)
    assert sorted(20 - records.sum(axis=1)) == plain_best_fit(lengths, 20)


def test_ten_conversations_of_four_tokens_fill_three_records_of_17():
    assert place(np.full(10, 4), 17, 0, best_fit=True)[1] == 3


def test_records_are_in_a_seeded_order():
    first, again, other = (place(np.arange(1, 50), 50, seed, best_fit=False)[0].tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first) == list(range(0, 49 * 50, 50)) != first
