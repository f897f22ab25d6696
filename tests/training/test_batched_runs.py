"""Runs on batched simulators, from the command line to the stored policy."""

import json
from pathlib import Path

import numpy as np
import pytest

import rlkit
from rlkit.errors import SettingError
from rlkit.training.resolving import resolve

SIMULATOR = '''
import os
from pathlib import Path

import gymnasium as gym
import numpy as np


class Counters(gym.vector.VectorEnv):
    """Each step pays 1, and an episode ends after `length` of them. It notes its process, size and seed."""

    single_observation_space = gym.spaces.Box(0, 99, (1,))
    single_action_space = gym.spaces.Discrete(2)

    def __init__(self, num_envs=12, length=4):
        self.num_envs, self.length = num_envs, length

    def reset(self, *, seed=None, options=None):
        with Path("resets.txt").open("a") as file:
            file.write(f"{os.getpid()} {self.num_envs} {seed}\\n")
        self.time = np.zeros(self.num_envs, np.float32)
        return self.time[:, None], {}

    def step(self, actions):
        self.time = (self.time + 1) % (self.length + 1)
        return self.time[:, None], np.sign(self.time), self.time == self.length, self.time < 0, {}


def fixed():
    return Counters(6)
'''


@pytest.fixture(autouse=True)
def _simulator(_in_a_scratch_folder):
    Path("counters.py").write_text(SIMULATOR)


@pytest.mark.parametrize(
    "agent, env, given, copies",
    [
        ("ppo", "counters:Counters", {}, 12),
        ("auto", "counters:Counters", {}, 12),
        ("dqn", "counters:Counters", {"num_envs": 3}, 3),
        ("a3c", "counters:fixed", {}, 6),
        ("a3c", "counters:fixed", {"num_envs": 6, "workers": 2}, 6),
        ("sac", "envpool:HalfCheetah-v5", {}, 32),
        ("ppo", "envpool:CartPole-v1", {"num_envs": 256}, 256),
    ],
)
def test_a_run_has_the_real_number_of_copies(agent, env, given, copies):
    setup = resolve(agent, env, given, {})
    assert setup.run.num_envs == copies and setup.eval_source.is_batched


def test_a_number_that_the_factory_cannot_make_is_refused():
    with pytest.raises(SettingError, match="always makes 6 copies"):
        resolve("ppo", "counters:fixed", {"num_envs": 4}, {})


def test_a_factory_goes_to_workers_and_is_resumed_and_evaluated(cli):
    flags = "--env-kwargs length=9 --action-repeat 2 --frame-stack 2 --max-episode-steps 7 --rollout-length 4"
    words = f"train ppo counters:Counters --workers 2 --steps 400 --eval-every 0 --out run {flags}".split()
    assert cli(*words).code == 0
    assert cli("resume", "run", "--steps", 800).code == 0
    resets = [line.split() for line in Path("resets.txt").read_text().splitlines()]
    seeds = [seed for _, size, seed in resets if size == "12"]
    assert len({process for process, size, _ in resets if size == "12"}) == 4 and len(set(seeds)) == len(seeds)
    episodes = [json.loads(line) for line in Path("run/episodes.jsonl").read_text().splitlines()]
    assert len(episodes) >= 800 // 4 and {(line["return"], line["length"]) for line in episodes} == {(7, 4)}

    policy = rlkit.load_policy("run")
    result = rlkit.evaluate(policy, episodes=3)
    assert (result.returns, result.lengths) == ([7] * 3, [4] * 3)
    with pytest.warns(UserWarning, match="cap of 2"):
        assert rlkit.evaluate(policy, episodes=2, max_steps=2).returns == [4, 4]
    assert policy.make_env().reset()[0].shape == (2, 1)
    assert rlkit.record(policy, "episodes.npz", episodes=3).returns == [7] * 3


def test_a_run_on_envpool_is_evaluated_and_played():
    run = rlkit.train("dqn", "envpool:CartPole-v1", num_envs=8, steps=600, warmup=500, eval_every=300, out="run")
    assert len(run.episodes) > 10 and all(line["return"] == line["length"] for line in run.episodes)
    result = rlkit.evaluate(run.policy, episodes=4, seed=3)
    assert result.returns == rlkit.evaluate(run.policy, episodes=4, seed=3).returns and np.min(result.returns) >= 8
    played = rlkit.play(run, episodes=2, video="played.gif")
    assert len(played.returns) == 2 and Path("played.gif").stat().st_size > 1000
