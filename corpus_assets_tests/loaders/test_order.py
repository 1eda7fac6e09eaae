import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.loaders import LoaderError
from corpus_assets.loaders.order import ordinals, permuted, shuffled


def test_the_order_is_the_one_that_checkpoints_depend_on():
    expected = [(a * position + b) % 10 for a, b in ((9, 6), (1, 6), (7, 4)) for position in range(10)]
    assert shuffled(range(30), 10, seed=0) == expected


@given(st.integers(1, 60), st.integers(0, 2**40), st.integers(0, 1000))
def test_every_epoch_holds_every_record_once(count, seed, epoch):
    for order in (shuffled, permuted):
        assert sorted(order(range(epoch * count, (epoch + 1) * count), count, seed)) == list(range(count))


def test_no_seed_is_far_from_a_true_shuffle():
    """A document fills 50 windows in a row."""
    batches = np.array([permuted(range(640), 10_000, seed) for seed in range(100)]).reshape(100, 20, 32) // 50
    distinct = (np.diff(np.sort(batches), prepend=-1) != 0).sum(axis=2).mean(axis=1)
    assert 28.5 < distinct.min() < distinct.max() < 30.8  # a true shuffle gives 29.7
    assert sorted(permuted(range(10_000), 10_000, 28)) == list(range(10_000))


@given(st.integers(1, 30), st.lists(st.tuples(st.integers(0, 6), st.sampled_from([1, 2, 4, 8])), max_size=4))
def test_resuming_anywhere_at_any_world_size_gives_the_unbroken_order(count, stints):
    for order in (shuffled, permuted):
        worlds = [world for steps, world in stints for _ in range(steps)]
        places = [ordinals(step, 8 // world, rank, world) for step, world in enumerate(worlds) for rank in range(world)]
        assert [record for each in places for record in order(each, count, 3)] == order(
            range(8 * len(worlds)), count, 3
        )


def test_numpy_integers_do_not_overflow():
    places = ordinals(np.int32(2**31 - 1), np.int32(4), np.int32(1), np.int32(2))
    assert places.start == (2**32 - 1) * 4
    first, second, third = shuffled(places[:3], 10**12 + 39, np.int64(1))
    assert (second - first) % (10**12 + 39) == (third - second) % (10**12 + 39)


@pytest.mark.parametrize("arguments", [(-1, 1, 0, 1), (0, 0, 0, 1), (0, 1, 2, 2), (0, 1, -1, 2), (0, 1, 0, 0)])
def test_an_impossible_step_is_refused(arguments):
    with pytest.raises(LoaderError, match="rank from 0"):
        ordinals(*arguments)
