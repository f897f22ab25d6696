import numpy as np
import pytest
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
        return {"name": "row", "agent": "dqn", "env": str(score), "settings": {}, "scale": scale, "runs": runs}

    (found,) = statistics.summarise([entry((0, 10), 5), entry((-100, 100), 100), entry(None, 1e9)])["overall"]
    assert (found["best"]["iqm"], found["last"]["iqm"]) == (0.75, 0.25)


@pytest.mark.parametrize(("name", "value"), [("iqm", 0.875), ("median", 1), ("mean", 2), ("optimality_gap", 1 / 3)])
def test_each_aggregate(name, value):
    # Sorted: 0, 0.5, 0.5, 1, 1.5, 8.5. The means are 0.25, 1 and 4.75; capped at 1, they are 0.25, 0.75 and 1.
    assert statistics.estimate([[0, 0.5], [0.5, 1.5], [1, 8.5]], name)[name] == round(value, 4)


def test_the_probability_of_improvement_counts_ties_as_half_and_environments_alike():
    # Of the first environment's six pairs, four are won and one is tied. The second's one pair is lost.
    found = statistics.probability_of_improvement([[1, 2, 4], [0]], [[2, 0.5], [9]])
    assert found["probability"] == round((4.5 / 6 + 0) / 2, 4)
    assert statistics.probability_of_improvement([[0, 2]], [[1]]) == {"probability": 0.5, "interval": [0, 1]}


def test_a_profile_weighs_environments_alike():
    _, low, fraction, high = statistics.performance_profile([[0, 1, 1, 2], [2]], np.array([-1, 0, 1, 2]))
    assert fraction.tolist() == [1, 0.875, 0.625, 0]
    assert (low[2], high[2]) == (0.5, 0.875)  # 4 draws hold the 2 never in 32% of cases, and 4 times in 0.4%
