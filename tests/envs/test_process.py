"""Environments that change their arguments or the process, that exit, or that can exist only once."""

import json
import os
import random
import signal
import sys
import tomllib
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.envs.probes import Constant, Cue
from rlkit.envs.source import EnvSource
from rlkit.errors import SettingError


def test_each_copy_and_each_record_has_the_arguments_that_were_given(module, train):
    module("""
seen = []
def make(config):
    seen.append(config.pop("length", None))
    return Constant()
def wrap(env, items):
    seen.append(items.pop())
    return env
""")
    given = {"config": {"length": 7}}
    run = train("mine:make", env_kwargs=given, wrappers=["mine:wrap([7])"])
    run.policy.make_env(), run.policy.make_env()
    assert sys.modules["mine"].seen == [7] * 14
    recorded = json.loads((run.path / "run.json").read_text())["env"]["wrapping"]["kwargs"]
    assert given == recorded == tomllib.loads((run.path / "config.toml").read_text())["env_kwargs"]
    assert given == {"config": {"length": 7}}


@pytest.mark.parametrize("when", ["import", "make"])
def test_an_environment_may_change_the_directory_and_the_command(when, module, train, tmp_path):
    Path("assets").mkdir()
    Path("assets/level").write_text("3")
    module(f"""
def settle():
    os.chdir("assets")
    sys.argv[:] = ["simulator"]
{"settle()" if when == "import" else ""}
def make():
    {"settle()" if when == "make" else ""}
    assert sys.argv == ["simulator"]
    return Constant(length=int(open("level").read()))
""")
    command = list(sys.argv)
    train("mine:make", out=tmp_path / "run")
    assert (Path.cwd(), sys.argv) == (tmp_path, command) and os.listdir("assets") == ["level"]
    assert rlkit.load_policy("run").info["return"] == 3


def test_seeding_the_global_generators_changes_nothing(train, monkeypatch):
    class Seeder(Cue):
        def step(self, action):
            random.seed(0)
            np.random.seed(0)
            return super().step(action)

    plain, seeding = (train(env, out=env.__name__).policy.weights for env in (Cue, Seeder))
    np.testing.assert_equal(dict(plain), dict(seeding))


def ending(method, error):
    def end(self, *arguments, **keywords):
        raise error

    return type("Quitter", (Constant,), {method: end})


@pytest.mark.parametrize("role", ["env", "eval_env"])
@pytest.mark.parametrize(
    ("method", "doing"), [("__init__", "making it"), *((m, m) for m in ("reset", "step", "close"))]
)
def test_an_exit_is_an_error_that_says_where(method, doing, role, train):
    envs = {"env": Constant, role: ending(method, SystemExit(0))}
    with pytest.raises(RuntimeError, match=rf"Quitter: {doing}.* by calling exit\(0\)"):
        train(**envs)


@pytest.mark.parametrize("method", ["reset", "step"])
def test_an_exit_in_a_vector_environment_is_an_error(method):
    batch = EnvSource(gym.vector.SyncVectorEnv([ending(method, SystemExit())])).make_batch(1, 0)
    with pytest.raises(RuntimeError, match=rf"{method}\(\) raised SystemExit"):
        batch.reset(), batch.step([0])


def test_an_exit_on_import_or_in_play_is_an_error(module, train, cli, monkeypatch):
    run = train(Constant)
    module("sys.exit()")
    monkeypatch.setenv("DISPLAY", ":99")
    for words in (["train", "dqn"], ["eval", run.path, "--env"], ["play", run.path, "--env"]):
        with pytest.raises(RuntimeError, match="mine:make: importing it raised SystemExit"):
            cli(*words, "mine:make")
    module("def make(render_mode):\n    sys.exit()\n")
    with pytest.raises(RuntimeError, match="mine:make: playing it raised SystemExit"):
        cli("play", run.path, "--env", "mine:make")


def test_a_simulators_broken_pipe_is_not_taken_for_a_closed_terminal(module, flags, cli):
    module("class Cut(Constant):\n    def step(self, action):\n        raise BrokenPipeError('gone')\n")
    with pytest.raises(ConnectionError, match=r"mine:Cut: step\(\) raised BrokenPipeError\('gone'\)"):
        cli("train", "dqn", "mine:Cut", *flags)


