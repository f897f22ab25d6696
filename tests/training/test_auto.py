"""`auto` goes by the spaces, the budget and the data."""

import itertools
import json
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.envs.probes import Constant
from rlkit.errors import SettingError
from rlkit.experience import ram
from rlkit.training import auto_pipeline
from rlkit.training.resolving import resolve


def acting_in(space):
    env = Constant(continuous=True)
    env.action_space, env.judge = space, lambda choice: (0.0, True, False)
    return env


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("Pendulum-v1", "sac"),
        ("CartPole-v1", "dqn"),
        ("ALE/Pong-v5", "dqn"),
        (lambda: acting_in(spaces.MultiDiscrete([2, 3])), "ppo"),
        (lambda: acting_in(spaces.Box(-float("inf"), float("inf"), (1,))), "ppo"),
    ],
)
def test_the_agent_follows_from_the_actions(env, agent):
    setup = resolve("Auto", env, {}, {})
    assert (setup.agent_name, setup.run.recipe, setup.run.steps) == (agent, "none", 100_000)


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "Hopper-v5"])
def test_the_id_plays_no_part(env):
    assert resolve("auto", env, {}, {}).config() == resolve("auto", lambda: gym.make(env), {}, {}).config()


def test_settings_follow_from_the_time_limit_and_from_the_budget(monkeypatch):
    monkeypatch.setattr(auto_pipeline, "cores", lambda: 1)

    def endless(steps=500_000, **values):
        return resolve("auto", lambda: Constant(True), {"steps": steps} | values, {}).if_endless

    assert endless() == {"num_critics": 1, "gamma": 0.99, "n_step": 1, "updates": 48}
    assert [endless(max_episode_steps=limit)["gamma"] for limit in (20, 200, 10**6)] == [0.95, 0.975, 0.99]
    assert endless(20_000)["updates"] == 64 and "gamma" not in endless(gamma=0.5)
    hopper, ant = (resolve("auto", env, {"steps": 500_000}, {}).agent for env in ("Hopper-v5", "Ant-v5"))
    assert (hopper.gamma, ant.gamma, ant.num_critics, ant.n_step, ant.updates) == (0.995, 0.99, 2, 3, 32)
    assert [ant.lr.within(20_000)(step) for step in (0, 20_000, 40_000)] == [1e-3, 1e-4, 1e-4]


@pytest.mark.parametrize(
    ("cores", "gpus", "values", "is_on"),
    [
        (2, [], {}, True),
        (1, [], {}, False),
        (1, [], {"parallel_objectives": "true"}, True),
        (2, [], {"parallel_objectives": "false"}, False),
        (2, [], {"steps": 20_000}, False),
        (2, [], {"threads": 1}, False),
        (3, [], {"workers": 2}, False),
        (4, [], {"workers": 2}, True),
        (2, ["0"], {}, False),
        (2, ["0"], {"device": "cpu"}, True),
        (2, [], {"update_every": 64}, False),
    ],
)
def test_it_pipelines_where_the_learner_has_two_cores_with_as_many_updates(monkeypatch, cores, gpus, values, is_on):
    monkeypatch.setattr(auto_pipeline, "cores", lambda: cores)
    monkeypatch.setattr(auto_pipeline, "gpus", lambda: gpus)
    setup = resolve("auto", lambda: Constant(True), values, {})
    s, expected = setup.agent, (True, 32, 0.02) if is_on else (False, 64, 0.01)
    assert (s.parallel_objectives, s.update_every, s.tau) == expected
    assert s.updates == setup.if_endless["updates"] == s.update_every


class Arm(Constant):
    """It counts its moves, and fails at the one that `fails_at` names."""

    moves, fails_at = 0, None

    def step(self, action):
        Arm.moves += 1
        assert Arm.moves != Arm.fails_at
        return super().step(action)


OPENING = {"steps": 48, "warmup": 32, "num_envs": 1, "update_every": 8, "updates": 1, "batch_size": 2, "hidden": [2]}
OPENING |= {"eager": True, "eval_every": 0, "summaries": "none", "progress": False, "blocks": 0, "critic_blocks": 0}


def outcome(run):
    weights = [variable.numpy().tobytes() for variable in run.agent.variables.values()]
    return weights, run.agent.updates, (run.path / "episodes.jsonl").read_text()


@pytest.mark.parametrize(("terminate", "critics", "gamma"), [(True, 2, 0.99), (False, 1, 0.95)])
def test_the_runs_own_steps_show_how_episodes_end(terminate, critics, gamma, monkeypatch):
    def arm():
        return Arm(True, terminate=terminate)

    monkeypatch.setattr(Arm, "moves", 0)
    run = rlkit.train("auto", arm, out="run", **OPENING)
    assert Arm.moves == run.agent.steps == run.agent.replay.total == 48 and run.agent.updates == 2
    assert (run.agent.settings.num_critics, run.agent.settings.gamma) == (critics, gamma)
    assert outcome(rlkit.train("sac", arm, config="run/config.toml")) == outcome(run)
    assert not Path("run/opening.bin").exists()


