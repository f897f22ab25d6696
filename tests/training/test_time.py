"""Budgets of time. The clock is one that only the environment moves, so nothing depends on the machine's speed."""

import functools
import time
import tomllib
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import rlkit
from rlkit.config.run_settings import RunSettings
from rlkit.config.timeline import Duration
from rlkit.envs.shrinking import ShrinkFrames
from rlkit.errors import SettingError
from rlkit.evaluation.results import Evaluation
from rlkit.system import process
from rlkit.training import race
from rlkit.training.costs import Costs, affordable_evaluations, measure_costs
from rlkit.training.resolving import candidates, resolve


class Clock:
    now = 1000.0


class Slow(gym.Env):
    """Each step takes `cost` on the clock, and pays the action."""

    metadata = {"simulator": True}  # noqa: RUF012

    def __init__(self, cost=0.05, actions=None, observed=None, length=3):
        self.length = length
        self.cost, self.action_space, self.observation_space = cost, actions or Discrete(2), observed or Box(0, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        Clock.now, self.steps = Clock.now + self.cost, self.steps + 1
        return self.observe(), float(np.sum(action)), self.steps == self.length, False, {}

    def observe(self):
        return self.np_random.random(self.observation_space.shape).astype(self.observation_space.dtype)


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    monkeypatch.setattr(process, "_ours_since", None)
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: setattr(Clock, "now", Clock.now + 1e-6) or Clock.now)


@pytest.fixture
def timed(small):
    pace = {"warmup": 10, "update_every": 20, "lr": "linear:0.01,0.001,100%", "epsilon": "linear:1,0.1,50%"}
    return {key: value for key, value in small.items() if key not in ("steps", "eval_every")} | pace | {"time": "1m"}


