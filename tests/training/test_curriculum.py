"""Resuming on another environment."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

import rlkit

CONSTANT = "rlkit.envs.probes:Probe/Constant-v0"


def easy():
    return gym.make(CONSTANT, length=5)


def hard():
    return gym.make(CONSTANT, length=2)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    for name, make in (("Easy-v0", easy), ("Hard-v0", hard)):
        spec = gym.envs.registration.EnvSpec(name, lambda make=make: make().unwrapped, max_episode_steps=9)
        monkeypatch.setitem(gym.registry, name, spec)


@pytest.fixture
def train(small):
    settings = small | {"out": "run", "steps": 100, "eval_every": 100, "eval_episodes": 1}
    return lambda env, **more: rlkit.train("dqn", env, **settings | more)


def bests():
    return {path.stem: rlkit.load_policy(path).info["return"] for path in Path("run").glob("best*")}


def test_the_best_is_chosen_anew_and_the_next_resume_stays(train, cli, lines):
    train("Easy-v0")
    outcome = cli("resume", "run", "--env", "Hard-v0", "--steps", 200)
    assert outcome.code == 0 and "run/best-stage-1.safetensors" in outcome.err
    assert rlkit.resume("run", steps=300).policy.make_env().spec.id == "Hard-v0"
    assert bests() == {"best-stage-1": 5, "best": 2} and lines("run/episodes.jsonl")[-1]["return"] == 2
    rlkit.resume("run", env="Hard-v0", steps=400)
    rlkit.resume("run", env="Easy-v0", steps=500)
    assert bests() == {"best-stage-1": 5, "best-stage-2": 2, "best": 5}
    stages = json.loads(Path("run/run.json").read_text())["earlier_envs"]
    assert [(stage["env"]["id"], stage["until_step"]) for stage in stages] == [("Easy-v0", 100), ("Hard-v0", 400)]


def test_stop_at_must_be_met_anew_even_after_a_crash(train):
    assert train("Easy-v0", steps=300, stop_at=4).agent.steps == 100
    with pytest.raises(ZeroDivisionError):
        rlkit.resume("run", env="Hard-v0", callback=lambda line: 1 / 0)
    assert rlkit.resume("run").agent.steps == 300


def test_an_edited_task_is_another_environment(train):
    train(CONSTANT, env_kwargs={"length": 5})
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("\nlength = 5", "\nlength = 2"))
    rlkit.resume("run", steps=200)
    assert bests() == {"best-stage-1": 5, "best": 2}


@pytest.mark.parametrize(
    ("first", "second", "said", "changed"),
    [(easy, hard, None, True), (easy, hard, False, False), ("Easy-v0", hard, None, True),
     (easy, lambda: easy(), None, False), (lambda: easy(), lambda: easy(), True, True),
     (lambda: easy(), lambda: hard(), None, True)],
    ids=range(6),
)  # fmt: skip
def test_callables_are_told_apart_by_name_by_what_they_make_or_by_the_caller(first, second, said, changed, train):
    train(first)
    rlkit.resume("run", env=second, new_env=said, steps=200)
    assert bests() == {"best": second().unwrapped.length} | ({"best-stage-1": 5} if changed else {})


@pytest.mark.parametrize(("key", "value"), [("eval_max_steps", "2"), ("eval_env", '"Hard-v0"')])
def test_another_evaluation_chooses_the_best_anew_and_leaves_training_alone(key, value, train):
    train("Easy-v0", steps=3, update_every=3)
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace(f'{key} = "none"', f"{key} = {value}"))
    run = rlkit.resume("run", steps=6)
    assert bests() == {"best-stage-1": 5, "best": 2} and [episode["step"] for episode in run.episodes] == [5]


def test_an_environment_that_does_not_fit_changes_nothing(train):
    train("Easy-v0")
    with pytest.raises(rlkit.Error):
        rlkit.resume("run", env="Acrobot-v1", steps=200)
    assert rlkit.resume("run", steps=200).policy.info["return"] == 5 and bests() == {"best": 5}


def test_wrappers_with_running_statistics_are_refused_in_a_later_stage_too(train):
    def normalised():
        return gym.wrappers.NormalizeObservation(easy())

    with pytest.raises(rlkit.Error, match="In eval_env, NormalizeObservation keeps running statistics"):
        train(easy, eval_env=normalised)
    train(easy)
    for changed in ({"env": normalised}, {"env": easy, "eval_env": normalised}):
        with pytest.raises(rlkit.Error, match="NormalizeObservation keeps running statistics"):
            rlkit.resume("run", steps=200, **changed)


def test_lambdas_to_evaluate_on_are_told_apart_by_what_they_make(train):
    train("Easy-v0", eval_env=lambda: easy())
    rlkit.resume("run", eval_env=lambda: hard(), steps=200)
    assert bests() == {"best-stage-1": 5, "best": 2}