def test_an_error_in_the_opening_costs_only_the_rollout_under_way(monkeypatch, capsys):
    def arm():
        return Arm(True)

    monkeypatch.setattr(Arm, "moves", 0)
    monkeypatch.setattr(Arm, "fails_at", 20)
    with pytest.raises(AssertionError):
        rlkit.train("auto", arm, out="run", **OPENING)
    assert "Stopped and saved at step 16" in capsys.readouterr().err
    saved = Path("run/opening.bin").read_bytes()
    Path("run/opening.bin").write_bytes(saved[:-9] + b"?" + saved[-8:])
    with pytest.raises(rlkit.Error, match=r"opening\.bin is damaged"):
        rlkit.resume("run", env=arm)
    Path("run/opening.bin").write_bytes(saved)
    run = rlkit.resume("run", env=arm)
    assert (Arm.moves, run.agent.replay.total, run.agent.settings.num_critics) == (20 + 48 - 16, 48, 1)
    assert [episode["step"] for episode in run.episodes[:4]] == [5, 10, 15, 21]


def test_a_signal_in_the_opening_changes_nothing():
    steps = itertools.count()

    class Interrupting(Constant):
        def step(self, action):
            if next(steps) == 11:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    def make():
        return Interrupting(True)

    with pytest.raises(KeyboardInterrupt):
        rlkit.train("auto", make, out="run", **OPENING | {"num_envs": 2})
    assert outcome(rlkit.resume("run", env=make)) == outcome(rlkit.train("auto", make, **OPENING | {"num_envs": 2}))


def test_discrete_settings_follow_from_the_observations_and_never_from_the_game():
    def seeing(side):
        env = gym.make("CartPole-v1")
        space = spaces.Box(0, 255, (side, side, 3), "uint8")
        return gym.wrappers.TransformObservation(env, lambda obs: np.zeros(space.shape, space.dtype), space)

    vector, grid, image, pong, qbert = (
        resolve("auto", env, {}, {}).config()
        for env in ("CartPole-v1", lambda: seeing(7), lambda: seeing(84), "ALE/Pong-v5", "ALE/Qbert-v5")
    )
    assert grid["image_layout"] == "flat" and grid["batch_size"] == vector["batch_size"] != image["batch_size"]
    assert image["replay_size"] * 84 * 84 * 3 <= 2e9
    assert pong == qbert and pong["life_loss"] and not image["life_loss"]


@pytest.mark.parametrize(
    ("env", "values", "gamma"),
    [
        ("CartPole-v1", {}, 0.99),
        ("CartPole-v1", {"max_episode_steps": 50}, 0.99),
        ("CartPole-v1", {"max_episode_steps": 625}, 0.992),
        ("CartPole-v1", {"max_episode_steps": 1250, "action_repeat": 2}, 0.992),
        ("mpe2.simple_spread_v4:parallel_env", {"env_kwargs": {"max_cycles": 625}}, 0.992),
        (Constant, {}, 0.99),
        (Constant, {"max_episode_steps": 5000}, 0.995),
        (lambda: gym.make("CartPole-v1", max_episode_steps=1000), {}, 0.995),
    ],
)
def test_a_long_time_limit_lengthens_the_horizon_of_dqn(env, values, gamma):
    assert resolve("auto", env, values, {}).agent.gamma == gamma


def test_the_time_limit_of_a_vector_environment_counts_too():
    envs = gym.make_vec("CartPole-v1", 8, "sync", max_episode_steps=1000)
    assert resolve("auto", envs, {}, {}).agent.gamma == 0.995


def test_your_settings_win_and_one_that_does_not_apply_names_the_choice():
    assert resolve("auto", "Pendulum-v1", {"gamma": 0.5}, {}).agent.gamma == 0.5
    with pytest.raises(SettingError, match=r"auto chose sac.*no setting 'dueling'"):
        resolve("auto", "Pendulum-v1", {"dueling": False}, {})
    with pytest.raises(SettingError, match="Did you mean gamma"):
        resolve("auto", "Pendulum-v1", {"gama": 0.5}, {})


def test_it_says_and_records_its_choice_and_an_extended_run_learns(cli):
    env = "rlkit.envs.probes:Probe/Cue-v0"
    flags = "--env-kwargs continuous=true --steps 64 --hidden 16 --batch-size 32 --eval-every 0 --out run"
    outcome = cli("train", "auto", env, *flags.split())
    assert outcome.code == 0 and outcome.err.count("auto chose sac, for continuous actions") == 1
    description = json.loads(Path("run/run.json").read_text())
    assert description["agent"] == "sac" and description["auto"].startswith("auto chose sac")
    before = rlkit.evaluate(rlkit.load_policy("run")).mean
    assert rlkit.evaluate(rlkit.resume("run", steps=1500).policy).mean > max(before + 0.3, 0.7)
    shown = cli("train", "auto", "--help").out
    assert "--atoms" in shown and "--obs-origin" not in shown and "--her-optional" not in shown


@pytest.mark.parametrize(
    ("width", "steps", "free", "gigabytes"),
    [(348, 500_000, 8, 2.8), (10_000, 64, 99, 4), (10_000, 200_000, 99, 16), (10_000, 200_000, 10, 5)],
)
def test_replay_is_sized_to_the_run_and_the_machine(width, steps, free, gigabytes, monkeypatch):
    def wide():
        space = spaces.Box(-1, 1, (width,))
        return gym.wrappers.TransformObservation(Constant(True), lambda obs: space.low, space)

    monkeypatch.setattr(ram, "available_bytes", lambda: free * 10**9)
    size = resolve("auto", wide, {"steps": steps}, {}).agent.replay_size
    assert size * 8 * width / 1e9 == pytest.approx(gigabytes, rel=0.01)
