import dataclasses
import signal
from pathlib import Path

import gymnasium as gym
import pytest

import rlkit
from rlkit.agents import DQN
from rlkit.errors import SettingError
from rlkit.training.folder import to_toml
from rlkit.training.resolving import resolve
from rlkit.training.setup import idle_settings


@pytest.mark.parametrize("goal", [(3, 3), [[1], (2,)], {1: "a"}, {"a": {2: 3}}, None, signal.SIGINT])
def test_env_kwargs_that_would_not_read_back_are_refused(goal, small):
    with pytest.raises(SettingError, match=r"env_kwargs is.*lists in place of tuples.*callable"):
        rlkit.train("dqn", lambda goal: gym.make("CartPole-v1"), env_kwargs={"goal": goal}, out="run", **small)
    assert not Path("run").exists()


def test_a_layer_may_hold_a_tuple():
    assert to_toml({"layers": [{"inputs": ("a", "b")}]}).count('"') == 4


def test_settings_that_cannot_apply_are_warned_about(small, capsys):
    idle = {"life_loss": True, "atari_size": 84, "cnn": "tiny", "eval_env": "CartPole-v1"}
    rlkit.train("dqn", "CartPole-v1", progress=False, **small | idle | {"steps": 1})
    assert [line.partition(" has no effect")[0] for line in capsys.readouterr().err.splitlines()] == list(idle)


def test_recipes_defaults_and_settings_that_apply_bring_no_warning():
    def warnings(env, **values):
        return idle_settings(resolve("dqn", env, values, {}))

    by_recipe = resolve("dqn", "CartPole-v1", {"recipe": "atari"}, {})
    assert by_recipe.run.life_loss and not idle_settings(by_recipe)
    assert not warnings("CartPole-v1", **resolve("dqn", "CartPole-v1", {}, {}).config())
    assert not warnings("ALE/Pong-v5", life_loss=True, atari_size=84, cnn="tiny")


def test_an_info_key_that_never_comes_is_warned_about_once(small, capsys):
    settings = small | {"info_keys": ["prob", "porb"], "histogram_every": 100, "warmup": 1000}
    rlkit.resume(rlkit.train("dqn", "FrozenLake-v1", **settings).path, steps=500)
    err = capsys.readouterr().err
    assert err.count("info_keys names") == err.count("info_keys names 'porb'") == 1


def test_an_agents_setting_may_not_have_the_name_of_a_runs(small):
    @dataclasses.dataclass(frozen=True)
    class ClashingSettings(DQN.Settings):
        num_envs: int = 3

    agent = type("Clashing", (DQN,), {"Settings": ClashingSettings})
    with pytest.raises(SettingError, match=r"ClashingSettings has a field num_envs.*Rename"):
        rlkit.train(agent, "CartPole-v1", out="run", **small)
    assert not Path("run").exists()
