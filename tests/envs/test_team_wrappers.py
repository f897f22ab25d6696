"""PettingZoo environments under wrappers, as batches."""

import numpy as np
import pytest
from pettingzoo.utils import BaseParallelWrapper

from rlkit.envs.source import EnvSource, Wrapping
from rlkit.envs.team_probes import Shifts
from rlkit.errors import EnvError
from rlkit.training.setup import resolve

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