def config(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


def same_weights(*runs):
    first, second = (rlkit.load_policy(run, last=True).model.parameters for run in runs)
    return np.array_equal(first, second)


def test_a_run_ends_with_its_time_and_its_schedules_and_its_config_repeats_it(timed):
    began = Clock.now
    run = rlkit.train("dqn", Slow, out="run", **timed)
    assert 54 < Clock.now - began < 66 and run.score is not None
    assert run.metrics[-1]["train/lr"] == pytest.approx(0.001)
    halfway = next(line for line in run.metrics if line["seconds"] > 27)
    assert halfway["train/lr"] == pytest.approx(0.0055, abs=0.001)
    assert (config(run)["time"], config(run)["steps"]) == ("none", run.agent.steps)
    again = rlkit.train("dqn", functools.partial(Slow, 0.001), out="again", config="run/config.toml")
    assert same_weights(run, again) and again.agent.steps == run.agent.steps


def test_a_few_long_episodes_do_not_end_a_run_early(timed, monkeypatch):
    monkeypatch.setattr("rlkit.evaluation.final._SHARE", 0.1)  # so that a short run has a large final score

    class Uneven(Slow):
        def reset(self, *, seed=None, options=None):
            first = super().reset(seed=seed)
            self.length = 100 if self.np_random.random() < 0.1 else 3
            return first

    began = Clock.now
    rlkit.train("dqn", functools.partial(Uneven, 0.002), **timed | {"update_every": 500, "updates": 1})
    assert 54 < Clock.now - began < 66


def test_a_resume_goes_on_with_what_is_left_and_more_time_extends_it(timed):
    began = Clock.now
    rlkit.train("dqn", Slow, out="run", callback=lambda line: line["seconds"] > 25, eval_every=0, **timed)
    assert config("run")["time"] == "1m"
    Clock.now, began = Clock.now + 500, began + 500  # a pause does not count
    steps = rlkit.resume("run", env=Slow).agent.steps
    assert 54 < Clock.now - began < 66
    assert same_weights("run", rlkit.train("dqn", Slow, out="again", config="run/config.toml"))
    with pytest.raises(SettingError, match="time is the new total"):
        rlkit.resume("run", env=Slow, time="30s")
    longer = rlkit.resume("run", env=Slow, time="90s")
    assert longer.agent.steps == pytest.approx(1.5 * steps, rel=0.1)
    rates = [line["train/lr"] for line in longer.metrics if line["step"] > steps]
    assert rates[0] > 0.005 and rates[-1] == pytest.approx(0.001) and rates == sorted(rates, reverse=True)
    assert rlkit.resume("run", env=Slow, steps=2000).agent.steps == 2000


def test_steps_and_time_exclude_each_other_but_either_wins_over_a_recipe():
    with pytest.raises(SettingError, match="time takes the place of steps"):
        resolve("dqn", "CartPole-v1", {"steps": 500, "time": "1m"}, {})
    assert resolve("dqn", "CartPole-v1", {"time": "1m"}, {}).run.time == Duration(60)


@pytest.mark.parametrize(("episode", "expected"), [(0.01, {}), (0.3, {"eval_episodes": 5}), (9, {"eval_every": 0})])
def test_evaluations_shrink_to_fit_the_time(episode, expected):
    found = affordable_evaluations(RunSettings(time=Duration(100)), Costs(episode=episode))
    assert found.items() >= expected.items() and bool(found) == bool(expected)


@pytest.mark.parametrize(
    ("actions", "costs", "expected"),
    [
        (Discrete(3), Costs(), ["ppo", "dqn", "ppo"]),
        (Box(-1, 1), Costs(), ["ppo", "sac", "ppo"]),
        (Discrete(125), Costs(), ["ppo", "ppo"]),
        (MultiDiscrete([3, 3]), Costs(step=0.1), ["ppo", "ppo"]),
        (Discrete(3), Costs(is_sparse=True), ["dqn"]),
        (Box(-1, 1), Costs(step=0.01), ["sac"]),
    ],
)
def test_auto_goes_by_what_a_step_costs(actions, costs, expected):
    setups = candidates("auto", functools.partial(Slow, actions=actions), {"time": "2m"}, {}, costs)
    assert [setup.agent_name for setup in setups] == expected
    if expected == ["sac"]:
        assert setups[0].agent.updates / setups[0].agent.update_every == pytest.approx(0.01 / 1.5e-3, rel=0.1)


def test_the_users_settings_narrow_the_race():
    def names(**given):
        return [setup.agent_name for setup in candidates("auto", Slow, {"time": "2m"} | given, {}, Costs())]

    assert (names(gamma=0.9), names(replay_size=500)) == (["ppo", "dqn"], ["dqn"])


def heat(agent, score, training, steps=100_000):
    return race.Heat(agent, 0.99, steps, Evaluation([score - 1, score + 1] * 10, [1] * 20), np.repeat(training, 20))


def test_an_early_lead_is_not_enough():
    rising, settled = heat("ppo", 80, [0, 40, 70]), heat("ppo", 80, [0, 79, 80])
    assert not race.overtakes(heat("ppo", 100, [0, 90, 95]), rising)
    assert race.overtakes(heat("ppo", 200, [0, 90, 95]), rising)
    assert race.overtakes(heat("sac", 50, [0, 20, 45]), rising)
    assert not race.overtakes(heat("sac", 50, [0, 20, 45]), settled)
    assert not race.overtakes(heat("sac", 50, [0, 20, 45], steps=5000), rising)


def test_the_winner_of_a_race_gets_the_one_folder_and_the_rest_of_the_time(monkeypatch, capsys):
    monkeypatch.setattr(race, "overtakes", lambda challenger, favourite: challenger.gamma < favourite.gamma)
    env, began = functools.partial(Slow, 0.01, MultiDiscrete([2, 2])), Clock.now
    run = rlkit.train("auto", env, time=100, eager=True, hidden=[2], epochs=1, batch_size=999, summaries=["none"])
    assert 90 < Clock.now - began < 110 and len(list(Path("runs").iterdir())) == 1
    assert config(run)["gamma"] == 0.97 and run.agent.steps < 9000
    assert capsys.readouterr().err.count("auto chose ppo, for steps of 10.0 ms, with a discount of 0.97, after") == 1
    assert resolve("auto", env, config(run), {}).agent == run.agent.settings


def test_an_interrupted_race_leaves_no_run(monkeypatch):
    monkeypatch.setattr(race, "_train", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        rlkit.train("auto", functools.partial(Slow, 1e-4), time=100, out="run")
    assert not Path("run").exists()


class Device(Slow):
    metadata = {}  # noqa: RUF012


def test_the_probe_waits_for_an_episode_to_end_and_spares_a_device_that_starts_trained():
    def probe(env, starts_trained=False):
        setup = resolve("dqn", env, {"time": "2m", "num_envs": 1, "eval_every": 0}, {})
        return measure_costs(setup.source, setup.run, None, starts_trained)

    assert probe(functools.partial(Slow, length=40)).episode == pytest.approx(2, rel=0.01)
    assert probe(functools.partial(Slow, length=200)).episode > 10
    assert probe(Slow, starts_trained=True).step == pytest.approx(0.05, rel=0.01)
    began = Clock.now
    assert probe(Device, starts_trained=True) == Costs() and Clock.now - began < 0.05


def test_a_device_makes_no_more_moves_than_it_takes_to_time_a_step():
    setup = resolve("dqn", functools.partial(Device, length=10**6), {"time": "1h", "num_envs": 1, "eval_every": 0}, {})
    began = Clock.now
    assert measure_costs(setup.source, setup.run, None, False).step == pytest.approx(0.05, rel=0.01)
    assert Clock.now - began < 0.25


def test_a_simulators_slow_start_does_not_set_the_cost_of_a_long_run():
    class Cold(Slow):
        def step(self, action):
            self.cost = 0.02 if self.steps < 10 else 0.005
            return super().step(action)

    def cold():
        return gym.wrappers.TimeLimit(Cold(length=10**6), 1000)

    setup = resolve("dqn", cold, {"time": "30m", "num_envs": 1, "eval_every": 0}, {})
    began = Clock.now
    assert measure_costs(setup.source, setup.run, None, False).step == pytest.approx(0.005, rel=0.1)
    assert Clock.now - began < 4


def test_a_rollout_of_slow_steps_is_a_small_part_of_the_time():
    (setup, _) = candidates(
        "auto", functools.partial(Slow, actions=MultiDiscrete([2, 2])), {"time": "1m"}, {}, Costs(0.5)
    )
    assert setup.run.num_envs * setup.agent.rollout_length == 8


def test_auto_stacks_and_shrinks_a_cameras_frames_for_continuous_control():
    camera = functools.partial(Slow, observed=Box(0, 255, (96, 96, 3), np.uint8))
    setup = resolve("auto", functools.partial(camera, actions=Box(-1, 1)), {}, {})
    assert setup.spaces[0].shape == (3, 32, 32, 3) and setup.agent.random_shift == 1
    assert resolve("auto", camera, {}, {}).spaces[0].shape == (96, 96, 3)
    small = ShrinkFrames(Slow(observed=Box(0, 255, (3, 4), np.uint8)), 2)
    assert small.observation([[0, 2, 255, 255], [4, 6, 255, 254], [9, 9, 9, 9]]).tolist() == [[3, 255]]