def test_a_signal_handlers_exit_is_not_blamed_on_the_environment(make_batch):
    class Interrupted(Constant):
        def step(self, action):
            signal.raise_signal(signal.SIGTERM)

    batch, before = make_batch(Interrupted), signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit, match="143"):
            batch.reset(), batch.step([0, 0])
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.fixture(params=["__init__", "reset"])
def rig(request):
    """An environment that takes the one device when it is made, or at its first reset."""

    class Rig(Constant):
        owner = None

        def __init__(self):
            super().__init__()
            self.take("__init__")

        def take(self, moment):
            if moment == request.param and Rig.owner is not self:
                if Rig.owner is not None:
                    raise OSError("the rig is in use")
                Rig.owner = self

        def reset(self, **arguments):
            self.take("reset")
            return super().reset(**arguments)

        def close(self):
            Rig.owner = None if Rig.owner is self else Rig.owner

    return Rig


@pytest.mark.parametrize("settings", [{"eval_every": 0}, {"num_envs": 1}, {"num_envs": 1, "eval_episodes": 1}], ids=str)
def test_a_single_instance_is_closed_and_the_remedy_works(rig, settings, train):
    with pytest.raises(OSError, match=r"(?s)the rig is in use.*num_envs=1, workers=1 and eval_every=0"):
        train(rig, out="failed", **settings)
    assert rig.owner is None
    policy = train(rig, num_envs=1, eval_every=0).policy
    assert rlkit.evaluate(policy, rig, episodes=3, num_envs=1).returns == [5] * 3
    assert rig.owner is None


def test_a_copy_is_closed_if_its_wrapper_fails(rig, train):
    with pytest.raises(rlkit.Error, match="Cannot apply the wrapper"):
        train(rig, wrappers=["TimeLimit"])
    assert rig.owner is None


@pytest.mark.parametrize(("seeding", "seeded"), [("auto", [1, 1, 1]), ("once", [1, 0, 0]), ("never", [0, 0, 0])])
def test_env_seeding_says_which_resets_get_a_seed(seeding, seeded, train):
    seeds = []

    class Noting(Constant):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed is not None)
            return super().reset(seed=seed)

    run = train(Noting, env_seeding=seeding, num_envs=1, eval_every=0)
    assert seeds[:3] == seeded
    seeds.clear()
    rlkit.evaluate(run.policy, Noting, episodes=3, num_envs=1)
    assert seeds[:3] == seeded
    assert rlkit.resume(run.path, env=Noting, steps=60).agent.steps == 60


@pytest.mark.parametrize(
    "setting", ["frame_stack=1e9", "threads=1e5", "eval_episodes=1e9", "steps=9e18k", "keep_checkpoints=9e18k"]
)
def test_absurd_counts_are_refused(setting, cli):
    outcome = cli("train", "dqn", "NoSuchEnv-v0", f"--{setting}")
    assert outcome.code == 2 and "must be at most" in outcome.err


def test_an_absurd_evaluation_is_refused(train, cli):
    run = train(Constant)
    with pytest.raises(SettingError, match=r"episodes is .* at most"):
        rlkit.evaluate(run.policy, episodes=10**9)
    assert "must be at most" in cli("play", run.path, "--episodes", "1e9").err


def test_the_current_folder_is_on_the_path_only_while_its_environment_is_in_use(module, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("late.py").write_text("LENGTH = 3")
    module("def make():\n    import late\n    del sys.modules['late']\n    return Constant(length=late.LENGTH)")
    before = list(sys.path)
    source = EnvSource("mine:make")
    assert source.make_env().reset() and sys.path == before
    batch, other = source.make_batch(1, 0), EnvSource("mine:make").make_batch(1, 0)
    other.close()
    assert sys.path == [*before, os.getcwd()]
    batch.close()
    assert sys.path == before
    sent = cloudpickle.dumps(source)
    del sys.modules["mine"]  # as in a worker
    cloudpickle.loads(sent).make_batch(1, 0).close()
    assert sys.path == before
