"""A run and its policies store how they are scored, and whatever plays them goes by that."""

import functools
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.envs.probes import Constant
from rlkit.envs.source import EnvSource
from rlkit.envs.team_probes import Shifts
from rlkit.envs.wrapping import Wrapping
from rlkit.evaluation.protocol import Protocol, Rules
from rlkit.tools.jobs.program import score
from rlkit.training.folder import RunFolder
from rlkit.training.resolving import resolve, resolve_stored

CONSTANT = "rlkit.envs.probes:Probe/Constant-v0"
pytestmark = pytest.mark.filterwarnings("ignore:.*stopped at the cap")


class HeldOut(Constant):
    """It pays 10 for each of 50 steps, and a little more for action 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(length=50)
        self.render_mode = render_mode

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 10 + action / 100, *rest

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)


def test_every_command_goes_by_the_protocol_unless_told_otherwise(small, cli, monkeypatch):
    monkeypatch.setitem(gym.registry, "HeldOut-v0", gym.envs.registration.EnvSpec("HeldOut-v0", HeldOut))
    monkeypatch.setenv("DISPLAY", ":99")
    protocol = {"eval_env": "HeldOut-v0", "eval_max_steps": 7, "eval_stochastic": True, "epsilon": 1.0}
    case = {"agent": "dqn", "env": CONSTANT, "settings": small | protocol | {"steps": 100}, "episodes": 2}
    found = score(case, 1, Path("run"))
    assert found["last"] == pytest.approx(70, abs=0.1) and found["protocol"]["eval_env"] == "HeldOut-v0"

    file = shutil.copy("run/last.safetensors", "alone.safetensors")
    policy = rlkit.load_policy(file)
    assert Protocol.of(policy) == Protocol.read(RunFolder("run").description()["env"])
    played = [rlkit.evaluate(policy), rlkit.play(file, "a.gif", episodes=10), rlkit.record(file, "a.npz")]
    for returns in (*(result.returns for result in played), json.loads(cli("eval", file, "--json").out)["returns"]):
        assert returns == pytest.approx([70] * 10, abs=0.1) and len(set(returns)) > 1

    greedy = json.loads(cli("eval", file, "--json", "--deterministic", "--max-steps", 3).out)
    assert greedy["mean"] == pytest.approx(30, abs=0.1) and len(set(greedy["returns"])) == 1
    assert rlkit.evaluate(policy, CONSTANT).mean == 5


def test_a_callable_that_was_evaluated_on_is_asked_for(small):
    policy = rlkit.train("dqn", CONSTANT, eval_env=HeldOut, **small | {"steps": 100}).policy
    with pytest.raises(rlkit.Error, match="evaluated on a callable"):
        rlkit.evaluate(policy)


def test_a_policy_of_format_2_takes_the_protocol_of_its_run():
    file = shutil.copytree(Path(__file__).parents[1] / "samples/format-2/dqn", "run") / Path("run.json")
    description = json.loads(file.read_text())
    description["first_config"] |= {"eval_env": "Other-v0", "eval_max_steps": 7, "info_keys": ["cost"]}
    file.write_text(json.dumps(description))
    protocol = Protocol.of(rlkit.load_policy("run"))
    assert protocol == Protocol.read(RunFolder("run").description()["env"])
    assert (protocol.eval_task.id, protocol.rules) == ("Other-v0", Rules(False, 7, ("cost",)))


@pytest.mark.parametrize("evaluation", [3, {"max_steps": 0}, {"env": {"id": 3}}, {"env": "a"}], ids=str)
def test_a_damaged_protocol_is_refused(evaluation):
    with pytest.raises(rlkit.errors.FileError, match="record of the task"):
        Protocol.read({"evaluation": evaluation})


def test_callables_are_told_apart_by_what_they_make():
    def task(env):
        return resolve("dqn", env, {}, {}).protocol.task

    short = task(lambda: Constant(length=2))
    assert short == task(functools.partial(Constant, length=2))
    assert short == task(lambda: gym.wrappers.RecordEpisodeStatistics(Constant(length=2)))
    assert short.differs_from(task(lambda: Constant(length=3)))
    assert short.differs_from(task(lambda: gym.wrappers.TimeLimit(Constant(length=2), 1)))
    assert short.differs_from(task(lambda: gym.wrappers.ClipReward(Constant(length=2), 0, 0.5)))

    def lake(*rows):
        return task(lambda: gym.make("FrozenLake-v1", desc=list(rows)))

    assert lake("SF", "HG") == lake("SF", "HG") and lake("SF", "HG").differs_from(lake("SH", "FG"))

    class Configured(Constant):
        def __init__(self, config):
            super().__init__()
            self.config = config

    def configured(prices, **more):
        return task(lambda: Configured({"prices": np.array(prices), "client": object(), **more}))

    assert configured([1, 2], seed=1, token="old") == configured([1, 2], token="new", seed=2)
    assert configured([1, 2]).differs_from(configured([1, 3]))

    class Remote(Constant):
        def __init__(self, token, seed):
            super().__init__()
            self.token, self.seed = token, seed

    assert task(lambda: Remote("expired", 1)) == task(lambda: Remote("renewed", 2))


def reversed_team():
    team = Shifts()
    team.possible_agents = team.possible_agents[::-1]
    return team


def test_a_team_keeps_the_order_in_which_its_identities_were_learnt():
    setup = resolve("ppo", Shifts, {"agent_id": True}, {"eval_env": reversed_team})
    order = setup.source.agents
    resumed = resolve_stored("ppo", setup.agent_class, reversed_team, setup.config(), {}, order)
    for source in (setup.eval_source, resumed.source, EnvSource.from_description(setup.env_record(), reversed_team)):
        assert source.make_env().possible_agents == order
    assert EnvSource(reversed_team, Wrapping(agent_id=True)).make_env().possible_agents == order[::-1]
