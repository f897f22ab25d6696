import itertools

import gymnasium as gym
import pytest
from gymnasium.wrappers import TimeLimit

import rlkit
from rlkit.envs.probes import Constant, Cue
from rlkit.envs.source import EnvSource, Wrapping
from rlkit.envs.spaces import describe
from rlkit.errors import SettingError, SpaceError
from rlkit.networks.description import Network
from rlkit.networks.layers import Dense
from rlkit.policy.heads import Categorical
from rlkit.policy.policy import Policy
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.settings import Reading

CONSTANT = "rlkit.envs.probes:Probe/Constant-v0"


def policy_for(env, **wrapping):
    """A policy that leans to action 1."""
    source = EnvSource(env, Wrapping(**wrapping))
    made = source.make_env()
    network = Network({"vector": (gym.spaces.flatdim(made.observation_space),)}, [Dense("head", 2)], {"logits": "head"})
    spaces = describe(made.observation_space), describe(made.action_space)
    policy = Policy(PolicySpec("a3c", *spaces, Reading(), network, Categorical(), source.describe()))
    policy.weights["head/bias"][1] = 1
    return policy


def test_short_episodes_are_not_over_counted():
    lengths = itertools.cycle([1, 50])
    result = rlkit.evaluate(policy_for(Constant), lambda: Constant(length=next(lengths)), episodes=20)
    assert sorted(result.returns) == sorted(result.lengths) == [1] * 10 + [50] * 10
    assert (result.mean, result.std, result.capped) == (25.5, 24.5, 0)


@pytest.mark.parametrize("episodes", [3, 13])
def test_the_seed_decides_the_episodes(episodes):
    policy = policy_for("CartPole-v1")
    runs = [rlkit.evaluate(policy, episodes=episodes, seed=seed, deterministic=False) for seed in (1, 1, 20)]
    assert runs[0] == runs[1] != runs[2] and len(runs[0].returns) == episodes


def test_an_endless_episode_stops_at_a_stated_cap():
    policy = policy_for(CONSTANT, kwargs={"length": 10**9})
    with pytest.warns(UserWarning, match="1 of 1 evaluation episodes were stopped at the cap of 10,000 steps"):
        assert rlkit.evaluate(policy, episodes=1).returns == [10_000]
    with pytest.warns(UserWarning, match="cap of 30 steps"):
        assert rlkit.evaluate(policy, max_steps=30).capped == 10


def test_a_time_limit_above_the_cap_is_kept():
    policy = policy_for(CONSTANT, kwargs={"length": 10**9}, max_episode_steps=10_050)
    assert rlkit.evaluate(policy, episodes=1).lengths == [10_050]


def test_a_time_limit_inside_a_callable_is_kept():
    result = rlkit.evaluate(policy_for(Constant), lambda: TimeLimit(Constant(length=10**9), 10_001), episodes=1)
    assert (result.lengths, result.capped) == ([10_001], 0)


def test_every_environment_is_wrapped_as_in_training_and_only_once():
    wrapping = {"wrappers": ("ClipReward(max_reward=0.5)",), "action_repeat": 3, "frame_stack": 2}
    policy = policy_for(CONSTANT, kwargs={"length": 12}, **wrapping)
    ready = [policy.make_env, lambda: policy.make_env(Constant), lambda: gym.Wrapper(policy.make_env())]
    for env in (None, CONSTANT, Constant, lambda: Constant(length=12), *ready):
        result = rlkit.evaluate(policy, env, episodes=2)
        assert (result.returns, result.lengths) == ([12, 12], [4, 4])


class OnlyTheCue(Cue):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": [self.sign < 0, self.sign > 0]}


@pytest.mark.parametrize("deterministic", [True, False])
def test_masks_are_honoured(deterministic):
    assert rlkit.evaluate(policy_for(Cue), OnlyTheCue, episodes=30, deterministic=deterministic).mean == 1


def test_mistakes_are_named():
    policy = policy_for(Constant)
    with pytest.raises(SpaceError, match="spaces that it was trained on"):
        rlkit.evaluate(policy, "CartPole-v1")
    with pytest.raises(SettingError, match="episodes is 0"):
        rlkit.evaluate(policy, Constant, episodes=0)
    with pytest.raises(rlkit.Error, match="--env ID"):
        rlkit.evaluate(policy)
    with pytest.raises(SettingError, match="load_policy"):
        rlkit.evaluate(7)
