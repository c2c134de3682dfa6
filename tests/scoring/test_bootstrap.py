import numpy as np
import pytest

from fbrt_bench.scoring.bootstrap import Draws


@pytest.mark.parametrize("groups", [1, 40, 300])
@pytest.mark.parametrize("items", [0, 200, 5000])
def test_a_resamples_running_count_is_that_of_the_groups_it_drew(groups, items):
    draws, random, parts = Draws(np.arange(groups)), np.random.default_rng(0), 9
    part, group = random.integers(parts, size=items), random.integers(groups, size=items)
    expected = [draws.counts[group[part <= last]].sum(axis=0) for last in range(parts)]
    assert np.array_equal(draws.count_up_to(part * groups + group, parts), expected)
