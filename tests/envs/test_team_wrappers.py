"""PettingZoo environments under wrappers, as batches."""

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper, aec_to_parallel, wrappers

from rlkit.envs.source import EnvSource, Wrapping
from rlkit.envs.team_probes import Shifts
from rlkit.errors import EnvError
from rlkit.training.resolving import resolve

SPREAD = "mpe2.simple_spread_v4:parallel_env"
# SuperSuit's wrappers work on the AEC form, and convert a parallel environment there and back.
LIKE_SUPERSUIT = """
from pettingzoo.utils import BaseWrapper, aec_to_parallel, parallel_to_aec

class Halved(BaseWrapper):
    @property
    def rewards(self):
        return {agent: reward / 2 for agent, reward in self.env.rewards.items()}

def halved(env):
    return aec_to_parallel(Halved(parallel_to_aec(env)))
"""


def play(source):
    """Returns an episode's mean sum of rewards, and its reported return."""
    batch = source.make_batch(1, 0)
    batch.reset()
    steps = [batch.step([1, 2, 3]) for _ in range(25)]
    return np.sum([step.rewards for step in steps]) / 3, steps[-1].ends.team_episodes[0].score


def test_wrappers_that_convert_the_environment_leave_its_returns_right(module):
    module(LIKE_SUPERSUIT)
    true, _ = play(EnvSource(SPREAD))
    assert true < -1
    assert play(EnvSource(SPREAD, Wrapping(wrappers=("mine:halved",)))) == pytest.approx((true / 2, true))
    assert play(EnvSource(SPREAD, train_wrappers=("mine:halved",))) == pytest.approx((true / 2, true))


def test_running_statistics_are_refused():
    class Centred(BaseParallelWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.mean, self.count = 0.0, 0

    with pytest.raises(EnvError, match="Centred keeps running statistics"):
        resolve("dqn", lambda: BaseParallelWrapper(Centred(Shifts())), {}, {})


@pytest.mark.skipif(not hasattr(wrappers, "PadObservationsParallelV1"), reason="the advice names SuperSuit")
def test_the_advised_padding_works():
    env = "mpe2.simple_speaker_listener_v4:parallel_env"  # whose observations and actions both differ
    with pytest.raises(EnvError, match="--wrappers") as refusal:
        EnvSource(env).make_batch(1, 0)
    advised = tuple(str(refusal.value).partition("--wrappers")[2].split())
    batch = EnvSource(env, Wrapping(wrappers=advised)).make_batch(1, 0)
    batch.reset()
    assert np.shape(batch.step([4, 4]).observations) == (2, 11)


def test_no_wrapper_is_advised_for_spaces_that_it_cannot_pad():
    class Uneven(Shifts):
        def observation_space(self, agent):
            return spaces.Dict(action_mask=spaces.MultiBinary(len(agent)))

    with pytest.raises(EnvError, match="No ready-made wrapper pads these"):
        EnvSource(Uneven).make_batch(1, 0)


class Name(str):
    """An agent's name, which counts how often any is hashed or compared."""

    uses = 0

    def __eq__(self, other):
        Name.uses += 1
        return str.__eq__(self, other)

    def __hash__(self):
        Name.uses += 1
        return str.__hash__(self)


class Crowd(ParallelEnv):
    observed, acted = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, size):
        self.possible_agents = [Name(number) for number in range(size)]

    def observation_space(self, agent):
        return self.observed

    def action_space(self, agent):
        return self.acted

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        return *(dict.fromkeys(self.agents, value) for value in (0, 1.0, False, False)), {}


def test_the_work_of_an_episode_is_linear_in_the_members():
    def uses(size):
        Name.uses = 0
        batch = EnvSource(Crowd, Wrapping({"size": size}, max_episode_steps=2, agent_id=True)).make_batch(1, 0)
        batch.reset()
        assert [batch.step([0] * size).ends is None for _ in range(2)] == [True, False]
        return Name.uses

    assert uses(1000) <= 10 * uses(100) + 100


class HalvedRewards(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {agent: reward / 2 for agent, reward in rewards.items()}, *rest


class reward_halver(BaseWrapper):
    @property
    def rewards(self):
        return {agent: reward / 2 for agent, reward in self.env.rewards.items()}


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda: HalvedRewards(BaseParallelWrapper(HalvedRewards(simple_spread_v4.parallel_env()))), 1 / 4),
        (lambda: reward_halver(simple_spread_v4.env()), 1 / 2),
        (lambda: HalvedRewards(aec_to_parallel(reward_halver(simple_spread_v4.env()))), 1 / 4),
    ],
)
def test_a_callable_s_reward_wrappers_are_not_part_of_the_task(make, share):
    true, _ = play(EnvSource(SPREAD))
    assert play(EnvSource(make)) == pytest.approx((true * share, true))
    assert play(EnvSource(EnvSource(make).make_env)) == pytest.approx((true * share, true))


@pytest.mark.parametrize(("given", "expected"), [(None, 25), (7, 7)])
def test_only_a_given_cap_cuts_a_team_short_of_its_own_time_limit(given, expected, monkeypatch):
    monkeypatch.setattr("rlkit.envs.source.CAP", 10)
    batch = EnvSource(SPREAD).capped(given).make_batch(1, 0)
    batch.reset()
    assert next(step for step in range(1, 99) if batch.step([0, 0, 0]).ends) == expected
