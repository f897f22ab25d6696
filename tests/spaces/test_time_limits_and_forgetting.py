import numpy as np
import pytest

from rlkit.experience.rollout import Rollout
from rlkit.spaces.forgetting import ForgettingMoments
from rlkit.spaces.moments import Moments
from rlkit.spaces.time_limits import TimeLimits


@pytest.mark.parametrize(
    ("setting", "has_clock", "terminates"),
    [("auto", True, True), ("auto", False, False), ("bootstrap", True, False), ("terminate", False, True)],
)
def test_a_time_limit_terminates_where_the_observation_tells_the_time(setting, has_clock, terminates):
    ages = np.tile(np.arange(20), 6)[:, None]
    vectors = np.random.default_rng(0).random((120, 1, 2))
    vectors[..., 0] = ages / 20 if has_clock else vectors[..., 0]
    flags = {"is_first": ages == 0, "is_last": ages == 19, "is_terminal": ages < 0, "valid": ages >= 0}
    learnt = TimeLimits(setting).applied_to(Rollout({"obs/vector": vectors} | flags, {}))
    assert learnt.record["is_terminal"].sum() == 6 * terminates


@pytest.mark.parametrize("shrinks", [True, False])
def test_the_count_of_a_sets_rows_can_tell_the_time(shrinks):
    ages, rng = np.tile(np.arange(20), 6)[:, None], np.random.default_rng(0)
    rows = rng.random((120, 1, 20, 3))
    rows[..., -1] = np.arange(20) >= (ages if shrinks else rng.integers(20, size=ages.shape))[..., None]
    flags = {"is_first": ages == 0, "is_last": ages == 19, "is_terminal": ages < 0, "valid": ages >= 0}
    learnt = TimeLimits("auto").applied_to(Rollout({"obs/set": rows} | flags, {}))
    assert learnt.record["is_terminal"].sum() == 6 * shrinks


@pytest.mark.parametrize(("early", "low", "high"), [(1, 0.9, 1.1), (1000, 1.5, 4)])
def test_statistics_forget_a_wild_start_and_nothing_else(early, low, high):
    rng, moments = np.random.default_rng(0), ForgettingMoments()
    for number in range(300):
        found = moments.add("x", Moments.of(rng.normal(0, early if number < 3 else 1, (100, 1))))
    assert low < np.sqrt(found.variance[0]) < high
