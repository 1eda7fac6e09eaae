import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_assets.loaders import LoaderError
from corpus_assets.loaders.order import BatchSampler, ordinals, shuffled


def test_the_order_is_the_one_that_checkpoints_depend_on():
    expected = [(a * position + b) % 10 for a, b in ((9, 6), (1, 6), (7, 4)) for position in range(10)]
    assert shuffled(range(30), 10, seed=0) == expected


@given(st.integers(1, 60), st.integers(0, 2**40), st.integers(0, 1000))
def test_every_epoch_holds_every_record_once(count, seed, epoch):
    assert sorted(shuffled(range(epoch * count, (epoch + 1) * count), count, seed)) == list(range(count))


@given(st.integers(1, 30), st.lists(st.tuples(st.integers(0, 6), st.sampled_from([1, 2, 4, 8])), max_size=4))
def test_resuming_anywhere_at_any_world_size_gives_the_unbroken_order(count, stints):
    seen, step = [], 0
    for steps, world in stints:
        ranks = [BatchSampler(count, range(step, step + steps), 8 // world, rank, world, 3) for rank in range(world)]
        seen += [record for batches in zip(*ranks, strict=True) for batch in batches for record in batch]
        step += steps
    assert seen == shuffled(range(8 * step), count, 3)


def test_numpy_integers_do_not_overflow():
    places = ordinals(np.int32(2**31 - 1), np.int32(4), np.int32(1), np.int32(2))
    assert places.start == (2**32 - 1) * 4
    first, second, third = shuffled(places[:3], 10**12 + 39, np.int64(1))
    assert (second - first) % (10**12 + 39) == (third - second) % (10**12 + 39)


@pytest.mark.parametrize("arguments", [(-1, 1, 0, 1), (0, 0, 0, 1), (0, 1, 2, 2), (0, 1, -1, 2), (0, 1, 0, 0)])
def test_an_impossible_step_is_refused(arguments):
    with pytest.raises(LoaderError, match="rank from 0"):
        ordinals(*arguments)
