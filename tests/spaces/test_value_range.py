import copy

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlkit.envs.spaces import describe
from rlkit.experience.rollout import Rollout
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import Encoder
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings, RewardSettings

BOUND = 5.0
REWARDS = st.integers(-1000, 1000).map(lambda x: x / 8)


def bounded(gamma):
    observations = ObservationNormalizer(Encoder(describe(spaces.Box(0, 1))), ObservationSettings())
    normalizer = Normalizer(observations, RewardNormalizer(RewardSettings(gamma)))
    normalizer.bound_returns(BOUND)
    return normalizer


def rollouts(rewards, terminates=False, length=7):
    """Yields one episode in pieces."""
    steps = np.arange(len(rewards))[:, None]
    last = steps == len(rewards) - 1
    record = {"reward": np.float32(rewards)[:, None], "is_first": steps == 0, "is_last": last, "valid": steps >= 0}
    record["is_terminal"] = last & terminates
    for start in range(0, len(rewards), length):
        yield Rollout({key: x[start : start + length] for key, x in record.items()}, {})


def reach(normalizer, pieces):
    """Returns the raw value at the support's end, after these rollouts."""
    for rollout in pieces:
        normalizer.merge(normalizer.measure(rollout))
    return BOUND / normalizer.rewards.factor


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    lead=st.lists(REWARDS, max_size=40),
    cycle=st.lists(REWARDS, min_size=1, max_size=6),
    gamma=st.sampled_from([0, 0.5, 0.9, 0.99, 0.999]) | st.floats(0.1, 0.999),
    more=st.integers(0, 200),
    terminates=st.booleans(),
)
def test_the_support_holds_the_true_values(lead, cycle, gamma, more, terminates):
    """A chain of states leads into a cycle, and the Bellman equation gives the values. Any limit shows three rounds."""
    limit = len(lead) + 3 * len(cycle) + more
    episode = (lead + cycle * limit)[:limit]
    rewards = episode if terminates else lead + cycle
    moves = np.eye(len(rewards), k=1)
    moves[-1, len(lead)] = not terminates
    values = np.linalg.solve(np.eye(len(rewards)) - gamma * moves, rewards)
    assert np.abs(values).max() <= reach(bounded(gamma), rollouts(episode, terminates)) * (1 + 1e-6)


@pytest.mark.parametrize(
    ("episodes", "most"),
    [
        ([([-1] * 200, False), ([-1] * 12 + [20], True)], 140),  # a cost for each step, and a prize at the end
        ([([0] * 360, False), ([0] * 20 + [1], True)], 1.01),  # only the prize
        ([([0] * 499 + [1], False)], 1.02),  # a rare reward, just before the limit
        ([([0.1, -0.1] * 499 + [10, 10], False)], 21),  # two spikes there
    ],
)
def test_a_rare_reward_does_not_coarsen_the_support(episodes, most):
    assert reach(bounded(0.99), (x for episode in episodes for x in rollouts(*episode))) < most


def test_a_noisy_ending_that_lasts_goes_on():
    rng = np.random.default_rng(0)
    episodes = [[0] * 20 + [*rng.uniform(0.5, 1.5, 20)] for _ in range(20)]
    assert 100 <= reach(bounded(0.99), (x for episode in episodes for x in rollouts(episode))) < 150


def test_a_long_episode_is_valued_whole_and_not_kept_whole():
    normalizer, pieces = bounded(0.9), list(rollouts([10] + [1] * 9000, length=500))
    assert reach(normalizer, pieces[:-1]) == pytest.approx(19)
    assert len(normalizer.get_state()["episodes"]["0"]["rewards"]) < 4096


def test_a_resume_keeps_the_scale_and_extrapolates_no_fragment():
    *before, last = rollouts([0] * 98 + [1])
    unbroken, resumed, migrated = bounded(0.99), bounded(0.99), bounded(0.99)
    reach(unbroken, before)
    resumed.set_state(copy.deepcopy(unbroken.get_state()))
    migrated.set_state(copy.deepcopy(unbroken.get_state()) | {"episodes": {}})
    assert reach(resumed, [last]) == reach(unbroken, [last]) > reach(migrated, [last]) == pytest.approx(1)


def test_relabelled_rewards_get_room():
    normalizer = bounded(0.9)
    reach(normalizer, rollouts([0] * 5))
    normalizer.rewards.make_room(np.array([1.0, 3.0]), np.array([0.9, 0]))
    assert reach(normalizer, rollouts([0] * 5)) == pytest.approx(10)
