import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlkit.tools.bench import statistics


def test_the_interquartile_mean_ignores_the_outer_quarters():
    assert statistics.estimate([[1000, 2, 4, 1], [3, 7, 9, -1000]])["iqm"] == 4
    assert statistics.estimate([[5]]) == {"iqm": 5, "interval": None}


def test_seeds_are_resampled_within_each_stratum():
    assert statistics.estimate([[0, 0], [10, 10]])["interval"] == [5, 5]
    assert statistics.estimate([[0, 0, 10, 10]])["interval"] == [0, 10]


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    rng = np.random.default_rng(0)
    intervals = [statistics.estimate([rng.normal(x, 1, 10) for x in (-1, 1)])["interval"] for _ in range(200)]
    assert 0.88 < np.mean([low < 0 < high for low, high in intervals]) < 0.99


@given(st.lists(st.lists(st.integers(-99, 99), min_size=2, max_size=5), min_size=1, max_size=3))
def test_the_interval_lies_within_the_scores(strata):
    low, high = statistics.estimate(strata)["interval"]
    assert min(map(min, strata)) <= low <= high <= max(map(max, strata))


def test_environments_are_pooled_by_their_scales():
    def entry(scale, score):
        runs = [{"best": score, "last": 0}, {"error": "it failed"}]
        return {"name": "row", "agent": "dqn", "variant": "", "scale": scale, "best": True, "runs": runs}

    (found,) = statistics.overall([entry((0, 10), 5), entry((-100, 100), 100), entry(None, 1e9)])
    assert (found["best"]["iqm"], found["last"]["iqm"]) == (0.75, 0.25)
