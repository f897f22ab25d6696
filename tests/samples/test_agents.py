"""Each agent's run of format 1 opens and resumes, and the agent files of that release still work."""

import json
import runpy
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces

import rlkit
from rlkit import parts
from rlkit.agents import A3C, DDPG, DQN, PPO, SAC
from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.errors import SettingError

HERE = Path(__file__).parent
HOME = HERE / "format-1-agents"
NAMES = ["dqn", "ddpg", "td3", "sac", "a3c", "ppo"]


def known(name, prefix):
    arrays = safetensors.numpy.load_file(HOME / f"{name}.safetensors")
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def assert_has_weights(agent, expected):
    """Not to the bit, since processors round differently."""
    assert agent.variables.keys() == expected.keys()
    for path, variable in agent.variables.items():
        np.testing.assert_allclose(variable.numpy(), expected[path], atol=2e-5, err_msg=path)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_opens_whole_and_goes_on_as_it_would_have(name):
    shutil.copytree(HOME / name, "run")
    outputs = rlkit.load_policy("run").outputs(known(name, "observation")[""])
    for key, expected in known(name, "outputs/").items():
        np.testing.assert_allclose(outputs[key], expected, atol=1e-6)
    state = rlkit.resume("run").agent._trainer.learner.get_state()
    moments = {key.partition("/adam/")[2]: x for key, x in state.items()}
    for kind in ("momentum", "velocity"):
        for path, expected in known(name, f"{kind}/").items():
            np.testing.assert_array_equal(moments[f"{kind}/{path}"], expected)
    if name == "dqn":
        rlkit.resume("run", steps=128)  # through a checkpoint of the present format
    agent = rlkit.resume("run", steps=160).agent
    with safetensors.safe_open(HOME / f"{name}.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["counts"]) == {"steps": agent.steps, "updates": agent.updates}
    assert_has_weights(agent, known(name, "resumed/"))


@pytest.mark.parametrize("released", [False, True], ids=["our file", "the released file"])
@pytest.mark.parametrize("name", NAMES)
def test_the_same_settings_reach_the_recorded_weights(name, released, monkeypatch):
    cls = getattr(rlkit.agents, name.upper())
    if released:
        monkeypatch.setitem(sys.modules, "released", module := types.ModuleType("released"))
        file = HERE / "released" / f"{name.replace('td3', 'ddpg')}.py"
        exec(compile(file.read_text("utf-8"), file, "exec"), vars(module))
        cls = getattr(module, name.upper())
    description = json.loads((HOME / name / "run.json").read_text())
    settings = fields.earlier_values(RunSettings, cls.Settings) | description["first_config"]
    agent = rlkit.train(cls, description["env"]["id"], **settings).agent
    assert_has_weights(agent, safetensors.numpy.load_file(HOME / name / "checkpoints/step-96/weights.safetensors"))


def test_unnamed_optimizer_state_is_never_loaded_into_other_variables():
    config = shutil.copytree(HOME / "td3", "run") / Path("config.toml")
    config.write_text(config.read_text().replace("freeze = []", 'freeze = ["critic/online/0"]'))
    with pytest.raises(SettingError, match=r"format 1.*freeze"):
        rlkit.resume("run", steps=128)


def test_the_released_example_agent_trains():
    cls = runpy.run_path(HERE / "released/soft_q.py")["SoftQ"]
    brief = {"steps": 64, "warmup": 0, "updates": 1, "eager": True, "overlap": False, "eval_every": 0}
    assert rlkit.train(cls, "CartPole-v1", **brief).agent.updates == 2


def play(agent, action):
    for _ in range(5):
        agent.observe([0.5], action, 1, [0.5], False, False)
    return agent.update()


def test_subclasses_of_our_agents_keep_what_those_used():
    box, replaying = spaces.Box(-1, 1, (1,)), {"warmup": 0, "update_every": 5, "updates": 1, "eager": True}

    class Copying(DQN):
        def build(self):
            plan = super().build()
            return parts.Plan(plan.acting, plan.head, [parts.Objective(self.loss, ("q/online",))], plan.exploration)

        def sync_rule(self):
            assert super().sync_rule() == parts.Hard(500)
            return parts.Soft(1.0)

        def loss(self, batch):
            return parts.Loss({"gap": self.online(batch.obs)["q"] - self.frozen(batch.next_obs)["q"]})

    agent = Copying(box, spaces.Discrete(2), hidden=[], dueling=False, **replaying)
    assert play(agent, 0)["loss/gap"] == 0 and agent.variables["q/target/head/bias"].numpy().all()

    class Huber(parts.Critics):
        def loss(self, batch, next_value):
            return parts.Loss({"huber": parts.losses.huber(self.value(batch.obs, batch.action) - next_value)})

    class Robust(DDPG):
        def torso(self, join=None, norm=None):
            return super().torso(join=join, norm=norm)

        def build(self):
            plan, self.critics = super().build(), Huber(self, 1)
            return plan

    assert "loss/critic/huber" in play(Robust(box, box, **replaying), [0.0])
    assert SAC(box, box, temperature=np.e).temperature({"action": np.zeros((2, 1), "f")})["log"].shape == (2, 1)

    class Central(A3C):
        learns_in_workers = False

    assert [cls(box, box).plan.experience.learns_in_workers for cls in (A3C, Central)] == [True, False]
    families = (parts.OffPolicyAgent, parts.OnPolicyAgent, parts.EpochAgent)
    found = [[issubclass(cls, family) for family in families] for cls in (Copying, A3C, PPO)]
    assert found == [[True, False, False], [False, True, False], [False, True, True]]
