"""An agent of a user's keeps its own settings, also where rlkit has since taken their names."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces

import rlkit
from rlkit import parts
from rlkit.agents import DQN
from rlkit.config import fields, registry
from rlkit.config.recipes import recipes
from rlkit.config.run_settings import RunSettings
from rlkit.training.setup import resolve

HERE = Path(__file__).parent
BRIEF = {"steps": 32, "warmup": 0, "updates": 1, "eager": True, "overlap": False, "eval_every": 0, "recipe": "none"}


def added_since_the_release(name, cls):
    lines = (HERE / "released/public.txt").read_text("utf-8").splitlines()
    (line,) = [line for line in lines if line.startswith(f"settings of {name}:")]
    return fields.hints(cls).keys() - set(line.split())


def with_own(base, **defaults):
    own = [(key, type(value), parts.setting(value, "The user's own.")) for key, value in defaults.items()]
    settings = dataclasses.make_dataclass("Own", own, bases=(base.Settings,), frozen=True)
    return type(base.__name__, (base,), {"Settings": settings})


@pytest.mark.parametrize("name", ["DQN", "TD3", "SAC", "PPO"])
def test_fields_with_every_newer_name_change_nothing_that_is_learnt(name):
    base, home = getattr(rlkit.agents, name), HERE / "format-1-agents" / name.lower()
    earlier = fields.earlier_values(RunSettings, base.Settings)
    names = added_since_the_release(name, base.Settings) | added_since_the_release("run", RunSettings)
    names -= {"eval_env"}  # which was always an argument of train
    assert {"blocks", "dataset", "revision", "env_seeding"} < names
    description = json.loads((home / "run.json").read_text())
    given = earlier | description["first_config"] | dict.fromkeys(names, "given")
    agent = rlkit.train(with_own(base, **dict.fromkeys(names, "mine")), description["env"]["id"], **given).agent
    assert {getattr(agent.settings, key) for key in names} == {"given"}
    expected = safetensors.numpy.load_file(home / "checkpoints/step-96/weights.safetensors")
    assert agent.variables.keys() == expected.keys()
    for path, variable in agent.variables.items():
        np.testing.assert_allclose(variable.numpy(), expected[path], atol=2e-5, err_msg=path)


def test_such_fields_are_flags_and_survive_a_resume_and_a_notice_names_them(cli, monkeypatch):
    cls = with_own(DQN, blocks=2, action_repeat=2, critic_layers=2)
    monkeypatch.setattr(registry, "find", lambda name: cls)
    flags = [word for key, value in BRIEF.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    said = cli("train", "dqn", "CartPole-v1", "--out", "run", "--blocks", "3", "--action-repeat", "5", *flags).err
    assert [key for key in ("blocks", "action_repeat", "critic_layers") if f"a field {key} of" in said] == [
        "blocks",
        "action_repeat",
    ]
    agent = rlkit.resume("run", steps=64).agent
    assert (agent.steps, agent.settings.blocks, agent.settings.action_repeat) == (64, 3, 5)
    assert not any("block" in path for path in agent.variables)
    episodes = [json.loads(line) for line in Path("run/episodes.jsonl").read_text().splitlines()]
    assert episodes and all(episode["return"] == episode["length"] for episode in episodes)


def test_a_run_of_format_1_with_such_fields_resumes_as_it_began():
    shutil.copytree(HERE / "format-1-agents/dqn", "run")
    own = dict.fromkeys(("revision", "find_masks", "env_seeding", "atari_start"), "mine")
    config = Path("run/config.toml")
    config.write_text("".join(f'{key} = "mine"\n' for key in own) + config.read_text())
    agent = rlkit.resume("run", steps=160, agent=with_own(DQN, **own)).agent
    assert {getattr(agent.settings, key) for key in own} == {"mine"} and agent.normalizer.revision == 1
    expected = safetensors.numpy.load_file(HERE / "format-1-agents/dqn.safetensors")
    for path, variable in agent.variables.items():
        np.testing.assert_allclose(variable.numpy(), expected[f"resumed/{path}"], atol=2e-5, err_msg=path)


def test_such_fields_leave_the_environments_as_they_were():
    cls = with_own(DQN, **dict.fromkeys(("eval_env", "find_masks", "env_seeding", "atari_start"), "mine"))
    setup = resolve(cls, "CartPole-v1", {}, {"eval_env": "Acrobot-v1"})
    assert (setup.eval_source.name, setup.agent.eval_env) == ("Acrobot-v1", "mine")
    wrapping = setup.source.wrapping
    assert (wrapping.find_masks, wrapping.seeding, wrapping.atari_start) == (False, "episode", "fire_first")


def test_a_subclass_keeps_its_own_attributes():
    class Own(DQN):
        num_actions = property(lambda self: 2)

        def build(self):
            self.replay = ["mine"]
            return super().build()

    rlkit.train(Own, "CartPole-v1", out="run", **BRIEF)
    agent = rlkit.resume("run", steps=64, agent=Own).agent
    assert agent.replay == ["mine"] and len(agent._trainer.source.buffer) == 64


def test_a_released_setting_that_is_declared_again_is_still_ours():
    agent = with_own(DQN, dueling=False)(spaces.Box(-1, 1, (1,)), spaces.Discrete(3), blocks=1)
    assert agent.variables["q/online/head/bias"].shape == (3,) and not agent.notices
    assert "q/online/torso/block1/dense1/kernel" in agent.variables


def test_an_attribute_named_recipes_that_is_no_path_stays_the_subclasses_own():
    class Cook(DQN):
        recipes = ("soup", "stew")

    assert recipes(Cook) == recipes(DQN) != {}


def test_the_counters_can_be_assigned_and_are_saved():
    agent = DQN(spaces.Box(-1, 1, (2,)), spaces.Discrete(2), eager=True)
    agent.steps, agent.updates = 700, 30
    state = agent._trainer.get_state()
    assert (agent.steps, agent.updates) == (state["steps"], state["updates"]) == (700, 30)
