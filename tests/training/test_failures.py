"""What a run leaves behind when something raises."""

import itertools
import re
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.errors import EnvError, TrainingError
from rlkit.system.backend import tf
from rlkit.training.folder import RunFolder

TROUBLED = "troubled:Troubled-v0"


@pytest.fixture
def train(small):
    return lambda env="CartPole-v1", out="run", **more: rlkit.train("dqn", env, out=out, **small | more)


def saved():
    return sorted(int(path.name[5:]) for path in Path("run/checkpoints").glob("step-*"))


def weights(run):
    return {path: variable.numpy().tobytes() for path, variable in run.agent.variables.items()}


def failing_once(at, error=ZeroDivisionError):
    """Gives a function that returns its argument, except in call number `at`."""
    calls = itertools.count(1)

    def function(argument):
        if next(calls) == at:
            raise error
        return argument

    return function


@pytest.mark.parametrize(
    ("fault", "raised", "eager"),
    [("raise", RuntimeError, False), ("exit", RuntimeError, True), ("reward", EnvError, True)],
)
def test_a_failing_environment_saves_its_whole_rollouts_and_displaces_no_checkpoint(
    fault, raised, eager, train, capsys
):
    settings = {"checkpoint_every": 200, "keep_checkpoints": 1, "eager": eager, "xla": False}
    with pytest.raises(raised):
        train(TROUBLED, env_kwargs={"fault": fault, "at": 355}, **settings)
    assert "Stopped and saved at step 300" in capsys.readouterr().err
    assert saved() == [200, 300] and rlkit.load_policy("run", last=True).info["step"] == 300
    run = rlkit.resume("run")
    assert "new ones begin" in capsys.readouterr().err
    assert (len(run.agent.replay), run.agent.updates, saved()) == (400, 3 if eager else 2, [400])
    assert [episode["step"] for episode in run.episodes] == list(range(10, 401, 10))


@pytest.mark.parametrize("culprit", ["evaluation", "callback", "exit", "hook", "last hook"])
def test_a_run_that_a_task_stopped_resumes_as_if_nothing_had_happened(culprit, train):
    def objects(culprit):
        in_eval = failing_once(5 if culprit == "evaluation" else 0)
        in_hook = failing_once({"hook": 1, "last hook": 2}.get(culprit))
        in_callback = failing_once(culprit in ("callback", "exit"), SystemExit if culprit == "exit" else ValueError)

        def halve(agent):
            for variable in agent.variables.values():
                variable.assign(variable / 2)
            in_hook(agent)

        return {
            "eval_env": lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), in_eval),
            "hooks": [
                rlkit.Every(200, lambda agent: rlkit.reset_vars(agent, "q/online/head")),
                rlkit.Every(200, halve),
            ],
            "callback": lambda line: "eval/return" in line and in_callback(False),
        }

    settings = {"eval_every": 200, "eval_episodes": 1, "seed": 1}
    with pytest.raises((ZeroDivisionError, ValueError, SystemExit)):
        train(**settings, **objects(culprit))
    assert saved() == [400 if culprit == "last hook" else 200]
    resumed, whole = rlkit.resume("run", **objects(None)), train(out="whole", **settings, **objects(None))
    assert weights(resumed) == weights(whole) and resumed.episodes == whole.episodes
    assert [line["step"] for line in resumed.metrics if "eval/return" in line] == [200, 400]


def test_weights_that_are_not_finite_never_replace_good_ones(train):
    def spoil(agent):
        kernel = agent.variables["q/online/head/kernel"]
        kernel.assign(kernel * np.nan)

    with pytest.raises(TrainingError, match="q/online/head/kernel is not finite at step 200"):
        train(hooks=[rlkit.Every(200, spoil)], checkpoint_every=100, keep_checkpoints=1)
    assert saved() == [100]
    assert np.isfinite(rlkit.load_policy("run", last=True).outputs(np.zeros(4, np.float32))["q"]).all()


def test_a_save_that_fails_too_does_not_hide_the_first_error(train, monkeypatch, capsys):
    monkeypatch.setattr(rlkit.checkpoints.Checkpoints, "save", lambda *_: 1 / 0)
    with pytest.raises(SystemExit):
        train(histogram_every=100, callback=sys.exit)
    assert "could not be saved: division by zero" in capsys.readouterr().err


@pytest.mark.parametrize("out", ["./-lr0.1", "./~", "it's $HOME *"])
def test_the_hint_names_the_run_whatever_its_folder_is_called(out, cli):
    Path(out).mkdir()
    words = ["resume", *shlex.split(RunFolder(out).quoted)]
    assert re.search(rf"{re.escape(Path(out).name)} holds no run", cli(*words).err)


def test_a_failed_update_saves_nothing_and_leaves_tensorflow_usable(train):
    losses = {"checked": lambda batch, out: tf.debugging.check_numerics(out["q"] / 0.0, "my check")}
    with pytest.raises(tf.errors.InvalidArgumentError, match="my check"):
        train(losses=losses, eager=False, xla=False, overlap=True)
    assert tf.config.experimental.get_synchronous_execution() and not saved()
    assert int(tf.constant(1) + 1) == 2


def test_an_update_that_fails_while_the_environment_does_is_not_saved(train):
    losses = {"checked": lambda batch, out: tf.debugging.check_numerics(out["q"] / 0.0, "my check")}
    with pytest.raises(RuntimeError, match="gearbox"):
        train(TROUBLED, env_kwargs={"fault": "raise", "at": 205}, losses=losses, eager=False, xla=False, overlap=True)
    assert not saved() and int(tf.constant(1) + 1) == 2
