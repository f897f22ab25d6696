"""The ways to give an environment, through to a run that resumes."""

import json

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.envs.probes import Counting
from rlkit.errors import EnvError
from rlkit.training.resolving import resolve


@pytest.mark.parametrize(("name", "workers"), [("Short", 1), ("make", 2)])
def test_a_factory_needs_no_registration_and_is_found_again(name, workers, module, flags, cli):
    module("class Short(Constant):\n    pass\ndef make(length):\n    return Short(length=length)\n")
    given = ["--env-kwargs", "length=3", "--workers", workers, "--out", "run"]
    assert cli("train", "dqn", f"mine:{name}", *flags, *given).code == 0
    assert cli("resume", "run", "--steps", 100, "--workers", 1).code == 0
    assert rlkit.load_policy("run", last=True).info["step"] >= 100
    assert json.loads(cli("eval", "run", "--json", "--num-envs", 1).out)["mean"] == 3


def test_an_id_without_a_version_is_recorded_as_the_latest():
    setup = resolve("dqn", "CartPole", {}, {})
    assert (setup.source.describe()["id"], setup.run.recipe) == ("CartPole-v1", "cartpole")
    assert resolve("dqn", "rlkit.envs.probes:Probe/Cue", {}, {}).source.id == "rlkit.envs.probes:Probe/Cue-v0"


class LikeSuperSuit(gym.vector.VectorEnv):
    """Has one copy's spaces and a list of infos, and resets in the step that ends an episode."""

    def __init__(self, key="terminal_observation"):
        self.envs, self.num_envs, self.key = [Counting(), Counting()], 2, key
        self.observation_space, self.action_space = self.envs[0].observation_space, self.envs[0].action_space

    def reset(self, seed=None, options=None):
        return np.stack([env.reset(seed=seed)[0] for env in self.envs]), [{}, {}]

    def step(self, actions):
        *arrays, _ = map(np.array, zip(*(env.step(action) for env, action in zip(self.envs, actions))))
        if not (arrays[2] | arrays[3]).all():
            return *arrays, [{}, {}]
        return self.reset()[0], *arrays[1:], [{self.key: last} for last in arrays[0]]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled", "SuperSuit"])
def test_vector_environments_with_a_list_of_infos(mode, make_batch, ends_of):
    if mode == "SuperSuit":
        envs = LikeSuperSuit()
    else:
        envs = gym.wrappers.vector.DictInfoToList(gym.vector.SyncVectorEnv([Counting] * 2, autoreset_mode=mode))
    batch = make_batch(envs)
    batch.reset()
    ends = [end for _ in range(8) for end in ends_of(batch.step([0, 0])) if end.env == 1 and end.kind != "reset"]
    expected = [("terminated", [0, 1]), ("truncated", [1, 2]), ("terminated", [2, 3])]
    assert [(end.kind, end.observation.tolist()) for end in ends] == expected


def test_a_truncation_without_its_last_observation_is_refused(make_batch):
    batch = make_batch(LikeSuperSuit(key="other"))
    batch.reset()
    with pytest.raises(EnvError, match=r"terminal_observation.*Pass a callable"):
        [batch.step([0, 0]) for _ in range(3)]
