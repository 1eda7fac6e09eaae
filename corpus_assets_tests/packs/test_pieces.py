import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.packs.pieces import CHUNK, Pieces, cut, joined
from corpus_assets.packs.repeats import repeated_in_training
from corpus_assets.packs.streams import first_difference

ranges = st.lists(st.tuples(st.integers(0, 40), st.integers(2, 9)), max_size=8)


def pieces_of(pairs):
    return Pieces(np.array([start for start, _ in pairs], np.int64), np.array([size for _, size in pairs], np.int32))


@given(st.lists(st.integers(2, 40), max_size=10), st.integers(3, 12))
def test_cutting_loses_no_token_and_leaves_none_alone(documents, longest):
    expected = []
    for left in documents:
        while left:
            expected.append(longest - 1 if left == longest + 1 else min(left, longest))
            left -= expected[-1]
    pieces = cut(np.array(documents, np.int64), longest)
    assert pieces.lengths.tolist() == expected
    assert pieces.starts.tolist() == [sum(expected[:n]) for n in range(len(expected))]
    assert all(2 <= length <= longest for length in expected)


@given(ranges, ranges)
def test_overlaps_are_those_of_the_positions(some, others):
    taken = {start + step for start, size in others for step in range(size)}
    expected = [bool(taken.intersection(range(start, start + size))) for start, size in some]
    assert pieces_of(some).overlaps(pieces_of(others)).tolist() == expected


def test_starts_past_32_bits_are_right():
    narrow = Pieces(np.array([2**31 - 5], np.int32), np.array([5], np.uint8))
    whole = joined([narrow, narrow], [2**33, 2**32])
    [ordered] = whole.by_start()
    assert ordered.starts.tolist() == [2**32 + 2**31 - 5, 2**33 + 2**31 - 5]
    assert cut(np.full(8, 600_000_000), 10_000_000).starts[-1] == 4_790_000_000


def test_a_misfit_is_found_in_any_chunk_and_type():
    pieces = Pieces(np.zeros(CHUNK + 9, np.uint64), np.full(CHUNK + 9, 2, np.uint16))
    assert pieces.first_out_of_range(2, 2) is None
    for start in (1, 2**63 - 1, 2**64 - 1):
        pieces.starts[CHUNK + 4] = start
        assert pieces.first_out_of_range(2, 2) == CHUNK + 4


@given(*[st.lists(st.lists(st.integers(0, 1), max_size=3), max_size=4)] * 2)
def test_first_difference_ignores_where_runs_are_cut(found, expected):
    one, other = ([value for part in parts for value in part] for parts in (found, expected))
    same = [a == b for a, b in zip(one, other, strict=False)]
    position = None if one == other else [*same, False].index(False)
    assert first_difference(map(np.array, found), map(np.array, expected)) == position


@given(*[st.lists(st.tuples(st.sampled_from([31, 32, 33]), st.sampled_from([0, 1, 16, 30])), max_size=6)] * 2)
def test_repeats_are_equal_pieces_however_alike_the_others_look(training, holdout):
    every = [np.arange(size) == marked for size, marked in training + holdout]
    tokens = np.concatenate([np.empty(0), *every]).astype(np.uint16)
    pieces = cut(np.array([len(piece) for piece in every], np.int64), 40)
    found = repeated_in_training(tokens, pieces[: len(training)], pieces[len(training) :])
    assert found.tolist() == [piece in training and piece[0] >= 32 for piece in holdout]
