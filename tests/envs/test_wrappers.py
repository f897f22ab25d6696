"""Wrappers that would mislead, wrappers for training only, and an environment for evaluation."""

import json
import warnings
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium import wrappers

import rlkit
from rlkit.envs.probes import Constant
from rlkit.errors import EnvError
from rlkit.training.setup import idle_settings, resolve

CONSTANT = "rlkit.envs.probes:Probe/Constant-v0"
BONUS = """
class Bonus(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.env.length, *rest
"""


class Centred(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean, self.count = 0.0, 0


def said(env, **settings):
    return " ".join(idle_settings(resolve("dqn", env, settings, {})))


def returns(run):
    return {json.loads(line)["return"] for line in (run.path / "episodes.jsonl").read_text().splitlines()}


def vector(make=Constant):
    return gym.vector.SyncVectorEnv([make])


@pytest.mark.parametrize(
    ("env", "settings", "setting"),
    [
        (CONSTANT, {"wrappers": ["NormalizeObservation"]}, "normalize_obs"),
        (CONSTANT, {"train_wrappers": ["NormalizeReward"]}, "normalize_reward"),
        (lambda: wrappers.TimeLimit(wrappers.NormalizeObservation(Constant()), 5), {}, "normalize_obs"),
        (lambda: Centred(Constant()), {}, "normalize_obs"),
        (vector(lambda: wrappers.NormalizeReward(Constant())), {}, "normalize_reward"),
        (wrappers.vector.NormalizeObservation(vector()), {}, "normalize_obs"),
    ],
)
def test_running_statistics_bring_a_warning_that_names_the_setting(env, settings, setting):
    assert f"use the setting {setting}." in said(env, **settings)


def test_wrappers_in_other_processes_are_found():
    envs = gym.vector.AsyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Constant())], context="spawn")
    text = said(envs)
    envs.close()
    assert "the setting normalize_reward" in text and "train_wrappers" in text


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (CONSTANT, {"wrappers": ["ClipReward(max_reward=0.5)"]}),
        (CONSTANT, {"wrappers": ["NormalizeReward"]}),
        (lambda: wrappers.ClipReward(Constant(), 0, 0.5), {}),
        (wrappers.vector.ClipReward(vector(), 0, 0.5), {}),
    ],
)
def test_reward_wrappers_bring_a_warning(env, settings):
    assert "Reward changes rewards, so the returns that are reported are not the task's own" in said(env, **settings)


def test_any_wrapper_that_adds_to_rewards_brings_a_warning(module, make_batch):
    module(BONUS)
    batch = make_batch(Constant, wrappers=["mine:Bonus"])
    batch.reset()
    with pytest.warns(UserWarning, match="mine:Bonus changes rewards.*train_wrappers"):
        assert batch.step([0, 0]).rewards == [6, 6]


def test_harmless_wrappers_and_a_tasks_own_bring_none(make_batch, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Mine-v0", lambda: wrappers.ClipReward(Constant(), 0, 0.5))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    settings = {"wrappers": ["MaxAndSkipObservation(2)"], "train_wrappers": ["ClipReward(max_reward=0.1)"]}
    assert not said(spec.id, **settings)
    batch = make_batch(spec.id, **settings)
    batch.reset()
    with warnings.catch_warnings(action="error"):
        assert [batch.step([0, 0]).rewards[0] for _ in range(5)] == [0.1] * 5


def test_train_wrappers_change_only_what_is_learnt_from(module, train):
    module(BONUS)
    learnt = []
    metrics = {"reward": lambda batch, _: batch.reward}
    run = train(Constant, train_wrappers=["mine:Bonus"], n_step=1, metrics=metrics, callback=learnt.append)
    assert learnt[-1]["train/reward"] == 6
    assert returns(run) == {5} and run.policy.info["return"] == 5
    assert rlkit.evaluate(run.policy, CONSTANT).mean == 5


@pytest.mark.parametrize(("env", "message"), [(CONSTANT, "Move those that change a space"), (vector(), "already made")])
def test_train_wrappers_that_cannot_apply_are_refused(env, message, train):
    with pytest.raises(EnvError, match=message):
        train(env, train_wrappers=["FrameStackObservation(2)"])
    assert not Path("run").exists()


@pytest.mark.parametrize("way", ["flag", "file", "keyword"])
def test_a_named_eval_env_is_recorded(way, module, train, flags, cli):
    module("def longer():\n    return Constant(length=9)\n")
    Path("settings.toml").write_text('eval_env = "mine:longer"')
    if way == "keyword":
        train(CONSTANT, eval_env="mine:longer")
    else:
        given = ["--eval-env", "mine:longer"] if way == "flag" else ["--config", "settings.toml"]
        assert cli("train", "dqn", CONSTANT, "--out", "run", *flags, *given).code == 0
    run = rlkit.resume("run", steps=80)
    assert run.policy.info == {"step": 80, "return": 9} and returns(run) == {5}
