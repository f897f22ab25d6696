"""An agent of a user's keeps its own settings, also where rlkit has since taken their names."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces

import rlkit
from rlkit import parts
from rlkit.agents import DQN
from rlkit.config import fields, registry
from rlkit.config.run_settings import RunSettings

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
    names -= {*earlier, "eval_env"}  # the sample needs the first, and the last was always an argument of train
    assert {"blocks", "dataset"} < names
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


def test_a_released_setting_that_is_declared_again_is_still_ours():
    agent = with_own(DQN, dueling=False)(spaces.Box(-1, 1, (1,)), spaces.Discrete(3), blocks=1)
    assert agent.variables["q/online/head/bias"].shape == (3,) and not agent.notices
    assert "q/online/torso/block1/dense1/kernel" in agent.variables
