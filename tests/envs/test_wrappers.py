"""Wrappers with statistics or rewards of their own, wrappers for training only, and an environment for evaluation."""

import json
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium import wrappers

import rlkit
from rlkit.envs.probes import Constant
from rlkit.errors import EnvError
from rlkit.experience.episodes import EpisodeCounter
from rlkit.training.resolving import resolve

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


class Objectives(Constant):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, (1, 2), *rest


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
def test_running_statistics_are_refused_with_the_setting_that_replaces_them(env, settings, setting):
    with pytest.raises(EnvError, match=f"use the setting {setting}."):
        resolve("dqn", env, settings, {})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.wrappers.NormalizeReward(gym.make("CartPole-v1")), "the setting normalize_reward"),
        (lambda: gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 0.5), "changes rewards"),
    ],
)
def test_wrappers_in_other_processes_are_found(make, message):
    envs = gym.vector.AsyncVectorEnv([make], context="spawn")
    with pytest.raises(EnvError, match=message):
        resolve("dqn", envs, {}, {})
    envs.close()


def test_a_vector_environment_that_hides_the_tasks_rewards_is_refused():
    for envs in (wrappers.vector.ClipReward(vector(), 0, 0.5), vector(lambda: wrappers.ClipReward(Constant(), 0, 0.5))):
        with pytest.raises(EnvError, match=r"ClipReward changes rewards.*clip_reward"):
            resolve("dqn", envs, {}, {})


def test_a_task_may_have_a_mean_and_a_count_of_its_own():
    def bandit():
        env = Constant()
        env.mean, env.count = 0.0, 0
        return wrappers.TimeLimit(env, 5)

    assert resolve("dqn", bandit, {}, {}).source.refusals == ()


def clipped():
    return wrappers.ClipReward(Constant(), 0, 0.5)


@pytest.mark.parametrize(
    ("env", "settings", "learnt", "reported"),
    [
        (CONSTANT, {"wrappers": ["ClipReward(max_reward=0.5)"]}, 0.5, 5),
        (Constant, {"wrappers": ["mine:Bonus"]}, 6, 5),
        (lambda: wrappers.TimeLimit(wrappers.ClipReward(clipped(), 0, 0.25), 9), {}, 0.25, 5),
        (clipped, {"action_repeat": 5}, 2.5, 5),
        ("Clipped-v0", {"train_wrappers": ["ClipReward(max_reward=0.1)"]}, 0.1, 2.5),
        (lambda: wrappers.ClipReward(gym.make("Clipped-v0"), 0, 0.1), {}, 0.1, 2.5),
        (lambda: wrappers.TransformReward(Objectives(), sum), {}, 3, 15),
    ],
)
def test_returns_are_the_tasks_own(env, settings, learnt, reported, module, make_batch, monkeypatch):
    module(BONUS)
    monkeypatch.setitem(gym.registry, "Clipped-v0", gym.envs.registration.EnvSpec("Clipped-v0", clipped))
    batch, counter = make_batch(env, **settings), EpisodeCounter(2)
    step = batch.reset()
    while step.ends is None:
        step = batch.step([0, 0])
        counter.returns += step.rewards
        assert step.rewards == [learnt] * 2
    assert counter.end(step.ends, step.infos, 0).returns.tolist() == [reported] * 2


def test_evaluations_report_the_tasks_own_return_even_at_the_cap(train):
    run = train(CONSTANT, wrappers=["ClipReward(max_reward=0.5)"])
    assert returns(run) == {5} and run.score == rlkit.evaluate(run.policy).mean == 5
    with pytest.warns(UserWarning, match="cap"):
        assert rlkit.evaluate(run.policy, max_steps=3).mean == 3


def test_train_wrappers_change_only_what_is_learnt_from(module, train):
    module(BONUS)
    learnt = []
    metrics = {"reward": lambda batch, _: batch.reward}
    run = train(Constant, train_wrappers=["mine:Bonus"], n_step=1, metrics=metrics, callback=learnt.append)
    assert learnt[-1]["train/reward"] == 6
    assert returns(run) == {5} and run.policy.info["return"] == 5
    assert rlkit.evaluate(run.policy, CONSTANT).mean == 5


@pytest.mark.parametrize(("env", "message"), [(CONSTANT, "Move those that change a space"), (vector(), "for single")])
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
    assert (run.policy.info["step"], run.score) == (80, 9) and returns(run) == {5}
